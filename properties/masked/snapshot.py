"""The outputs on which two copies of a function must agree, bit for bit, to be called identical."""

from collections.abc import Iterator

import numpy as np

from ..kit.outputs import Array, exact_text
from ..trace import trace
from . import diagnosis
from .arrangements import Arrangement, cut, with_masked_places
from .cases import AnyBatch, Case
from .judging import trial_in_a_precision_that_it_takes
from .protocol import MaskedSubject


def snapshot(subject: MaskedSubject, case: Case[AnyBatch]) -> Iterator[tuple[str, str]]:
    declaration, lengths = subject.declaration, case.rows.lengths
    grid = with_masked_places(lengths, case.change, declaration.laws)
    side = Arrangement("", cut(grid, case.change.cuts), case.change.wild)
    trial = trial_in_a_precision_that_it_takes(subject, case.rows, [side])
    done = trial.run(side)
    if done.raised:
        trace.not_compared(f"the batch raised {type(done.raised.error).__name__}")
        yield "how the call ends", type(done.raised.error).__name__
        return
    trace.sizes = {"tokens": grid.shape[1], "rows": grid.shape[0]}
    results = [value for name, value in done.outputs.items() if name in done.answers[0].outputs]
    if results and all(isinstance(each, Array) and np.isnan(each.values).all() for each in results):
        trace.not_compared("the results were all NaN")
    yield "how the call ends", "it returns"
    if done.misshapen:
        diagnosis.require_declared_outputs(trial, [done], done.misshapen)
    yield from done.misshapen.items()
    for name, value in done.outputs.items():
        kind = declaration.kind_of(name)
        if kind == "scalar" or not isinstance(value, Array):
            yield name, exact_text(value)
        else:
            by_row = np.split(value.values, np.cumsum(lengths)[:-1]) if kind == "token" else value.values
            for row, own in enumerate(by_row):
                yield f"{name}, row {row}", exact_text(Array(np.asarray(own), value.dtype))
