"""Calls a function on arrangements of some rows, and reads back what takes part."""

from collections.abc import Iterator, Mapping, Sequence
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
from .batches import Batches
from .cases import Rows
from .declaration import gradient_name
from .frames import Frame
from .kinds import SCALARS
from .protocol import Answer, Batch, MaskedSubject, Precision, RowList
from .reading_back import read_back


@dataclass
class ArrangementRun:
    """The calls of one arrangement, and what they gave."""

    arrangement: Arrangement
    batches: list[Batch]
    answers: list[Answer] = field(default_factory=list)
    """For each batch, up to one that raised."""
    raised: Raised | None = None
    outputs: Outputs = field(default_factory=dict)
    """Gradients too: [tokens, ...] or [rows, ...] in the case's order, or a scalar's sum over the parts."""
    misshapen: dict[str, str] = field(default_factory=dict)
    """The outputs that could not be read back, and what they were."""

    @property
    def frames(self) -> list[Frame]:
        return [batch.frame for batch in self.batches]

    def has_nan(self, output: str) -> bool:
        """Whether the output holds a NaN, or nothing but infinities."""
        value = self.outputs.get(output)
        return isinstance(value, Array) and share_without_a_number(value.values) > 0


def whole_gradient(name: str, batch: Batch, answer: Answer) -> Array:
    given = batch.inputs[name]
    zeros = np.broadcast_to(np.float32(0), (*given.starts.shape, *given.shape))
    return answer.gradients.get(name) or Array(zeros, "float32")


def _form(value: Any) -> str:
    if isinstance(value, RowList):
        return f"a list of {len(value)}"
    return array.form if (array := as_array(value)) else show(value)


def described(batch: Batch) -> str:
    if batch.frame.packed:
        return f"packed rows of {show(batch.grid.mask.sum(1).tolist())} tokens"
    return f"a mask of {list(batch.grid.shape)}"


class Trial:
    """Some rows in one precision. Each arrangement of them is run once."""

    def __init__(self, subject: MaskedSubject, rows: Rows, precision: Precision) -> None:
        self.subject, self.declaration, self.rows = subject, subject.declaration, rows
        self.precision: Precision = precision
        self._batches = Batches(self.declaration, rows, precision)
        self._runs: dict[Arrangement, ArrangementRun] = {}

    def run(self, arrangement: Arrangement) -> ArrangementRun:
        if arrangement not in self._runs:
            self._runs[arrangement] = self._call(arrangement, self._batches)
        return self._runs[arrangement]

    def run_again(self, arrangement: Arrangement, seed: int = 0) -> ArrangementRun | None:
        return self._try(arrangement, self._batches, seed=seed)

    def run_with_other_rounding(
        self, arrangements: Sequence[Arrangement], round: int
    ) -> Iterator[ArrangementRun | None]:
        """The inputs move too, since NumPy and Triton are not seen. They move alike in each arrangement."""
        moved = Batches(self.declaration, self.rows, self.precision, moves=round)
        for index, arrangement in enumerate(arrangements):
            done = self._try(arrangement, moved, rounding=len(arrangements) * round + index)
            # Some operators cannot be watched, and some functions insist on an exact intermediate value.
            yield done if done and not done.raised else self._try(arrangement, moved)

    def with_rows(self, rows: Rows) -> "Trial":
        return Trial(self.subject, rows, self.precision)

    def run_unpadded(
        self, length: int, count: int, others: Mapping[str, int] | None = None
    ) -> ArrangementRun | None:
        """That many of these rows, all made that long, and along the other axes as long as `others`."""
        rows = self.rows.with_lengths([length] * count, others)
        return self.with_rows(rows).run_again(Arrangement("no padding", [lay_out(rows.lengths)]))

    def answers_unpadded(self, length: int, count: int) -> bool:
        done = self.run_unpadded(length, count)
        return done is not None and done.raised is None

    def _try(self, arrangement: Arrangement, batches: Batches, **options: int) -> ArrangementRun | None:
        """None if the gate discards the batch. That takes nothing from the case that is being judged."""
        with suppress(UnsatisfiedAssumption):
            return self._call(arrangement, batches, **options)
        return None

    def _call(self, arrangement: Arrangement, batches: Batches, **options: int) -> ArrangementRun:
        done = ArrangementRun(arrangement, batches.of(arrangement))
        try:
            if arrangement.ranks and len(done.batches) > 1:
                trace.at_step(0)
                done.answers = self.subject.call_on_ranks(done.batches, **options)
            for batch in done.batches[len(done.answers) :]:
                trace.at_step(0)  # Each call has the whole time limit.
                done.answers.append(self.subject.call(batch, **options))
        except Raised as raised:
            done.raised = raised
            return done
        if self._has_found_row_lists(done):
            return self._call(arrangement, batches, **options)
        self._read(done)
        return done

    def _has_found_row_lists(self, done: ArrangementRun) -> bool:
        """One batch cannot tell two outputs from an entry for each of two rows. So a new list is probed."""
        known = self.subject.is_a_row_list
        new = {name for answer in done.answers for name in answer.lists} - known.keys()
        if not new:
            return False
        known |= dict.fromkeys(new, False)
        length = min(self.declaration.min_tokens + 3, self.declaration.max_tokens)
        probes = [self.run_unpadded(length, groups * self.rows.group_size) for groups in (2, 3)]
        answers = [answer for run in (done, *probes) if run for answer in run.answers]
        known |= {name: len({a.lists[name] for a in answers if name in a.lists}) > 1 for name in new}
        return any(known[name] for name in new)

    def _read(self, done: ArrangementRun) -> None:
        declaration, arrangement, frames = self.declaration, done.arrangement, done.frames
        for name in dict.fromkeys(name for answer in done.answers for name in answer.outputs):
            kind, parts = declaration.kind_of(name), [answer.outputs.get(name) for answer in done.answers]
            if not frames[0].compares(kind, arrangement.watched):
                continue
            if (value := read_back(kind, parts, frames, arrangement)) is not None:
                done.outputs[name] = value
            else:
                places = [f"for {described(batch)}" for batch in done.batches]
                if arrangement.ranks and kind in SCALARS:
                    places = [f"on rank {rank}" for rank in range(len(parts))]
                forms = list(dict(zip(map(_form, parts), places, strict=True)).items())
                done.misshapen[name] = ", and ".join(f"{form} {place}" for form, place in forms[:2])
        if done.misshapen:  # Such an output sent no gradient back.
            return
        for name in declaration.grad:
            parts = [whole_gradient(name, *pair) for pair in zip(done.batches, done.answers, strict=True)]
            done.outputs[gradient_name(name)] = read_back(declaration.kinds[name], parts, frames, arrangement)
