"""The search of one job: saved cases, then drawn ones, until a failure repeats in a fresh process."""

import time
from collections.abc import Generator
from contextlib import closing, suppress

from ..cases import SavedCase
from ..errors import CannotRun, Unsupported
from .hosts import host_of
from .judges import Judge
from .records import PROFILES, Job, Outcome, Result

# Processor time for one step, which usually takes milliseconds. On a GPU, kernels must first be compiled.
_HANG_SECONDS, _CUDA_HANG_SECONDS = 10.0, 40.0
# Every hanging candidate costs its whole limit, so shrinking a hang allows only this multiple of the usual
# time of a case. The result is confirmed under the full limit.
_SHRINKING_MULTIPLE, _LEAST_SHRINKING_SECONDS = 20, 0.1
# Each inherited hang costs the limit twice over, so the search gives up after this many.
_MAX_INHERITED_HANGS = 3
# One comparison of two subjects stands for all of a target's laws, and a difference in rounding is rare.
_DIFF_MULTIPLE = 3


def _hang_seconds(job: Job) -> float:
    # A step at a real vocabulary size can take seconds.
    scale = max(1, max(job.settings.vocab_sizes, default=0) // 10_000)
    return job.settings.hang_seconds or scale * (
        _CUDA_HANG_SECONDS if job.side.backend == "cuda" else _HANG_SECONDS
    )


def _drawn_alike(job: Job) -> list[str]:
    """The backends that get the same cases as this job's, so that a law's are drawn only once."""
    others = [name for name in job.declared.backends if name != "interpreter"]
    return others if job.side.backend in others else [job.side.backend]


def _is_new(outcome: Outcome) -> bool:
    return outcome.failure is not None and not outcome.inherited


def _hangs(outcome: Outcome) -> bool:
    return outcome.failure is not None and outcome.failure.kind == "hang"


class Search:
    def __init__(self, job: Job, judge: Judge, result: Result) -> None:
        self._job, self._judge, self._result = job, judge, result
        self._profile = PROFILES[job.settings.profile]
        thinned = job.side.backend == "interpreter" and judge.bench.opened.aimed
        wanted = self._profile.interpreted_examples if thinned else self._profile.examples
        if not job.declared.law and not thinned:
            wanted *= _DIFF_MULTIPLE
        self._wanted = wanted if job.settings.examples is None else job.settings.examples
        self._alike = _drawn_alike(job)
        self._draws = (job.declared, self._alike[0], job.settings, self._wanted)
        self._limit_seconds, self._started = _hang_seconds(job), time.monotonic()
        self._history: list[str] = []
        """The cases that the subject's process has run so far."""
        self._passing_seconds: list[float] = []
        self._inherited: list[Outcome] = []
        self._checked_something = False
        self._why_hollow = "each was discarded"

    def run(self) -> None:
        if any(map(self._saved_case_fails, self._job.saved)) or self._drawn_case_fails():
            return
        if self._inherited:
            smallest = min(self._inherited, key=lambda outcome: len(outcome.case))
            self._report(smallest, ())
            self._result.inherited, self._result.unstable = True, False
        elif not self._checked_something and (self._wanted or not self._result.examples):
            raise CannotRun(f"no case was left to check: {self._why_hollow}")

    def _saved_case_fails(self, saved: SavedCase) -> bool:
        try:
            for case in (*saved.before, saved.case):
                self._judge.bench.call("lines", case)
        except CannotRun as error:
            raise CannotRun(f"{saved.path or 'a case'} is not a usable case file: {error}") from None
        if saved.before:
            self._restart()
            self._history += saved.before
            outcome = self._count(self._judge.judge(saved.case, self._limit_seconds, saved.before))
        else:
            outcome = self._look_at(saved.case)
        return _is_new(outcome) and self._settle(outcome, outcome)

    def _drawn_case_fails(self) -> bool:
        if not self._wanted:
            return False
        with closing(self._drawn_cases()) as cases:
            for round, case in cases:
                outcome = self._look_at(case)
                if _is_new(outcome) and self._settle(outcome, self._shrink(round, case, outcome)):
                    return True
                if sum(map(_hangs, self._inherited)) >= _MAX_INHERITED_HANGS:
                    self._result.note = (
                        f"the search ended early, after {_MAX_INHERITED_HANGS} inherited hangs"
                    )
                    break
        return False

    def _drawn_cases(self) -> Generator[tuple[int, str], None, None]:
        """Until the wanted number have run and one has checked something, or the strategy has no more."""
        goal = self._result.examples + self._wanted
        with closing(self._offered_cases()) as cases:
            for case in cases:
                yield case
                if self._result.examples >= goal and (self._checked_something or self._inherited):
                    return

    def _offered_cases(self) -> Generator[tuple[int, str], None, None]:
        """Each with its round. What another backend has left is drawn again only if more are needed."""
        host, drawn = host_of(*self._job.side), list[tuple[int, str]]()
        left = host.drawn.pop(self._draws, [])
        yield from left
        with closing(host.process_to_draw()) as drawer:
            drawer.send(("draw", self._draws))
            while (message := drawer.receive())[0] == "case":
                drawn.append(message[1])
                if len(drawn) == self._wanted and self._job.side.backend != self._alike[-1]:
                    host.drawn[self._draws] = list(drawn)
                if len(drawn) > len(left):
                    yield message[1]
                if len(drawn) >= self._wanted:
                    drawer.send(1)

    def _look_at(self, case: str) -> Outcome:
        start = time.monotonic()
        outcome = self._judge.first_look(case, self._limit_seconds)
        if outcome.failure is None:
            self._passing_seconds.append(time.monotonic() - start)
        return self._count(outcome)

    def _count(self, outcome: Outcome) -> Outcome:
        result = self._result
        self._history.append(outcome.case)
        self._why_hollow = outcome.hollow or self._why_hollow
        if outcome.discarded:
            result.discarded += 1
            return outcome
        self._checked_something |= outcome.hollow is None and outcome.failure is None
        result.examples += 1
        result.rewritten += outcome.rewritten
        for mark in outcome.marks:
            result.reached[mark] = result.reached.get(mark, 0) + 1
        if outcome.inherited:
            self._inherited.append(outcome)
        return outcome

    def _shrink(self, round: int, drawn: str, first: Outcome) -> Outcome:
        if not self._job.settings.shrink:
            return first
        hangs, smallest = _hangs(first), first
        usual_seconds = sorted(self._passing_seconds or [0.0])[len(self._passing_seconds) // 2]
        short_seconds = max(_LEAST_SHRINKING_SECONDS, _SHRINKING_MULTIPLE * usual_seconds)
        limit_seconds = min(self._limit_seconds, short_seconds) if hangs else self._limit_seconds / 5
        deadline = None
        with closing(host_of(*self._job.side).process_to_draw()) as shrinker, suppress(CannotRun):
            shrinker.send(("shrink", (*self._draws, round, drawn)))
            # It first draws the round again. On a big case, it may then think for minutes between candidates.
            patience_seconds = time.monotonic() - self._started + self._profile.shrink_seconds
            while (message := shrinker.receive(patience_seconds))[0] == "case":
                patience_seconds = self._profile.shrink_seconds
                deadline = deadline or time.monotonic() + self._profile.shrink_seconds
                if time.monotonic() > deadline:
                    break
                outcome = Outcome(message[1])
                # On a smaller case, these take nothing from the finding.
                with suppress(CannotRun, Unsupported):
                    outcome = self._judge.first_look(message[1], limit_seconds)
                # Under the short limit a case may only be slow, and a wrong value is the clearer finding.
                fails = _is_new(outcome) and (hangs or not _hangs(outcome))
                smallest = outcome if fails else smallest
                shrinker.send(fails)
        return smallest

    def _restart(self) -> None:
        self._judge.close()
        self._history = []

    def _afresh(self, case: str, before: tuple[str, ...] = ()) -> Outcome:
        self._restart()
        self._history += [*before, case]
        return self._judge.judge(case, self._limit_seconds, before)

    def _settle(self, first: Outcome, shrunk: Outcome) -> bool:
        """Look again at a failure in fresh processes. False if it is no reason to end the search."""
        earlier = tuple(self._history[:-1])
        if shrunk.case != first.case and _is_new(again := self._afresh(shrunk.case)):
            return self._report(again, ())
        again, before = self._afresh(first.case), ()
        if again.failure is None and earlier:
            again, before = self._afresh(first.case, earlier), earlier
        if _is_new(again):
            return self._report(again, self._fewest(before, first.case))
        if again.inherited:
            self._inherited.append(again)
            return False
        assert first.failure is not None
        wrong_value = first.failure.kind == "violation"
        self._report(first, ())
        self._result.status, self._result.unstable = "broken" if wrong_value else "held", True
        return wrong_value

    def _fewest(self, before: tuple[str, ...], case: str) -> tuple[str, ...]:
        """Drop ever shorter runs of the earlier cases, for as long as `case` still fails after the rest."""
        deadline, length = time.monotonic() + self._profile.shrink_seconds, len(before)
        while length := length // 2:
            start = 0
            while start < len(before) and time.monotonic() < deadline:
                fewer = before[:start] + before[start + length :]
                if fewer and _is_new(self._afresh(case, fewer)):
                    before = fewer
                else:
                    start += length
        return before

    def _report(self, outcome: Outcome, before: tuple[str, ...]) -> bool:
        result, lines = self._result, self._judge.bench.call("lines", outcome.case)
        result.status, result.failure, result.unstable = "broken", outcome.failure, False
        result.counterexample = SavedCase(
            result.law, outcome.case, result.target, before, result.subject, lines
        )
        return True
