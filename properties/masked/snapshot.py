"""The outputs on which two copies of a function must agree, bit for bit, to be called identical."""

from collections.abc import Iterator

import numpy as np

from ..kit.outputs import Array, exact_text
from ..trace import trace
from . import diagnosis
from .arrangements import Arrangement, cut, with_masked_places
from .cases import AnyBatch, Case, Rows
from .judging import trial_in_a_precision_that_it_takes
from .kinds import SCALARS
from .protocol import MaskedSubject
from .reading_back import places_of


def snapshot(subject: MaskedSubject, case: Case[AnyBatch]) -> Iterator[tuple[str, str]]:
    declaration, change = subject.declaration, case.change
    grid = with_masked_places(case.rows, change, declaration.laws)
    parts = cut(grid, change.cuts)
    side = Arrangement(
        "",
        parts,
        change.wild,
        micro_batch_size=change.micro_batch_size,
        ranks=declaration.ranks if change.on_ranks else None,
        compared_ranks=len(parts),
    )
    return outputs_as_text(subject, case.rows, side)


def outputs_as_text(subject: MaskedSubject, rows: Rows, side: Arrangement) -> Iterator[tuple[str, str]]:
    trial = trial_in_a_precision_that_it_takes(subject, rows, [side])
    done = trial.run(side)
    if done.raised:
        trace.not_compared(f"the batch raised {done.raised.name}")
        yield "how the call ends", done.raised.name
        return
    trace.sizes = {"tokens": side.parts[0].shape[1], "rows": sum(len(grid.rows) for grid in side.parts)}
    results = [value for name, value in done.outputs.items() if name in done.answers[0].outputs]
    if results and all(isinstance(each, Array) and np.isnan(each.values).all() for each in results):
        trace.not_compared("the results were all NaN")
    yield "how the call ends", "it returns"
    diagnosis.require_named_outputs(trial, [done])
    if done.misshapen:
        diagnosis.require_declared_outputs(trial, [done], done.misshapen)
    yield from done.misshapen.items()
    for name, value in done.outputs.items():
        kind = subject.declaration.kind_of(name)
        if kind in SCALARS or not isinstance(value, Array):
            yield name, exact_text(value)
        elif value.pieces:
            yield name, f"{list(value.pieces)} of {exact_text(value)}"
        else:
            starts = np.flatnonzero(np.diff(places_of(kind, done.frames, side).rows)) + 1
            by_row = value.values if kind == "row" else np.split(value.values, starts)
            for row, own in enumerate(by_row):
                yield f"{name}, row {row}", exact_text(Array(np.asarray(own), value.dtype))
