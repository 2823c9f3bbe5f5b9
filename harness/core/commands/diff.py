"""`diff`: the same cases on two subjects, with the results compared as bytes."""

from dataclasses import dataclass

from ..engine.records import Job, Result, Settings, Side
from ..engine.workers import RunJobs
from ..errors import CannotRun
from ..subjects import Subject
from .check import rows
from .planning import Examined, Selection, examine


@dataclass
class Diff:
    """A broken result is a difference, and its failure's `expected` is the first subject's value."""

    settings: Settings
    first: Examined
    second: Examined
    results: list[Result]
    not_run: list[str]
    warnings: list[str]

    @property
    def exit_code(self) -> int:
        if self.not_run or any(result.status == "error" for result in self.results):
            return 2
        return int(any(result.status == "broken" for result in self.results))


def diff(first: Subject, second: Subject, selection: Selection, settings: Settings, run: RunJobs) -> Diff:
    one, other = examine(first), examine(second)
    selection.validate([*one.contents.snapshots, *other.contents.snapshots])
    jobs = [
        Job(Side(second, backend), declared, settings, base=base)
        for declared in filter(selection.includes, other.contents.snapshots)
        for backend in selection.backends_of(declared)
        if (base := one.side_for(declared, backend))
    ]
    if not jobs:
        raise CannotRun(f"{first.name} and {second.name} have no target in common to compare")
    results = run(jobs)
    other.learn(results)
    for result in results:
        assert result.job.base is not None
        one.footprint.update(result.base_footprint)
        if result.backend in other.backends:
            one.backends[result.job.base.backend] = other.backends[result.backend]
    not_run = selection.not_run(results)
    if all(result.status == "unsupported" for result in results):
        not_run.append("nothing was compared")
    else:
        not_run += [*one.not_imported(compared=True), *other.not_imported(compared=True)]
    warnings = [
        f"{declared.label} was not compared: only {each.subject.name} has it"
        for each, opposite in ((one, other), (other, one))
        for declared in filter(selection.includes, each.contents.snapshots)
        if declared.key not in {snapshot.key for snapshot in opposite.contents.snapshots}
    ]
    doubts = [*one.doubts(), *other.doubts()]
    if any(result.status == "broken" for result in results):
        warnings += doubts
    else:
        not_run += doubts
    return Diff(settings, one, other, rows(results), not_run, warnings)
