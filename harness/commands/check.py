"""`check`: every selected law on every backend of each subject."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from ...properties import LAWS, Law
from ...properties.planner.cases import Growth, Lesson, Mix, Setup
from ...reference import Row
from ..cases import DEFAULT_CASES, SavedCase, encode, save_case
from ..engine.records import Answer, Job, Result, Settings
from ..errors import CannotRun
from ..known import Known, apply_known
from ..sources.source import Source

Runner = Callable[[Sequence[Job]], list[Answer]]

# Our `art` pricing reproduces a rule that is not monotone. This case, one token past the trusted size,
# keeps the entry from going stale on a seed whose search misses it.
_ART_RULE = Known("planner.estimate-monotone", 'built in: pricing="art" keeps ART\'s rule', "art")
_ONE_TOKEN = Row((1,), hidden_states=True)
_PAST_TRUST = Mix(
    Setup(),
    (Lesson((_ONE_TOKEN,), 10_000),),
    (Row((1,) * 8, hidden_states=True),),
    growth=(Growth("lengthen"),),
)


@dataclass
class Subject:
    """What a run learned about one source."""

    source: Source
    backends: dict[str, str | None] = field(default_factory=dict)
    """For each backend, None if it ran, or why it did not."""
    files: dict[str, str] = field(default_factory=dict)


@dataclass
class Report:
    settings: Settings
    subjects: list[Subject]
    results: list[Result]
    stale: list[str]

    @property
    def exit_code(self) -> int:
        statuses = {result.status for result in self.results}
        if "error" in statuses or not statuses & {"held", "broken"}:
            return 2
        return int(bool(self.stale) or any(r.status == "broken" and not r.known for r in self.results))


def select_laws(globs: Sequence[str]) -> list[Law]:
    for glob in globs:
        if not any(fnmatchcase(law, glob) for law in LAWS):
            near = difflib.get_close_matches(glob, LAWS, 1)
            advice = f"Did you mean {near[0]}?" if near else "`bystander laws` lists them."
            raise CannotRun(f"no law matches {glob!r}. {advice}")
    return [law for law in LAWS.values() if any(fnmatchcase(law.id, glob) for glob in globs or ["*"])]


def built_in_known(source: Source) -> list[Known]:
    if source.kind != "bystander":
        return []
    return [replace(_ART_RULE, subject=source.name)]


def plan_jobs(
    source: Source, laws: Sequence[Law], settings: Settings, corpus: Sequence[SavedCase] = ()
) -> list[Job]:
    jobs = []
    for backend in filter(settings.allows, source.traits.backends):
        for law in filter(backend.runs, laws):
            first = [saved.case for saved in corpus if saved.law is law]
            if settings.search and any(
                (k.law, k.backend) == (law.id, backend.name) for k in built_in_known(source)
            ):
                first.append(encode(_PAST_TRUST))
            jobs.append(Job(source, backend, law.id, settings, tuple(first)))
    return jobs


def _results_of(law: Law, subject: Subject, answers: Sequence[Answer]) -> list[Result]:
    """A row for each backend that ran the law. If none could, one row says so."""
    results = [answer.result for answer in answers if answer.result.law == law.id and not answer.unavailable]
    if ran := [result for result in results if result.status != "unsupported"]:
        return ran
    kind = subject.source.traits
    note = f"the subject has no {law.part}"
    if any(law.part in backend.parts for backend in kind.backends):
        lacking = [f"{name}: {reason}" for name, reason in subject.backends.items() if reason]
        note = (
            "; ".join([*(result.note or "" for result in results[:1]), *lacking])
            or "no chosen backend runs it"
        )
    return [Result(subject.source.name, law.id, "", "unsupported", note=note)]


def describe(source: Source, answers: Sequence[Answer]) -> Subject:
    subject = Subject(source)
    for answer in answers:
        subject.files.update(answer.files)
        # Machines may differ, and one that could run a backend outranks one that could not.
        if subject.backends.get(answer.result.backend, "") is not None:
            subject.backends[answer.result.backend] = answer.result.note if answer.unavailable else None
    return subject


def check(
    sources: Sequence[Source],
    laws: Sequence[Law],
    settings: Settings,
    run: Runner,
    *,
    corpus: Sequence[SavedCase] = (),
    known: Sequence[Known] = (),
    cases: Path | None = DEFAULT_CASES,
) -> Report:
    """Shrunk cases are saved under `cases`, unless it is None."""
    jobs = [job for source in sources for job in plan_jobs(source, laws, settings, corpus)]
    answers, report = run(jobs), Report(settings, [], [], [])
    for source in sources:
        own = [answer for answer in answers if answer.result.subject == source.name]
        report.subjects.append(subject := describe(source, own))
        report.results += [result for law in laws for result in _results_of(law, subject, own)]
    stale = apply_known(
        [*known, *(entry for source in sources for entry in built_in_known(source))], report.results
    )
    report.stale = stale if settings.search else []
    for result in report.results:
        if result.status == "broken" and cases is not None:
            save_case(result, cases)
    return report
