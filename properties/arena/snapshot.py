"""What two arenas must have in common to be called identical. State numbers are left out: they are free."""

import hashlib
from array import array
from collections.abc import Iterator

from ..expect import show_float32
from .cases import History
from .probe import batch_of, probes_of
from .protocol import ArenaSubject
from .run import Run

_SPELLED_OUT = 16


def snapshot(subject: ArenaSubject, history: History) -> Iterator[tuple[str, str]]:
    """Named fields, each as text that is equal exactly when the bits are."""
    run = Run(subject, history)
    for number, _ in enumerate(run, 1):
        step = f"step {number}"
        yield f"{step}: live ids", str([model.id for model in run.live])
        yield f"{step}: has_models()", str(run.arena.has_models())
        if run.has("layout"):
            slots = enumerate(run.arena.layout().slots)
            used = {i: tuple(slot.extent) for i, slot in slots if slot.live or any(slot.extent)}
            yield f"{step}: extents by slot", str(used)
        if not (probes := probes_of(run)):
            continue
        for probe, scores, states in zip(
            probes, *run.arena.advance(batch_of(probes, run.eos_id)), strict=True
        ):
            nodes = {state: list(node) for node, state in probe.model.states.items()}
            if len(scores) <= _SPELLED_OUT:
                yield f"{step}: scores of {probe}", ", ".join(map(show_float32, scores))
            else:
                yield (
                    f"{step}: SHA-256 of the scores of {probe}",
                    hashlib.sha256(array("f", scores)).hexdigest(),
                )
            moves = {token: nodes.get(state) for token, state in enumerate(states) if nodes.get(state) != []}
            yield f"{step}: next nodes of {probe}", str(moves)
