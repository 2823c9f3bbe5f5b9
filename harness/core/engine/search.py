"""The search of one job: saved cases, drawn ones, then large ones, until each output has broken."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import replace

from ....properties.kit.finding import Finding, Way
from ..cases import SavedCase
from ..errors import CannotRun, Unsupported
from .case_verdicts import Judge
from .causes import with_causes
from .large_cases import LargeCases
from .records import PROFILES, Counterexample, Job, Outcome, Result
from .settling import Enough, Settling
from .tally import Tally

# Processor time for one step, which usually takes milliseconds. On a GPU, kernels must first be compiled.
_HANG_SECONDS, _CUDA_HANG_SECONDS = 10.0, 40.0
# A large case hangs only after this multiple of the time that the last one took.
_LARGE_HANG_MULTIPLE = 20
# Large cases may take this multiple of the drawn ones' time, if that is more than their profile gives them.
_LARGE_SHARE, _CUDA_LARGE_MULTIPLE = 2, 4
# Each inherited hang costs the limit twice over, so the search gives up after this many.
_MAX_INHERITED_HANGS = 3
# One comparison of two subjects stands for all of a target's laws, and a difference in rounding is rare.
_DIFF_MULTIPLE = 3
# A subject that declines some cases may be wrong on others, but it is not asked for ever.
_MAX_DECLINED_CASES = 20
_MAX_SHRUNK_CASES = 3
_SMALL_CASES_KEPT = 30
# Of a job's budget. The rest is for its large cases, or for the jobs after it.
_DRAWN_SHARE = 0.6

OnFinding = Callable[[Result], None]
"""Gets the result so far, each time that a finding has been confirmed."""


def hang_seconds(job: Job) -> float:
    usual = _CUDA_HANG_SECONDS if job.side.backend == "cuda" else _HANG_SECONDS
    return job.settings.hang_seconds or usual * job.settings.scope.cost


class Search:
    def __init__(self, job: Job, judge: Judge, result: Result, on_finding: OnFinding) -> None:
        self._job, self._judge, self._result = job, judge, result
        self._on_finding, self._started = on_finding, time.monotonic()
        self._profile = PROFILES[job.settings.profile]
        thinned = job.side.backend == "interpreter" and judge.subject.opened.aimed
        wanted = self._profile.interpreted_examples if thinned else self._profile.examples
        if not job.declared.law and not thinned:
            wanted *= _DIFF_MULTIPLE
        self._wanted = wanted if job.settings.examples is None else job.settings.examples
        self._tally, self._settling = Tally(result), Settling(job, judge, hang_seconds(job))
        self._small: list[str] = []
        self._shrinks_left = _MAX_SHRUNK_CASES if job.settings.shrink else 0
        self._found: dict[str, Counterexample] = {}
        """By output. Beside a base, those that are new."""
        self._inherited: dict[str, Counterexample] = {}
        self._inherited_hangs = 0
        self._passing_fault: Counterexample | None = None
        """An exception, a hang or a crash that did not repeat."""
        self._waiting: dict[str, tuple[Outcome, int | None]] | None = {} if job.base else None
        """Marginal findings, until it is known whether the base has a leak there that rounding may hide."""

    def run(self) -> None:
        for saved in self._job.saved:
            if not self._is_over():
                self._try_saved_case(saved)
        start = time.monotonic()
        if self._wanted and not self._is_over():
            self._try_drawn_cases()
        if self._wanted > 1 and not self._found and not self._tally.declined:
            self._tally.require_most_answered()
        if self._small and self._job.settings.large and not self._is_over():
            self._try_large_cases(time.monotonic() - start)
        waiting, self._waiting = self._waiting or {}, None
        for outcome, round in waiting.values():
            self._settle_all(outcome, round)
        self._conclude()

    def _counterexamples(self) -> list[Counterexample]:
        return [*self._found.values(), *(c for name, c in self._inherited.items() if name not in self._found)]

    def _conclude(self) -> None:
        result = self._result
        result.counterexamples = self._counterexamples()
        if result.counterexamples:
            result.status = "broken"
            return
        if self._tally.declined:
            raise Unsupported(self._tally.declined[0])
        result.counterexamples = [self._passing_fault] if self._passing_fault else []
        if self._wanted or not self._passing_fault:
            self._tally.require_something_checked()

    def _is_over(self) -> bool:
        if self._inherited_hangs >= _MAX_INHERITED_HANGS:
            self._result.note = f"the search ended early, after {_MAX_INHERITED_HANGS} inherited hangs"
            return True
        if len(self._tally.declined) >= _MAX_DECLINED_CASES:
            return True
        gives_no_answer = any(each.finding.way.gives_no_answer for each in self._found.values())
        return bool(self._found) and (gives_no_answer or self._result.answered <= self._found.keys())

    def _try_saved_case(self, saved: SavedCase) -> None:
        try:
            for case in (*saved.before, saved.case):
                self._judge.subject.target().lines(case)
        except CannotRun as error:
            raise CannotRun(f"{saved.path or 'a case'} is not a usable case file: {error}") from None
        outcome = (
            self._settling.afresh(saved.case, saved.before) if saved.before else self._look_at(saved.case)
        )
        self._take(outcome, None)

    def _is_out_of_time(self, share: float = 1.0) -> bool:
        is_out = time.monotonic() - self._started > share * self._job.budget_seconds
        if is_out:
            self._result.cut_short, self._result.note = True, "--budget cut its search short"
        return is_out

    def _try_drawn_cases(self) -> None:
        """Until the wanted number have run and one has checked something, or the strategy has no more."""
        goal = self._result.examples + self._wanted

        def take(round: int, case: str) -> None:
            if len(self._small) < _SMALL_CASES_KEPT:
                self._small.append(case)
            self._take(self._look_at(case), round)
            has_a_verdict = self._tally.checked_something or self._inherited or self._found
            is_done = has_a_verdict and (self._result.examples >= goal or self._is_out_of_time(_DRAWN_SHARE))
            is_hopeless = self._tally.unanswered > self._wanted > 1
            if self._is_over() or is_done or is_hopeless or self._is_out_of_time():
                raise Enough

        with closing(self._judge.subject.host.process_to_draw()) as drawer, suppress(Enough):
            drawer.server().draw(self._job, self._wanted, take)

    def _try_large_cases(self, drawn_seconds: float) -> None:
        job, settling = self._job, self._settling
        seconds = self._profile.large_seconds * (_CUDA_LARGE_MULTIPLE if job.side.backend == "cuda" else 1)
        seed = f"{job.settings.seed} {job.declared.law}"
        large = LargeCases(self._judge.subject, seed, self._small, max(seconds, _LARGE_SHARE * drawn_seconds))
        for case in large:
            if self._is_out_of_time():
                return
            settling.limit_seconds = max(settling.limit_seconds, _LARGE_HANG_MULTIPLE * large.last_seconds)
            try:
                outcome = self._look_at(case)
            except CannotRun as error:
                if large.is_out_of_memory(str(error)):
                    break
                raise
            large.note(outcome)
            if not any(f.way is Way.HANG and large.is_out_of_memory(f.actual) for f in outcome.findings):
                self._take(outcome, 0, large=True)
            if self._is_over():
                return
        self._result.note = self._result.note or large.shortfall

    def _look_at(self, case: str) -> Outcome:
        """An inherited fault may show in every case. A hasty look will do, unless it shows something else."""
        start, hasty = time.monotonic(), bool(self._inherited)
        outcome = self._judge.judge(case, self._settling.limit_seconds, hasty=hasty)
        if hasty and (outcome.findings or any(f.output not in self._inherited for f in outcome.inherited)):
            outcome = self._judge.judge(case, self._settling.limit_seconds)
        self._settling.history.append(outcome.case)
        if not outcome.findings and not outcome.inherited:
            self._settling.passing_seconds.append(time.monotonic() - start)
        return replace(outcome, drawn=case)

    def _take(self, outcome: Outcome, round: int | None, *, large: bool = False) -> None:
        """`round` is the one in which the case was drawn. A saved case has none, and is not shrunk."""
        self._tally.count(outcome, large=large)
        self._keep_inherited(outcome)
        for finding in outcome.findings:
            if self._waiting is not None and finding.marginal:
                self._waiting.setdefault(finding.output, (outcome, round))
        self._settle_all(outcome, round)

    def _keep_inherited(self, outcome: Outcome) -> None:
        if any(finding.way is Way.HANG for finding in outcome.inherited):
            self._inherited_hangs += 1
        for finding in outcome.inherited:
            if finding.output not in self._inherited:
                self._inherited[finding.output] = Counterexample(
                    finding, self._saved(outcome), inherited=True
                )

    def _unsettled(self, outcome: Outcome) -> list[Finding]:
        def counts(finding: Finding) -> bool:
            may_be_the_old_leak = self._waiting is not None or finding.output in self._inherited
            return finding.output not in self._found and not (finding.marginal and may_be_the_old_leak)

        return list(filter(counts, outcome.findings))

    def _settle_all(self, outcome: Outcome, round: int | None) -> None:
        earlier = tuple(self._settling.history[:-1]) if outcome.findings else ()
        for finding in outcome.findings:
            if finding in self._unsettled(outcome):
                self._settle(finding, outcome, round, earlier)
        if self._found.keys() != self._judge.settled:
            self._judge.settled = frozenset(self._found)
            so_far = replace(self._result, status="broken", counterexamples=self._counterexamples())
            self._on_finding(deepcopy(so_far))

    def _settle(self, finding: Finding, first: Outcome, round: int | None, earlier: tuple[str, ...]) -> None:
        def shows(outcome: Outcome) -> list[Finding]:
            return [each for each in self._unsettled(outcome) if each.output == finding.output]

        shrunk = first
        if round is not None and self._shrinks_left:
            self._shrinks_left -= 1
            shrunk = self._settling.shrink(self._wanted, round, first, shows)
        again, before = self._settling.confirm(first, shrunk, earlier, shows)
        if shows(again):
            case = self._saved(again, before)
            findings = self._explained(self._unsettled(again), again.case)
            self._found |= {each.output: Counterexample(each, case) for each in findings}
        elif any(each.output == finding.output for each in again.inherited):
            self._keep_inherited(again)
        elif finding.way.gives_no_answer:
            self._passing_fault = Counterexample(finding, self._saved(first), unstable=True)
        else:
            self._found[finding.output] = Counterexample(finding, self._saved(first), unstable=True)

    def _explained(self, findings: list[Finding], case: str) -> list[Finding]:
        """The time that this takes is not the search's."""
        job, start = self._job, time.monotonic()
        if not job.settings.shrink or not job.declared.law:
            return findings
        seconds = min(self._settling.limit_seconds, job.budget_seconds - (start - self._started))
        findings = with_causes(findings, job, case, self._judge.subject, seconds)
        self._started += time.monotonic() - start
        return findings

    def _saved(self, outcome: Outcome, before: tuple[str, ...] = ()) -> SavedCase:
        result, lines = self._result, self._judge.subject.target().lines(outcome.case)
        return SavedCase(result.law, outcome.case, result.target, before, result.subject, lines)
