"""The gate of bystander's own production code: the installed package, another checkout or a patched copy."""

from functools import partial

import accelerated
from bystander.harness import Gate
from bystander.harness.gates.own import chunked, head_laws, masked
from bystander.harness.gates.own.adapters import OurArena, OurPlanner
from bystander.harness.gates.own.head_cases import NEIGHBOURHOODS, Call, calls, sandwich
from bystander.harness.gates.own.streams import STREAM_OPTIONS, Streams
from bystander.properties import Setup
from bystander.properties.planner.cases import Growth, Mix, Observation
from bystander.reference import Row

RECOGNISED_BY = "accelerated/__init__.py"

gate = Gate(
    "bystander",
    [
        "Covers: the arena, the planner, the logits processor, the log-probability head, and packed models.",
        "Leaves out: the NeMo decoders and the reading of phrases, which have tests of their own.",
    ],
)


@gate.arena(kernels=True)
def arena(backend: str, device: str) -> OurArena:
    return OurArena(accelerated, backend, device)


gate.pool(STREAM_OPTIONS, slots=3, name="streams")(partial(Streams, accelerated))


@gate.planner(backends=("fitted", "art"))
def planner(backend: str) -> OurPlanner:
    return OurPlanner(accelerated, backend)


@gate.law("head.matches-oracle", {"call": calls()}, name="head in Torch")
@gate.law("head.matches-oracle", {"call": calls()}, name="head", kernels=True)
def head_matches_oracle(device: str, call: Call) -> None:
    """Log-probabilities, entropies and their gradients equal the oracle's, to rounding."""
    head_laws.matches_oracle(accelerated, device, call)


@gate.law("head.neighbours-inert", NEIGHBOURHOODS, name="head", kernels=True)
def head_neighbours_inert(device: str, vocab_size: int, dtype: str, neighbour: float) -> None:
    """A row's log-probabilities and entropy do not depend on the rows beside it, even if those are NaN."""
    head_laws.neighbours_inert(accelerated, device, sandwich(vocab_size, dtype, neighbour))


gate.masked(masked.MODEL_INPUTS, output="token", also="row-alone", exact=False, name="packed_model")(
    partial(masked.logprobs, accelerated)
)
gate.masked(
    masked.PROCESSOR_INPUTS, output="row", also="row-alone", skip="values-inert", name="logits_processor"
)(partial(masked.boosted, accelerated))
gate.masked(
    masked.STEP_INPUTS,
    output="scalar",
    layout="packed",
    ranks="same",
    also="idle-part-inert",
    max_tokens=20,
    name="training_step",
)(partial(masked.training_step, accelerated))

gate.stream(
    chunked.TOKENS_AND_LISTS, reorder=lambda states, order: states[order], max_tokens=40, name="arena_step"
)(partial(chunked.step, accelerated))
gate.stream(
    chunked.TOKENS,
    reorder=lambda text, order: text[order],
    rewind=lambda text, count: text[:, :-count],
    max_tokens=20,
    name="generation",
)(partial(chunked.boosts, accelerated))
for target in ("packed_model", "training_step", "logits_processor", "generation"):
    gate.preload(*masked.SLOW_IMPORTS, target=target)

# One token past the trusted size. With this case, the law shows as broken on every seed.
_PAST_TRUST = Mix(
    Setup(),
    (Observation((Row((1,), hidden_states=True),), 10_000),),
    (Row((1,) * 8, hidden_states=True),),
    growth=(Growth("lengthen"),),
)
gate.known("planner.estimate-monotone", 'pricing="art" keeps ART\'s rule', backend="art", case=_PAST_TRUST)
