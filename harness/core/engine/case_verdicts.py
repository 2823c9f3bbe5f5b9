"""The verdict on one case: of a law, beside a base if there is one, or of two subjects' snapshots."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import zip_longest

from ....properties.kit.finding import Finding, Way
from ....properties.trace import Brief, Peer
from ..errors import CannotRun, Unavailable, Unsupported
from .records import Footprint, Job, Outcome
from .target_process import TargetProcess


class LawJudge:
    def __init__(self, job: Job) -> None:
        self.subject = TargetProcess(job.side, job.declared)
        self.base: TargetProcess | None = None
        """It is opened when the subject first fails or refuses a case."""
        self.base_note: str | None = None
        self.settled: frozenset[str] = frozenset()
        """Outputs that need not be compared any more."""
        self._job = job
        self._base_footprint = Footprint()

    def base_footprint(self) -> Footprint:
        return self._base_footprint

    def close(self) -> None:
        """The next case runs in fresh processes."""
        self.subject.close()
        if self.base:
            self.base.close()

    def judge(
        self, case: str, limit_seconds: float, before: tuple[str, ...] = (), *, hasty: bool = False
    ) -> Outcome:
        brief = Brief(self.settled, weighs_leaks=self._job.base is not None, hasty=hasty)

        def check(side: TargetProcess, case: str) -> Outcome:
            for earlier in before:
                side.check(earlier, brief, limit_seconds)
            return side.check(case, brief, limit_seconds)

        return self._beside_base(check(self.subject, case), check)

    def _beside_base(self, outcome: Outcome, check: Callable[[TargetProcess, str], Outcome]) -> Outcome:
        if not (outcome.findings or outcome.refusals) or self._job.base is None:
            return outcome
        try:
            self.base = self.base or TargetProcess(self._job.base, self._job.declared)
            if missing := self.base.opened.missing_features:
                raise Unsupported(f"needs the feature {', '.join(sorted(missing))}")
            theirs = check(self.base, outcome.case)
            footprint = self.base.footprint()
            self._base_footprint.update(footprint)
            if theirs.findings and (doubt := footprint.doubt(self._job.base.subject)):
                raise CannotRun(doubt)
            if not self._base_footprint.files:  # Both sides may be running the same code.
                raise CannotRun(f"the gate imported no file of {self._job.base.subject.name}")
        except (CannotRun, Unsupported, Unavailable) as error:
            self.base_note = str(error)
            return outcome
        inherited = [new for new in outcome.findings if any(map(new.is_inherited_from, theirs.findings))]
        findings = [finding for finding in outcome.findings if finding not in inherited]
        for refusal in filter(partial(_answers, theirs), outcome.refusals):
            expected = f"{refusal.expected}, as on {self._job.base.subject.name}"
            findings.append(replace(refusal, expected=expected, detail=()))
        discarded = outcome.discarded and not findings
        return replace(outcome, findings=tuple(findings), inherited=tuple(inherited), discarded=discarded)


def _answers(base: Outcome, refusal: Finding) -> bool:
    """Whether the base answers what the subject refuses, or gives numbers where it gives NaN."""
    if base.discarded or any(finding.way.gives_no_answer for finding in base.findings):
        return False
    if refusal.way is Way.EXCEPTION:
        return bool(base.outputs)
    their_nan_share = max((each.leak for each in base.refusals if each.output == refusal.output), default=0)
    return refusal.output in base.outputs and refusal.leak > their_nan_share


class DiffJudge:
    """In its findings, `expected` is the base's value."""

    def __init__(self, job: Job) -> None:
        assert job.base is not None
        self.subject = TargetProcess(job.side, job.declared)
        try:
            self.base = TargetProcess(job.base, job.declared)
        except BaseException:
            self.subject.close()
            raise
        self.base_note: str | None = None
        self.settled: frozenset[str] = frozenset()
        features = self.subject.opened.features & self.base.opened.features
        self._peer = Peer(features, is_same_project=job.side.subject.kind == job.base.subject.kind)

    def base_footprint(self) -> Footprint:
        return self.base.footprint()

    def close(self) -> None:
        self.subject.close()
        self.base.close()

    def judge(
        self, case: str, limit_seconds: float, before: tuple[str, ...] = (), *, hasty: bool = False
    ) -> Outcome:
        def snapshot(side: TargetProcess, case: str) -> Outcome:
            for earlier in before:
                side.snapshot(earlier, self._peer, limit_seconds)
            return side.snapshot(case, self._peer, limit_seconds)

        # Each side may change the case, and both must have run the same one.
        first = snapshot(self.base, case)
        second = snapshot(self.subject, first.case)
        if second.case != first.case:
            first = snapshot(self.base, second.case)
        return replace(self._compare(second.case, first, second), rewritten=second.case != case)

    def _compare(self, case: str, first: Outcome, second: Outcome) -> Outcome:
        if first.discarded and second.discarded:
            return first
        if difference := _first_difference(_fields(first), _fields(second)):
            return Outcome(case, (difference,))
        if stop := next((finding for finding in second.findings if finding.way.gives_no_answer), None):
            why = f"both subjects gave no answer ({stop.actual})"
            return Outcome(case, discarded=True, checked_nothing=why)
        checked_nothing = second.checked_nothing or (None if second.fields else "it gave nothing to compare")
        return Outcome(case, checked_nothing=checked_nothing, marks=second.marks, sizes=second.sizes)


def _fields(outcome: Outcome) -> list[tuple[str, str]]:
    """An exception's message is left out, since it may hold a path or an address."""
    ending = "it is discarded" if outcome.discarded else "it ends"
    if outcome.findings:
        finding = outcome.findings[0]
        endings = {Way.HANG: "it hangs", Way.EXCEPTION: finding.exception}
        ending = endings.get(finding.way, re.sub(r" at 0x[0-9a-f]+", "", finding.actual))
    return [*outcome.fields, ("how the case ends", ending)]


def _first_difference(ones: list[tuple[str, str]], others: list[tuple[str, str]]) -> Finding | None:
    for one, other in zip_longest(ones, others, fillvalue=("", "")):
        if one[0] != other[0]:
            return Finding(
                Way.VALUE, ones[-1][0], f"{ones[-1][1]} ({one[0]})", f"{others[-1][1]} ({other[0]})"
            )
        if one != other:
            return Finding(Way.VALUE, one[0], one[1], other[1])
    return None


Judge = LawJudge | DiffJudge
