"""Calls a function on arrangements of some rows, and reads back what takes part."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from hypothesis.errors import UnsatisfiedAssumption

from ..kit.comparing import share_without_a_number
from ..kit.finding import Raised
from ..kit.outputs import Array, Outputs, as_array, show
from ..trace import trace
from .arrangements import Arrangement, lay_out
from .batches import Batches, own_shape
from .cases import Rows
from .declaration import OUTPUTS, gradient_name
from .protocol import Answer, Batch, MaskedSubject, Precision


@dataclass
class Run:
    """Of one arrangement."""

    arrangement: Arrangement
    batches: list[Batch]
    answers: list[Answer] = field(default_factory=list)
    """For each batch, up to one that raised."""
    raised: Raised | None = None
    outputs: Outputs = field(default_factory=dict)
    """Gradients too: [tokens, ...] or [rows, ...] in the case's order, or a scalar's sum over the parts."""
    misshapen: dict[str, str] = field(default_factory=dict)
    """The outputs that could not be read back, and what they were."""

    def has_nan(self, output: str) -> bool:
        """Or nothing but infinities."""
        value = self.outputs.get(output)
        return isinstance(value, Array) and share_without_a_number(value.values) > 0


def whole_gradient(name: str, batch: Batch, answer: Answer) -> Array:
    given = batch.inputs[name]
    zeros = np.broadcast_to(np.float32(0), (*given.starts.shape, *given.shape))
    return answer.gradients.get(name) or Array(zeros, "float32")


def _read_back(kind: str, parts: Sequence[Any], arrangement: Arrangement) -> Any:
    """None if the parts are not of one kind and shape."""
    arrays = [array for array in map(as_array, parts) if array is not None]
    if len(arrays) < len(parts):
        return parts[0] if all(part == parts[0] for part in parts) else None
    shapes = {
        own_shape(kind, a.values.shape, grid) for a, grid in zip(arrays, arrangement.parts, strict=True)
    }
    if len(shapes) > 1 or (own := shapes.pop()) is None:
        return None
    dtype = next((array.dtype for array in arrays if array.values.dtype.kind == "f"), arrays[0].dtype)
    if kind == "scalar":
        with np.errstate(all="ignore"):
            stacked = np.stack([array.values for array in arrays])
            return Array(
                np.asarray(stacked.sum(0, np.float64 if stacked.dtype.kind == "f" else np.int64)), dtype
            )
    leading = OUTPUTS.index(kind)
    flat = [a.values.reshape(np.prod(a.values.shape[:leading]), *own) for a in arrays]
    return Array((np.concatenate(flat) if flat[1:] else flat[0])[arrangement.places[kind]], dtype)


def _form(value: Any, batch: Batch) -> str:
    array = as_array(value)
    what = show(value) if array is None else f"the shape {list(array.values.shape)}"
    return f"{what} for a mask of {list(batch.grid.shape)}"


class Trial:
    """Some rows in one precision. Each arrangement of them is run once."""

    def __init__(self, subject: MaskedSubject, rows: Rows, precision: Precision) -> None:
        self.subject, self.declaration, self.rows = subject, subject.declaration, rows
        self.precision: Precision = precision
        self._batches = Batches(self.declaration, rows, precision)
        self._runs: dict[Arrangement, Run] = {}

    def run(self, arrangement: Arrangement) -> Run:
        if arrangement not in self._runs:
            self._runs[arrangement] = self._call(arrangement, self._batches)
        return self._runs[arrangement]

    def run_again(self, arrangement: Arrangement, seed: int = 0) -> Run | None:
        return self._try(arrangement, self._batches, seed=seed)

    def run_with_other_rounding(
        self, arrangements: Sequence[Arrangement], round: int
    ) -> Iterator[Run | None]:
        """The inputs move too, since NumPy and Triton are not seen. They move alike in each arrangement."""
        moved = Batches(self.declaration, self.rows, self.precision, moves=round)
        for index, arrangement in enumerate(arrangements):
            done = self._try(arrangement, moved, rounding=len(arrangements) * round + index)
            # Some operators cannot be watched, and some functions insist on an exact intermediate value.
            yield done if done and not done.raised else self._try(arrangement, moved)

    def with_rows(self, rows: Rows) -> "Trial":
        return Trial(self.subject, rows, self.precision)

    def run_unpadded(self, length: int, count: int) -> Run | None:
        """That many of these rows, all made that long."""
        rows = self.rows.of_one_length(length, count)
        return self.with_rows(rows).run_again(Arrangement("no padding", [lay_out(rows.lengths)]))

    def answers_unpadded(self, length: int, count: int) -> bool:
        done = self.run_unpadded(length, count)
        return done is not None and done.raised is None

    def _try(self, arrangement: Arrangement, batches: Batches, **options: int) -> Run | None:
        """None if the gate discards the batch. That takes nothing from the case that is being judged."""
        with suppress(UnsatisfiedAssumption):
            return self._call(arrangement, batches, **options)
        return None

    def _call(self, arrangement: Arrangement, batches: Batches, **options: int) -> Run:
        done = Run(arrangement, batches.of(arrangement))
        for batch in done.batches:
            trace.at_step(0)  # Each call has the whole time limit.
            try:
                done.answers.append(self.subject.call(batch, **options))
            except Raised as raised:
                done.raised = raised
                return done
        self._read(done)
        return done

    def _read(self, done: Run) -> None:
        names = dict.fromkeys(name for answer in done.answers for name in answer.outputs)
        for name in names:
            parts = [answer.outputs.get(name) for answer in done.answers]
            if (value := _read_back(self.declaration.output, parts, done.arrangement)) is not None:
                done.outputs[name] = value
            else:
                forms = dict.fromkeys(map(_form, parts, done.batches))
                done.misshapen[name] = ", and ".join(list(forms)[:2])
        # A misshapen output sent no gradient back.
        for name in () if done.misshapen else self.declaration.grad:
            parts = [whole_gradient(name, *pair) for pair in zip(done.batches, done.answers, strict=True)]
            done.outputs[gradient_name(name)] = _read_back(
                self.declaration.kinds[name], parts, done.arrangement
            )
