"""`mutate`: plants one mistake at a time in the lines that a gate runs, and sees whether a law catches it."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from importlib.util import decode_source
from pathlib import Path

from ....properties.kit.finding import Way
from ... import table
from ..engine.jobs import run_job
from ..engine.records import Job, Result, Settings
from ..engine.search import OnFinding, hang_seconds
from ..engine.workers import Workers
from ..errors import CannotRun
from ..job_runner import JobRunner
from ..mutants import Mutant
from ..reports.console import ProgressBar
from ..subjects import Subject
from .planning import Examined, Selection, examine, plan_jobs

# Most mistakes show in a law's first cases. So every law has a short look before any has a long one.
_FIRST_LOOK_EXAMPLES = 8


class Fate(StrEnum):
    CAUGHT = "caught"
    MISSED = "missed"
    RAISES = "made the plain call fail, or a law end in an error"
    UNDECIDED = "undecided"


@dataclass
class Planted:
    mutant: Mutant
    jobs: list[Job]
    """The jobs that run the mistake's statement, and whose law held without the mistake."""
    fate: Fate = Fate.UNDECIDED
    caught_by: Result | None = None
    note: str = ""
    """How the plain call failed."""

    def task(self, settings: Settings) -> Job:
        """One job, which stands for all of its own."""
        return replace(self.jobs[0], side=self.jobs[0].side._replace(mutant=self.mutant), settings=settings)


@dataclass
class Mutation:
    settings: Settings
    examined: Examined
    unchanged: list[Result]
    """The result of each law when no mistake is planted."""
    min_caught_percent: float
    planted: list[Planted] = field(default_factory=list)
    not_reached: list[Mutant] = field(default_factory=list)
    """In functions that the gate calls, on lines that it never runs."""
    was_stopped: bool = False

    def with_fate(self, *fates: Fate) -> list[Planted]:
        return [each for each in self.planted if each.fate in fates]

    @property
    def counted(self) -> list[Planted]:
        return self.with_fate(Fate.CAUGHT, Fate.MISSED, Fate.UNDECIDED)

    @property
    def caught_percent(self) -> float:
        return 100 * len(self.with_fate(Fate.CAUGHT)) / max(1, len(self.counted))

    @property
    def why_nothing_was_planted(self) -> str | None:
        if all(result.obstacle == "time" for result in self.unchanged):
            return "--budget was used up before any law had a verdict"
        if not any(result.status == "held" for result in self.unchanged):
            return "no law holds without a mistake, so none can catch one. `bystander check` shows why"
        if not self.planted and not self.examined.footprint.files:
            return (
                "the gate's own lines use no mask, lengths, boundaries, state or collective by name. "
                "To plant mistakes in an installed package, name its release as the subject: PROJECT==VERSION"
            )
        if not self.planted:
            return (
                "the lines that the gate runs use no mask, lengths, boundaries, state or collective by name"
            )
        if not self.counted:
            return "every mistake made the plain call fail"
        return None if self.with_fate(Fate.CAUGHT, Fate.MISSED) else "no mistake was tried to the end"

    @property
    def exit_code(self) -> int:
        if self.was_stopped or self.why_nothing_was_planted:
            return 2
        return int(self.caught_percent < self.min_caught_percent)


def _plan(mutation: Mutation) -> None:
    """Find the mistakes to plant. They go into the gate itself only if it loads no file of a subject."""
    examined, ran = mutation.examined, [result for result in mutation.unchanged if result.ran]
    lines = set[tuple[str, int]]().union(*(result.footprint.lines_run for result in ran))
    files = {file for file, _ in lines}
    if examined.footprint.files:
        files -= examined.contents.gate_files
    held = sorted((result for result in ran if result.status == "held"), key=lambda result: result.seconds)
    for file in sorted(files):
        for mutant in table.mutants_of(file, decode_source(Path(file).read_bytes())):
            own = {(file, line) for line in mutant.statement_lines}
            if jobs := [result.job for result in held if own & result.footprint.lines_run]:
                mutation.planted.append(Planted(mutant, jobs))
            elif not own & lines and any((file, line) in lines for line in mutant.function_lines):
                mutation.not_reached.append(mutant)


