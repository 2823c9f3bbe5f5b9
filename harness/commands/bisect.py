"""`bisect`: the first of a row of sources at which a law's verdict changes, for better or for worse."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...properties import Law
from ..cases import SavedCase, save_case
from ..engine.jobs import run_job
from ..engine.records import Result, Settings
from ..errors import CannotRun
from ..sources import git
from ..sources.source import resolve
from ..sources.trees import split_revision
from .check import check


@dataclass
class Bisection:
    before: str
    after: str
    """The first source with the other verdict, unless that is one of `untested`."""
    fixed: bool
    broken: Result
    untested: list[str] = field(default_factory=list)


def expand(names: Sequence[str]) -> list[str]:
    if len(names) > 1:
        return list(names)
    split = split_revision(names[0])
    if split is None or ".." not in split[1] or "..." in split[1]:
        raise CannotRun(
            f"give FOLDER@GOOD..BAD for an existing folder, or two or more subjects, not {names[0]!r}"
        )
    folder, (first, _, last) = split[0], split[1].partition("..")
    typed = names[0].removesuffix(split[1])
    return [f"{typed}{commit}" for commit in git.commits_between(folder, first or "HEAD", last or "HEAD")]


class _Prober:
    def __init__(self, law: Law, settings: Settings, on_probe: Callable[[str, str], None]) -> None:
        self._law = law
        self._settings = settings
        self._on_probe = on_probe
        self._cases: list[SavedCase] = []

    def __call__(self, name: str) -> Result | None:
        """The broken result, or None if the law holds. Cases from earlier probes run first."""
        with ExitStack() as cleanup:
            settings = replace(self._settings, shrink=not self._cases)
            report = check(
                [resolve(name, cleanup)],
                [self._law],
                settings,
                lambda jobs: [*map(run_job, jobs)],
                corpus=self._cases,
                cases=None,
            )
        broken = next((r for r in report.results if r.status == "broken" and not r.known), None)
        if broken is None and report.exit_code == 2:
            raise CannotRun(
                f"{self._law.id} cannot run on {name}: {next(r.note for r in report.results if r.note)}"
            )
        if broken:
            self._cases.append(SavedCase(self._law, broken.counterexample, name))
        self._on_probe(name, "broken" if broken else "held")
        return broken


def bisect(
    law: Law, names: Sequence[str], settings: Settings, cases: Path, on_probe: Callable[[str, str], None]
) -> Bisection:
    probe, names = _Prober(law, settings, on_probe), expand(names)
    at_start, at_end = probe(names[0]), probe(names[-1])
    if at_end and not at_start:
        at_start = probe(names[0])  # Its search may have missed what the other end broke on.
    if (broken := at_start or at_end) is None or (at_start and at_end):
        verdict = "is broken" if broken else "holds"
        raise CannotRun(
            f"{law.id} {verdict} on both {names[0]} and {names[-1]}, so there is no change to find"
        )
    low, high, untested = 0, len(names) - 1, set[int]()
    while between := [index for index in range(low + 1, high) if index not in untested]:
        middle = between[len(between) // 2]
        try:
            result = probe(names[middle])
        except CannotRun as error:
            on_probe(names[middle], f"skipped: {error}")
            untested.add(middle)
            continue
        broken = result or broken
        low, high = (middle, high) if bool(result) == bool(at_start) else (low, middle)
    save_case(broken, cases)
    return Bisection(names[low], names[high], bool(at_start), broken, names[low + 1 : high])
