"""What two arenas must have in common to be called identical. State numbers are left out: they are free."""

import hashlib
from array import array
from collections.abc import Iterator, Sequence

from ..expect import show_float32
from ..trace import trace
from .cases import Add, History
from .probe import batch_of, probes_of
from .protocol import ArenaSubject, Batch
from .run import HistoryRun

_SPELLED_OUT = 16


def _spell(scores: Sequence[float]) -> str:
    if len(scores) <= _SPELLED_OUT:
        return ", ".join(map(show_float32, scores))
    return f"SHA-256 {hashlib.sha256(array('f', scores)).hexdigest()}"


def _rows_of_no_model(run: HistoryRun, step: str) -> Iterator[tuple[str, str]]:
    """A row with id -1, beside one of a live model. It has no next node, so only its scores are compared."""
    if run.live:
        batch = Batch([run.arena.root_state()] * 2, [-1, run.live[0].id], run.eos_id)
        yield f"{step}: scores of a row with id -1", _spell(run.arena.advance(batch).scores[0])


def snapshot(subject: ArenaSubject, history: History) -> Iterator[tuple[str, str]]:
    """Named fields, each as text that is equal exactly when the bits are."""
    if not any(any(step.phrases.phrases) for step in history.steps if isinstance(step, Add)):
        trace.checked_nothing = "no list had a phrase"
    run = HistoryRun(subject, history)
    for number, _ in enumerate(run, 1):
        step = f"step {number}"
        yield f"{step}: live ids", str([model.id for model in run.live])
        yield f"{step}: has_models()", str(run.arena.has_models())
        if run.has("layout"):
            slots = enumerate(run.arena.layout().slots)
            used = {i: tuple(slot.extent) for i, slot in slots if slot.live or any(slot.extent)}
            yield f"{step}: extents by slot", str(used)
        yield from _rows_of_no_model(run, step)
        if not (probes := probes_of(run)):
            continue
        for probe, scores, states in zip(
            probes, *run.arena.advance(batch_of(probes, run.eos_id)), strict=True
        ):
            nodes = {state: list(node) for node, state in probe.model.states.items()}
            yield f"{step}: scores of {probe}", _spell(scores)
            moves = {token: nodes.get(state) for token, state in enumerate(states) if nodes.get(state) != []}
            yield f"{step}: next nodes of {probe}", str(moves)
