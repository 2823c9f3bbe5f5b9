"""Counts a job's cases into its result, and refuses to call a law held that too few of them checked."""

from collections import Counter

from ....properties.kit.finding import Way
from ..errors import CannotRun
from .records import Outcome, Result


def _why_unanswered(outcome: Outcome) -> str | None:
    """The cause, and how to declare it. A case that the gate discarded with `assume` has none."""
    if not outcome.findings:
        for refusal in outcome.refusals:
            if refusal.way is Way.EXCEPTION:
                return f"the subject raised {refusal.actual.rstrip('.')}. {refusal.detail[0]}"
            if refusal.leak == 1:
                return f"{refusal.what} was all NaN or infinite. {refusal.detail[0]}"
    is_left_out = outcome.discarded or f"not compared: {outcome.checked_nothing}" in outcome.marks
    return outcome.checked_nothing if is_left_out else None


class Tally:
    def __init__(self, result: Result) -> None:
        self._result = result
        self._tried = 0
        self._unanswered = Counter[str]()
        self._why_unchecked = "each was discarded"
        self.checked_something = False
        self.declined: list[str] = []
        """For each case that the subject does not offer to take, the reason."""

    @property
    def unanswered(self) -> int:
        return self._unanswered.total()

    def count(self, outcome: Outcome, *, large: bool = False) -> None:
        result, why = self._result, _why_unanswered(outcome)
        self._why_unchecked = why or outcome.checked_nothing or self._why_unchecked
        if not large and (why or not outcome.discarded):
            self._tried += 1
            if why:
                self._unanswered[why] += 1
        if outcome.declined:
            self.declined.append(outcome.declined)
        result.left_out |= outcome.left_out
        result.limit = min(filter(None, [result.limit, outcome.limit]), default=None)
        if outcome.discarded:
            result.discarded += 1
            return
        if large:
            result.large_examples += 1
        else:
            result.examples += 1
        if outcome.rewritten:
            result.rewritten += 1
        result.answered |= outcome.outputs
        for mark in outcome.marks:
            result.reached[mark] = result.reached.get(mark, 0) + 1
        if not why and not outcome.checked_nothing:
            if not outcome.findings and not outcome.inherited:
                self.checked_something = True
            for unit, size in outcome.sizes.items():
                result.largest[unit] = max(size, result.largest.get(unit, 0))

    def require_something_checked(self) -> None:
        if not self.checked_something:
            raise CannotRun(f"no case was left to check: {self._why_unchecked}")

    def require_most_answered(self) -> None:
        if 2 * self.unanswered > self._tried:
            ((cause, _),) = self._unanswered.most_common(1)
            raise CannotRun(
                f"{self.unanswered} of {self._tried} cases were discarded or not compared, "
                f"most often since {cause}"
            )