class _Trials:
    def __init__(self, planted: Sequence[Planted], deadline: float) -> None:
        self._planted = {each.mutant: each for each in planted}
        self._deadline = deadline
        self._catches = Counter[str]()

    def _seconds_for_a_hang(self, job: Job) -> float:
        """At most half of the time that is left, since a hang is run again to confirm it."""
        return min(hang_seconds(job), max(1.0, (self._deadline - time.monotonic()) / 2))

    def _run(self, job: Job, mutant: Mutant, settings: Settings) -> Result:
        """Beside the unchanged code, so that only what the mistake does is a finding."""
        plain = job.side._replace(notes_lines=False)
        side, seconds = plain._replace(mutant=mutant), self._deadline - time.monotonic()
        settings = replace(settings, hang_seconds=self._seconds_for_a_hang(job))
        return run_job(replace(job, side=side, base=plain, settings=settings, budget_seconds=seconds))

    def __call__(self, task: Job, on_finding: OnFinding) -> Result:
        """As a worker, it tries the laws of one mistake until one catches it."""
        assert task.side.mutant is not None
        planted, is_complete = self._planted[task.side.mutant], task.settings.large
        failing_targets: set[str] = set()
        for job in sorted(planted.jobs, key=lambda job: -self._catches[job.declared.law]):
            if time.monotonic() > self._deadline:
                return Result(task, "held")
            if job.declared.target in failing_targets:
                continue
            result = self._run(job, planted.mutant, task.settings)
            is_impatient = result.job.settings.hang_seconds != hang_seconds(job)
            if is_impatient and result.failure and result.failure.way is Way.HANG:
                return Result(task, "held")  # It may only be slow.
            if any(each.fails and not each.finding.refusal for each in result.counterexamples):
                planted.fate, planted.caught_by = Fate.CAUGHT, result
                self._catches[result.law] += 1
                return result
            if result.cut_short or time.monotonic() > self._deadline:
                is_complete = False
            elif result.fails or (is_complete and not result.ran):
                failing_targets.add(job.declared.target)
                planted.note = result.failure.actual if result.failure else result.note or ""
        if failing_targets:
            planted.fate = Fate.RAISES
        elif is_complete:
            planted.fate = Fate.MISSED
        return Result(task, "held")


def mutate(
    subject: Subject,
    selection: Selection,
    settings: Settings,
    run: JobRunner,
    *,
    min_caught_percent: float = 0.0,
    budget_seconds: float = math.inf,
) -> Mutation:
    deadline, examined = time.monotonic() + budget_seconds, examine(subject)
    selection.validate(examined.contents.laws)
    settings = replace(settings, shrink=False)
    jobs = plan_jobs(examined, selection, settings)
    unchanged = run([replace(job, side=job.side._replace(notes_lines=True)) for job in jobs])
    if problems := selection.not_run(unchanged):
        raise CannotRun(problems[0])
    examined.learn(unchanged)
    mutation = Mutation(settings, examined, unchanged, min_caught_percent)
    _plan(mutation)
    trials = Workers([_Trials(mutation.planted, deadline)] * run.worker_count)
    first_look = replace(settings, examples=_FIRST_LOOK_EXAMPLES, large=False)
    with ProgressBar("mistakes", len(mutation.planted)) as progress:

        def count(result: Result) -> None:
            total, caught = len(mutation.planted), len(mutation.with_fate(Fate.CAUGHT))
            progress.show(total - len(mutation.with_fate(Fate.UNDECIDED)), total, f"{caught} caught")

        for look in dict.fromkeys((first_look, settings)):
            tasks = [each.task(look) for each in mutation.with_fate(Fate.UNDECIDED)]
            trials.run(tasks, lambda result: None, count)
    mutation.was_stopped = trials.interrupted
    return mutation
