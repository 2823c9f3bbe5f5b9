"""Every causal LM in transformers, tiny, against its own forward and backward on each row alone."""

import os
import warnings
from collections.abc import Iterator
from enum import Enum
from typing import Any, NamedTuple

import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from bystander.accelerated import PackedModel, Planner, Request

from .frame import Row
from .tiny_decoders import LAYER_COUNT, VOCAB_SIZE, kinds, make_tiny, settings_of

PREFIX_TOKENS = 7
ROW_TOKENS = (37, 9, 22, 30)
# Both sides do the same float32 arithmetic in another order. A sum of n terms is then off by at most n * eps
# of its scale. A layer's sums span about 224 terms and the output layer's 160, forward and again backward.
TOLERANCE = 2 * (LAYER_COUNT * 224 + 160) * torch.finfo(torch.float32).eps


class Verdict(Enum):
    RIGHT = "right"
    WRONG = "wrong"
    REFUSED = "refused"
    CRASHED = "crashed"
    NOT_BUILT = "not built"  # The tiny model cannot be made, or its own forward or backward fails.


class Outcome(NamedTuple):
    verdict: Verdict
    detail: str


def make_requests() -> list[Request]:
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(3, VOCAB_SIZE, (len(ROW_TOKENS), max(ROW_TOKENS)), generator=generator)
    tokens[:, :PREFIX_TOKENS] = tokens[0, :PREFIX_TOKENS].clone()
    return [
        Request(row[:length], row[:length].roll(-1)) for row, length in zip(tokens, ROW_TOKENS, strict=True)
    ]


def _alone(model: Any, request: Any) -> torch.Tensor:
    logits = model(input_ids=request.input_tokens[None], use_cache=False).logits[0]
    return logits.log_softmax(dim=-1).gather(1, request.target_tokens[:, None])[:, 0]


def _with_gradients(model: Any, rows: list[Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """The log-probabilities, and the gradient of a loss that weighs each differently."""
    logprobs = torch.cat(rows)
    model.zero_grad()
    (logprobs * torch.arange(len(logprobs)).cos()).sum().backward()
    gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in model.parameters()]
    return logprobs.detach(), torch.cat([each.flatten() for each in gradients])


def _is_at_a_tie(model: Any, requests: list[Request]) -> bool:
    """Whether its own results jump when its weights move by a few roundings, as where two experts tie."""
    weights = parameters_to_vector(model.parameters()).detach()
    nudge = weights * torch.randn_like(weights) * 8 * torch.finfo(torch.float32).eps
    sides = []
    for moved in (weights + nudge, weights - nudge):
        vector_to_parameters(moved, model.parameters())
        sides.append(torch.cat([_alone(model, request).detach() for request in requests]))
    return not _error(*sides) <= TOLERANCE


def _error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual - expected).abs().max() / expected.abs().max())


def compare(kind: str, settings: dict[str, Any], *, share_prefixes: bool, seed: int = 0) -> Outcome:
    requests = make_requests()
    try:
        # Tree attention stands for eager attention, which alone has every feature, such as a soft cap.
        model = make_tiny(kind, settings, "eager" if share_prefixes else None, seed)
        expected = _with_gradients(model, [_alone(model, request) for request in requests])
    except Exception as error:
        return Outcome(Verdict.NOT_BUILT, repr(error))
    if not all(each.isfinite().all() for each in expected):
        return Outcome(Verdict.NOT_BUILT, "its own results are not finite")
    try:
        packed = PackedModel(model, share_prefixes=share_prefixes)
        outputs = packed(Planner(packed.shape).plan(requests))
        actual = _with_gradients(model, [output.target_logprobs for output in outputs])
    except Exception as error:
        refused = isinstance(error, ValueError) and "packed" in str(error)
        return Outcome(Verdict.REFUSED if refused else Verdict.CRASHED, repr(error))
    errors = list(map(_error, actual, expected))
    verdict = Verdict.RIGHT if all(error <= TOLERANCE for error in errors) else Verdict.WRONG
    if verdict is Verdict.WRONG and seed == 0 and _is_at_a_tie(model, requests):
        return compare(kind, settings, share_prefixes=share_prefixes, seed=1)
    return Outcome(verdict, f"log-probabilities are off by {errors[0]:.1e}, gradients by {errors[1]:.1e}")


def sweep(names: list[str]) -> Iterator[tuple[str, Outcome, Outcome]]:
    """Each set-up that builds, with its outcome where prefixes are shared and where they are not."""
    for kind in names:
        try:
            usual, optional = (settings_of(kind, options=options) for options in (False, True))
        except Exception:  # Its configuration has no defaults to shrink.
            continue
        set_ups = {kind: usual} if optional == usual else {kind: usual, f"{kind}+options": optional}
        for name, settings in set_ups.items():
            shared, unshared = (compare(kind, settings, share_prefixes=share) for share in (True, False))
            if Verdict.NOT_BUILT not in (shared.verdict, unshared.verdict):
                yield name, shared, unshared


def suite() -> Iterator[Row]:
    os.environ["HF_HUB_OFFLINE"] = "1"  # Or some models would fetch kernels.
    with warnings.catch_warnings(action="ignore"):
        results = list(sweep(kinds()))
    verdicts = {name: (shared.verdict, unshared.verdict) for name, shared, unshared in results}
    unbuilt = [kind for kind in kinds() if kind not in verdicts]
    most = len(kinds()) // 5  # Or a sweep in which nothing builds would meet every target.
    yield Row("architectures that did not build", "", len(unbuilt), max_value=most, note=", ".join(unbuilt))
    built = f"of {len(verdicts)} set-ups, from {len(kinds()) - len(unbuilt)} architectures"
    for place, way in enumerate(("shared", "unshared")):
        yield Row(
            f"right, {way}", "", sum(both[place] is Verdict.RIGHT for both in verdicts.values()), note=built
        )
    neither = [name for name, both in verdicts.items() if Verdict.RIGHT not in both]
    yield Row("right neither way", "", len(neither), max_value=len(verdicts) // 10, note=", ".join(neither))
    faults = {
        "wrong": [name for name, both in verdicts.items() if Verdict.WRONG in both],
        "failed without a refusal": [name for name, both in verdicts.items() if Verdict.CRASHED in both],
        "refused without naming the way that works": [
            name
            for name, shared, unshared in results
            if (shared.verdict, unshared.verdict) == (Verdict.REFUSED, Verdict.RIGHT)
            and "share_prefixes=False" not in shared.detail
        ],
    }
    for fault, names in faults.items():
        yield Row(fault, "", len(names), max_value=0, note=", ".join(names))
