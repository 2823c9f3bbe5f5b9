"""Runs a stream in a fresh process. What a process's first stream leaves behind shows in no other way."""

from collections.abc import Sequence

from ..masked.arrangements import Arrangement, lay_out
from ..masked.cases import Case
from ..masked.protocol import Answer, Batch, MaskedSubject
from ..masked.running import Trial
from ..trace import trace
from .cases import Chunks
from .scripts import script_of


def first_answer(subject: MaskedSubject, case: Case[Chunks], in_float64: bool) -> Answer | None:
    """What the fresh process runs. None if the stream raises."""
    side = Arrangement("", [lay_out(case.rows.lengths)], script=script_of(case))
    done = Trial(subject, case.rows, "float64" if in_float64 else "float32").run(side)
    return None if done.raised else done.answers[0]


class Afresh:
    """A subject whose first call of one arrangement, in each precision, is answered by a fresh process."""

    def __init__(self, subject: MaskedSubject, side: Arrangement) -> None:
        self.declaration, self.is_a_row_list = subject.declaration, subject.is_a_row_list
        self._subject, self._script = subject, side.script
        self._asked: set[str] = set()

    def call(self, batch: Batch, *, seed: int = 0, rounding: int | None = None) -> Answer:
        if batch.script is self._script and batch.precision not in self._asked:
            self._asked.add(batch.precision)
            if answer := trace.in_a_fresh_process((int(batch.precision == "float64"), None, None)):
                return answer
        return self._subject.call(batch, seed=seed, rounding=rounding)

    def call_on_ranks(
        self, batches: Sequence[Batch], *, seed: int = 0, rounding: int | None = None
    ) -> list[Answer]:
        return self._subject.call_on_ranks(batches, seed=seed, rounding=rounding)

    def random_draws(self, batch: Batch) -> list[object]:
        return self._subject.random_draws(batch)
