"""`bisect`: the first of a row of subjects at which a law's verdict changes, for better or for worse."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from os.path import expanduser
from pathlib import Path

from ..cases import SavedCase
from ..engine.records import Result, Settings
from ..engine.workers import RunJobs
from ..errors import CannotRun
from ..resolving import resolve_all
from ..sources import git
from ..sources.trees import split_revision
from ..subjects import NO_PACKAGES, Wanted
from .check import check, save_cases
from .planning import Selection, examine


@dataclass
class Bisection:
    before: str
    after: str
    """The first subject with the other verdict, unless that is one of `untested`."""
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


@dataclass
class Prober:
    """Checks one law on one subject after another. Cases from earlier probes run first."""

    selection: Selection
    gates: Sequence[str]
    settings: Settings
    run: RunJobs
    on_probe: Callable[[str, str], None]
    cases: list[SavedCase] = field(default_factory=list)
    wanted: Wanted = NO_PACKAGES
    folders: Sequence[str] = ()
    """The subjects that are folders. No other subject may borrow their files."""

    def __call__(self, name: str) -> Result | None:
        """The broken result, or None if the law holds."""
        with ExitStack() as cleanup:
            settings = replace(self.settings, shrink=not self.cases)
            subject = resolve_all([name, *self.folders], cleanup, self.gates, self.wanted)[0]
            laws = {each.law for each in examine(subject).contents.laws if self.selection.includes(each)}
            if len(laws) > 1:
                raise CannotRun(
                    f"--law must name one law, and {self.selection.laws[0]!r} matches {len(laws)}"
                )
            report = check([subject], self.selection, settings, self.run, corpus=self.cases, cases=None)
        broken = next((r for r in report.results if r.status == "broken" and not r.unstable), None)
        if broken is None and any(result.unstable for result in report.results):
            raise CannotRun(
                f"{self.selection.laws[0]} has no steady verdict on {name}: a failure did not repeat"
            )
        if broken is None and report.exit_code == 2:
            errors = [result.note for result in report.results if result.status == "error"]
            raise CannotRun(f"{self.selection.laws[0]} cannot run on {name}: {[*errors, *report.not_run][0]}")
        if broken:
            self.cases += dict.fromkeys(each.case for each in broken.counterexamples)
        doubts = (f"warning: {doubt}" for doubt in report.subjects[0].doubts())
        self.on_probe(name, "; ".join(["broken" if broken else "held", *doubts]))
        return broken


def bisect(probe: Prober, names: Sequence[str], cases: Path) -> Bisection:
    names = expand(names)
    probe.folders = [name for name in names if Path(expanduser(name)).is_dir()]
    at_start, at_end = probe(names[0]), probe(names[-1])
    if at_end and not at_start:
        at_start = probe(names[0])  # Its search may have missed what the other end broke on.
    if (broken := at_start or at_end) is None or (at_start and at_end):
        law, verdict = probe.selection.laws[0], "is broken" if broken else "holds"
        raise CannotRun(f"{law} {verdict} on both {names[0]} and {names[-1]}, so there is no change to find")
    low, high, untested = 0, len(names) - 1, set[int]()
    while between := [index for index in range(low + 1, high) if index not in untested]:
        middle = between[len(between) // 2]
        try:
            result = probe(names[middle])
        except CannotRun as error:
            probe.on_probe(names[middle], f"skipped: {error}")
            untested.add(middle)
            continue
        broken = result or broken
        if bool(result) == bool(at_start):
            low = middle
        else:
            high = middle
    save_cases([broken], cases)
    return Bisection(names[low], names[high], bool(at_start), broken, names[low + 1 : high])
