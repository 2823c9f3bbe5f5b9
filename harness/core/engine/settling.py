"""Turns a finding into a counterexample: shrinks its case, and looks at it again in a fresh process."""

import time
from collections.abc import Callable
from contextlib import closing, suppress

from ....properties.kit.finding import Finding, Way
from ..errors import CannotRun, Unsupported
from .case_verdicts import Judge
from .records import PROFILES, Job, Outcome

# Every hanging candidate costs its whole limit, so shrinking a hang allows only this multiple of the usual
# time of a case. The result is confirmed under the full limit.
_SHRINKING_MULTIPLE, _LEAST_SHRINKING_SECONDS = 20, 0.1

Shows = Callable[[Outcome], list[Finding]]
"""The findings of an outcome that are the one being settled."""


class Enough(Exception):
    """Raised in a callback, to stop the process that offers cases."""


def _hangs(findings: list[Finding]) -> bool:
    return any(finding.way is Way.HANG for finding in findings)


class Settling:
    def __init__(self, job: Job, judge: Judge, limit_seconds: float) -> None:
        self._job, self._judge = job, judge
        self._shrink_seconds = min(PROFILES[job.settings.profile].shrink_seconds, job.budget_seconds)
        self._started = time.monotonic()
        self.limit_seconds = limit_seconds
        self.passing_seconds: list[float] = []
        self.history: list[str] = []
        """The cases that the subject's process has run so far."""

    def afresh(self, case: str, before: tuple[str, ...] = ()) -> Outcome:
        self._judge.close()
        self.history = [*before, case]
        return self._judge.judge(case, self.limit_seconds, before)

    def shrink(self, examples: int, round: int, first: Outcome, shows: Shows) -> Outcome:
        """`first` is of a case that was drawn in that round of `examples`."""
        hangs, smallest, deadline = _hangs(shows(first)), first, None
        usual_seconds = sorted(self.passing_seconds or [0.0])[len(self.passing_seconds) // 2]
        short_seconds = max(_LEAST_SHRINKING_SECONDS, _SHRINKING_MULTIPLE * usual_seconds)
        limit_seconds = min(self.limit_seconds, short_seconds) if hangs else self.limit_seconds / 5

        def still_fails(case: str) -> bool:
            nonlocal smallest, deadline
            deadline = deadline or time.monotonic() + self._shrink_seconds
            if time.monotonic() > deadline:
                raise Enough
            outcome = Outcome(case)
            # On a smaller case, these take nothing from the finding.
            with suppress(CannotRun, Unsupported):
                outcome = self._judge.judge(case, limit_seconds, hasty=True)
            # Under the short limit a case may only be slow, and a wrong value is the clearer finding.
            fails = bool(shows(outcome)) and (hangs or not _hangs(shows(outcome)))
            if fails:
                smallest = outcome
            return fails

        # It first draws the round again. On a big case, it may then think for minutes between candidates.
        patience_seconds = time.monotonic() - self._started + self._shrink_seconds
        with closing(self._judge.subject.host.process_to_draw()) as shrinker, suppress(CannotRun, Enough):
            drawn = first.drawn or first.case
            shrinker.server(patience_seconds).shrink(self._job, examples, round, drawn, still_fails)
        return smallest

    def confirm(
        self, first: Outcome, shrunk: Outcome, earlier: tuple[str, ...], shows: Shows
    ) -> tuple[Outcome, tuple[str, ...]]:
        """The outcome in a fresh process, and the fewest of the `earlier` cases that must run before it."""
        if shrunk.case != first.case and shows(again := self.afresh(shrunk.case)):
            return again, ()
        again = self.afresh(first.case)
        if shows(again) or again.inherited or not earlier:
            return again, ()
        again = self.afresh(first.case, earlier)
        return again, self._fewest(earlier, first.case, shows) if shows(again) else ()

    def _fewest(self, before: tuple[str, ...], case: str, shows: Shows) -> tuple[str, ...]:
        """Drop ever shorter runs of the earlier cases, for as long as `case` still fails after the rest."""
        deadline, length = time.monotonic() + self._shrink_seconds, len(before)
        while length := length // 2:
            start = 0
            while start < len(before) and time.monotonic() < deadline:
                fewer = before[:start] + before[start + length :]
                if fewer and shows(self.afresh(case, fewer)):
                    before = fewer
                else:
                    start += length
        return before
