"""`check`: every selected law on every backend of each subject."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..cases import DEFAULT_CASES, SavedCase, write_case
from ..engine.records import Job, Result, Settings
from ..engine.workers import RunJobs
from ..errors import CannotRun
from ..known import Known
from ..subjects import Subject
from .known_entries import mark_known, review, stale_entries, unmute_if_worse
from .planning import Examined, Selection, examine, plan_jobs, unloaded


@dataclass
class Report:
    settings: Settings
    subjects: list[Examined]
    results: list[Result]
    base: Subject | None = None
    stale: list[str] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)
    """What was asked for and did not run."""
    warnings: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        if self.not_run or any(result.status == "error" for result in self.results):
            return 2
        return int(bool(self.stale) or any(result.fails for result in self.results))

    def results_of(self, examined: Examined) -> list[Result]:
        return [result for result in self.results if result.subject == examined.subject.name]


def rows(results: Sequence[Result]) -> list[Result]:
    """A row for each backend that could take a law. If none could, one row says so."""
    by_law: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        by_law.setdefault((result.subject, result.label), []).append(result)
    shown = []
    for own in by_law.values():
        if any(result.status != "unsupported" for result in own):
            shown += [result for result in own if result.obstacle not in ("machine", "feature")]
        else:
            notes = (f"{r.backend}: {r.note}" if r.obstacle == "machine" else r.note or "" for r in own)
            job = replace(own[0].job, side=own[0].job.side._replace(backend=""))
            shown.append(replace(own[0], job=job, note="; ".join(dict.fromkeys(notes))))
    return shown


def save_cases(results: Sequence[Result], folder: Path | None) -> None:
    if folder is None:
        return
    for result in results:
        for each in result.counterexamples:
            try:
                each.path = str(write_case(each.case, folder))
            except CannotRun as error:
                result.note = f"the case was not saved: {error}"  # The finding itself must not be lost.


def examine_base(base: Subject, warnings: list[str]) -> Examined:
    try:
        return examine(base)
    except CannotRun as error:
        warnings.append(f"every finding counts as new, since the base cannot be checked: {error}")
        return unloaded(base)


def unmute_worsened(results: Sequence[Result], run: RunJobs) -> list[str]:
    """Search the base, for each law that a known entry excuses and whose finding is not inherited.

    Returns the searches that an error or a lack of time left unfinished.
    """
    beside_a_base = (result for result in results if result.job.base and not result.base_note)
    worsened = [r for r in beside_a_base if any(c.known and not c.inherited for c in r.counterexamples)]
    jobs = [
        replace(r.job, side=r.job.base, base=None, settings=replace(r.job.settings, shrink=False))
        for r in worsened
    ]
    on_base = run(jobs)
    for result, old in zip(worsened, on_base, strict=True):
        unmute_if_worse(result, old)
    unfinished = [
        old for old in on_base if old.obstacle == "time" or (old.status == "error" and not old.obstacle)
    ]
    return [f"{old.label} was not searched on the base: {old.note}" for old in unfinished]


def _lost_since_base(results: Sequence[Result], run: RunJobs) -> list[str]:
    """Laws that the base can run and the subject cannot."""
    lost = [r for r in results if r.status == "unsupported" and r.obstacle != "machine" and r.job.base]
    jobs = [Job(r.job.base, r.job.declared, r.job.settings.as_a_probe()) for r in lost if r.job.base]
    pairs = zip(lost, run(jobs), strict=True)
    return [
        f"{r.label} runs on the base, and no longer on {r.subject}: {r.note}" for r, old in pairs if old.ran
    ]


def _resting_on_ignored_data(results: Sequence[Result]) -> list[str]:
    inherited = (result for result in results if any(each.inherited for each in result.counterexamples))
    files = sorted({file for result in inherited for file in result.base_footprint.ignored_data})
    if not files:
        return []
    named = files[0] if len(files) == 1 else f"{files[0]} and {len(files) - 1} more"
    return [
        f"a finding is inherited from a base that read git-ignored data of today's checkout: {named}. "
        "If your code made that data, as it does a cache, delete it and run again"
    ]


def _no_longer_declared(base: Examined, examined: Examined, selection: Selection) -> list[str]:
    keys = {law.key for law in examined.contents.laws}
    lost = [law.label for law in base.contents.laws if selection.includes(law) and law.key not in keys]
    return [f"{label} is declared for the base, and no longer for {examined.subject.name}" for label in lost]


def check(
    subjects: Sequence[Subject],
    selection: Selection,
    settings: Settings,
    run: RunJobs,
    *,
    base: Subject | None = None,
    corpus: Sequence[SavedCase] = (),
    known: Sequence[Known] = (),
    cases: Path | None = DEFAULT_CASES,
    show: Callable[[Result], None] = lambda result: None,
) -> Report:
    """Each finding is shown as it comes, and its case is saved under `cases` unless that is None."""
    report = Report(settings, [examine(subject) for subject in subjects], [], base)
    selection.validate([law for each in report.subjects for law in each.contents.laws])
    report.warnings = review(known, corpus, report.subjects)
    old = examine_base(base, report.warnings) if base else None
    entries = {each.subject.name: [*known, *each.contents.known] for each in report.subjects}

    def keep(so_far: Result) -> None:
        mark_known(entries[so_far.subject], [so_far])
        save_cases([so_far], cases)
        show(so_far)

    jobs = [job for each in report.subjects for job in plan_jobs(each, selection, settings, corpus, old)]
    results = run(jobs, keep)
    report.not_run = selection.not_run(results)
    for each in report.subjects:
        own = [result for result in results if result.subject == each.subject.name]
        each.learn(own)
        mark_known(entries[each.subject.name], own)
        report.warnings += each.doubts()
        if old:
            report.warnings += _no_longer_declared(old, each, selection)
        if all(result.status == "unsupported" for result in own):
            report.not_run.append(f"no law ran on {each.subject.name}")
        elif any(result.ran for result in own):
            report.not_run += each.not_imported()
    report.not_run += unmute_worsened(results, run)
    report.warnings += dict.fromkeys(_lost_since_base(results, run))
    report.warnings += _resting_on_ignored_data(results)
    report.stale = stale_entries(known, results, report.subjects)
    report.results = rows(results)
    save_cases(report.results, cases)
    return report
