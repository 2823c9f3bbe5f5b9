"""The verdict on one case: of a law, beside a base if there is one, or of two subjects' snapshots."""

import re
from dataclasses import replace
from itertools import zip_longest

from ..errors import CannotRun, Unavailable, Unsupported
from .bench import Bench
from .records import Failure, Job, Outcome


class LawJudge:
    def __init__(self, job: Job) -> None:
        self.bench = Bench(job.side, job.declared)
        self.left_out: dict[str, str] = {}
        self.base_note: str | None = None
        self._job = job
        self._base: Bench | None = None
        self._base_was_imported = False
        """If not, both sides may be running the same code, and every fault would seem inherited."""

    def close(self) -> None:
        """The next case runs in fresh processes."""
        self.bench.close()
        if self._base:
            self._base.close()

    def first_look(self, case: str, limit_seconds: float) -> Outcome:
        """Like `judge`, but a failure that belongs to another law is left to it, here and from now on."""
        outcome = self._check(self._without_left_out(case), limit_seconds)
        for steps, owner in self.bench.opened.deferrals.items():
            parts = outcome.failure and self.bench.call("split", outcome.case, steps)
            if parts and self.bench.run("check", parts[0], owner, limit_seconds).failure:
                without = self._check(parts[1], limit_seconds)
                self.left_out[steps] = owner
                outcome = without
        return self._beside_base(outcome, (), limit_seconds)

    def judge(self, case: str, limit_seconds: float, before: tuple[str, ...] = ()) -> Outcome:
        for earlier in before:
            self._check(earlier, limit_seconds)
        return self._beside_base(self._check(case, limit_seconds), before, limit_seconds)

    def _check(self, case: str, limit_seconds: float) -> Outcome:
        return self.bench.run("check", case, self._job.declared.law, limit_seconds)

    def _without_left_out(self, case: str) -> str:
        for steps in self.left_out:
            if parts := self.bench.call("split", case, steps):
                case = parts[1]
        return case

    def _beside_base(self, outcome: Outcome, before: tuple[str, ...], limit_seconds: float) -> Outcome:
        if outcome.failure is None or self._job.base is None:
            return outcome
        try:
            self._base = self._base or Bench(self._job.base, self._job.declared)
            if missing := self._base.opened.missing_features:
                raise Unsupported(f"needs the feature {', '.join(sorted(missing))}")
            law = self._job.declared.law
            *_, theirs = (
                self._base.run("check", case, law, limit_seconds) for case in (*before, outcome.case)
            )
            self._base_was_imported = self._base_was_imported or bool(self._base.footprint().files)
            if not self._base_was_imported:
                raise CannotRun(f"the gate imported no file of {self._job.base.subject.name}")
        except (CannotRun, Unsupported, Unavailable) as error:
            self.base_note = str(error)
            return outcome
        return replace(outcome, inherited=_fails_as_early(theirs, outcome))


def _fails_as_early(base: Outcome, subject: Outcome) -> bool:
    """Whether the base has broken the law by the time that the subject does."""
    failure = subject.failure
    if base.failure is None or failure is None:
        return False
    if base.failure.step != failure.step:
        return base.failure.step < failure.step
    if failure.step:
        return True
    # A law without numbered steps has its asserts: the base must not have got further through them.
    if base.failure.what != failure.what and failure.what in base.asserts_held:
        return False
    if base.asserts_held.total() != subject.asserts_held.total():
        return base.asserts_held.total() < subject.asserts_held.total()
    return base.failure.kind != "violation" or failure.kind == "violation"


class DiffJudge:
    """In its failures, `expected` is the base's value."""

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
        self._features = self.bench.opened.features & self.base.opened.features
        if job.side.subject.kind != job.base.subject.kind:
            self._features -= self.bench.opened.project_features

    def close(self) -> None:
        self.bench.close()
        self.base.close()

    def first_look(self, case: str, limit_seconds: float) -> Outcome:
        adapted = self.bench.call("adapt", self.base.call("adapt", case))
        return replace(self.judge(adapted, limit_seconds), rewritten=adapted != case)

    def judge(self, case: str, limit_seconds: float, before: tuple[str, ...] = ()) -> Outcome:
        def last_snapshot(bench: Bench) -> Outcome:
            return [bench.run("snapshot", each, self._features, limit_seconds) for each in (*before, case)][
                -1
            ]

        first, second = last_snapshot(self.base), last_snapshot(self.bench)
        if first.discarded and second.discarded:
            return first
        if difference := _first_difference(_fields(first), _fields(second)):
            return Outcome(case, difference)
        if second.failure and second.failure.kind != "violation":
            return Outcome(
                case, discarded=True, hollow=f"both subjects gave no answer ({second.failure.actual})"
            )
        hollow = second.hollow or (None if second.fields else "it gave nothing to compare")
        return Outcome(case, hollow=hollow, marks=second.marks)


def _fields(outcome: Outcome) -> list[tuple[str, str]]:
    """An exception's message is left out, since it may hold a path or an address."""
    ending = "it is discarded" if outcome.discarded else "it ends"
    if failure := outcome.failure:
        endings = {"hang": "it hangs", "exception": failure.actual.partition(":")[0]}
        ending = endings.get(failure.kind, re.sub(r" at 0x[0-9a-f]+", "", failure.actual))
    return [*outcome.fields, ("how the case ends", ending)]


def _first_difference(ones: list[tuple[str, str]], others: list[tuple[str, str]]) -> Failure | None:
    for one, other in zip_longest(ones, others, fillvalue=("", "")):
        if one[0] != other[0]:
            return Failure(
                "violation", ones[-1][0], f"{ones[-1][1]} ({one[0]})", f"{others[-1][1]} ({other[0]})"
            )
        if one != other:
            return Failure("violation", one[0], one[1], other[1])
    return None


Judge = LawJudge | DiffJudge
