"""The verdict on one case: of a law, beside a base if there is one, or of two subjects' snapshots."""

import re
from dataclasses import replace
from functools import partial
from itertools import zip_longest

from ....properties.kit.finding import Finding, Way
from ....properties.trace import Brief
from ..errors import CannotRun, Unavailable, Unsupported
from .bench import Bench
from .records import Job, Outcome


class LawJudge:
    def __init__(self, job: Job) -> None:
        self.bench = Bench(job.side, job.declared)
        self.left_out: dict[str, str] = {}
        self.base_note: str | None = None
        self.settled: frozenset[str] = frozenset()
        """Outputs that need not be compared any more."""
        self._job = job
        self._base: Bench | None = None
        self._base_was_imported = False
        """If not, both sides may be running the same code, and every fault would seem inherited."""

    def close(self) -> None:
        """The next case runs in fresh processes."""
        self.bench.close()
        if self._base:
            self._base.close()

    def first_look(self, case: str, limit_seconds: float, *, shrinking: bool = False) -> Outcome:
        """Like `judge`, but a failure that belongs to another law is left to it, here and from now on."""
        law, brief = self._job.declared.law, self._brief(shrinking)
        outcome = self.bench.check(self._without_left_out(case), law, brief, limit_seconds)
        for steps, owner in self.bench.opened.deferrals.items():
            parts = outcome.findings and self.bench.call("split", outcome.case, steps)
            if parts and self.bench.check(parts[0], owner, brief, limit_seconds).findings:
                self.left_out[steps] = owner
                outcome = self.bench.check(parts[1], law, brief, limit_seconds)
        return self._beside_base(outcome, (), brief, limit_seconds)

    def judge(self, case: str, limit_seconds: float, before: tuple[str, ...] = ()) -> Outcome:
        outcome = self._check_last(self.bench, (*before, case), self._brief(), limit_seconds)
        return self._beside_base(outcome, before, self._brief(), limit_seconds)

    def _brief(self, shrinking: bool = False) -> Brief:
        return Brief(self.settled, weighs_leaks=self._job.base is not None, shrinking=shrinking)

    def _check_last(
        self, bench: Bench, cases: tuple[str, ...], brief: Brief, limit_seconds: float
    ) -> Outcome:
        return [bench.check(case, self._job.declared.law, brief, limit_seconds) for case in cases][-1]

    def _without_left_out(self, case: str) -> str:
        for steps in self.left_out:
            if parts := self.bench.call("split", case, steps):
                case = parts[1]
        return case

    def _beside_base(
        self, outcome: Outcome, before: tuple[str, ...], brief: Brief, limit_seconds: float
    ) -> Outcome:
        if not (outcome.findings or outcome.refusals) or self._job.base is None:
            return outcome
        try:
            self._base = self._base or Bench(self._job.base, self._job.declared)
            if missing := self._base.opened.missing_features:
                raise Unsupported(f"needs the feature {', '.join(sorted(missing))}")
            theirs = self._check_last(self._base, (*before, outcome.case), brief, limit_seconds)
            self._base_was_imported = self._base_was_imported or bool(self._base.footprint().files)
            if not self._base_was_imported:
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
        self.bench = Bench(job.side, job.declared)
        try:
            self.base = Bench(job.base, job.declared)
        except BaseException:
            self.bench.close()
            raise
        self.left_out: dict[str, str] = {}
        self.base_note: str | None = None
        self.settled: frozenset[str] = frozenset()
        self._features = self.bench.opened.features & self.base.opened.features
        if job.side.subject.kind != job.base.subject.kind:
            self._features -= self.bench.opened.project_features

    def close(self) -> None:
        self.bench.close()
        self.base.close()

    def first_look(self, case: str, limit_seconds: float, *, shrinking: bool = False) -> Outcome:
        adapted = self.bench.call("adapt", self.base.call("adapt", case))
        return replace(self.judge(adapted, limit_seconds), rewritten=adapted != case)

    def judge(self, case: str, limit_seconds: float, before: tuple[str, ...] = ()) -> Outcome:
        def last_snapshot(bench: Bench) -> Outcome:
            take = partial(bench.run, "snapshot", limit_seconds=limit_seconds)
            return [take(each, self._features) for each in (*before, case)][-1]

        first, second = last_snapshot(self.base), last_snapshot(self.bench)
        if first.discarded and second.discarded:
            return first
        if difference := _first_difference(_fields(first), _fields(second)):
            return Outcome(case, (difference,))
        if stop := next((finding for finding in second.findings if finding.way.gives_no_answer), None):
            return Outcome(case, discarded=True, hollow=f"both subjects gave no answer ({stop.actual})")
        hollow = second.hollow or (None if second.fields else "it gave nothing to compare")
        return Outcome(case, hollow=hollow, marks=second.marks, sizes=second.sizes)


def _fields(outcome: Outcome) -> list[tuple[str, str]]:
    """An exception's message is left out, since it may hold a path or an address."""
    ending = "it is discarded" if outcome.discarded else "it ends"
    for finding in outcome.findings[:1]:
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
