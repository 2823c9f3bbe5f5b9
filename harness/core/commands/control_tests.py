"""`control --tests`: shows that the user's own tests are red on the old source and green on the new one."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, get_args

from ..errors import CannotRun
from ..regression.endings import Ending, Outcome, PytestRun, enclosing_ids
from ..regression.processes import find_python
from ..regression.running import Pytest
from ..regression.staging import Stage, StagedSource, is_compiled
from ..regression.suite import find_suite
from ..sources.trees import find_tree
from .control import Verdict

DEFAULT_TEST_SECONDS = 300.0
_NEED_A_BUILD = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".cu", ".cuh", ".pyx", ".pxd", ".rs", ".f90")


class Pair(NamedTuple):
    """One run of a test on each side."""

    old: Ending
    new: Ending

    @property
    def is_worse(self) -> bool:
        """Whether a test that fails on both sides now fails at a point that the old side got past."""
        old, new = self
        earlier = old.step is not None and new.step is not None and new.step < old.step
        return earlier or not new.ran or not new.failed_subtests <= old.failed_subtests

    @property
    def verdict(self) -> Verdict:
        old, new = self
        old_failed = old.outcome in ("failed", "xfailed")
        if old.outcome == "passed":
            return "held" if new.outcome == "passed" else "regressed"
        if new.outcome == "passed":
            return "fixed" if old_failed else "no proof"
        if not new.is_red:
            return "unsupported" if new.outcome == "skipped" else "still broken"
        alike = (old.outcome, old.detail, old.ran) == (new.outcome, new.detail, new.ran)
        if alike and (new.lacks_package or not new.ran):
            return "error"
        return "still broken" if old.ran and (old_failed or alike) and not self.is_worse else "regressed"


def _agree(first: Ending, second: Ending) -> bool:
    return (first.outcome, first.interrupted) == (second.outcome, second.interrupted)


@dataclass(frozen=True)
class Trial:
    test: str
    old: Ending
    new: Ending
    again: Pair | None = None

    @property
    def first(self) -> Pair:
        return Pair(self.old, self.new)

    @property
    def needs_repeating(self) -> bool:
        """An interrupted run is repeated too, or a kill on the old side would excuse a new failure."""
        excuses = self.new.is_red and (self.old.interrupted or self.new.interrupted)
        return excuses or self.first.verdict in ("fixed", "regressed")

    @property
    def unstable(self) -> bool:
        if self.again is None:
            return False
        return self.first.verdict != self.again.verdict or not all(map(_agree, self.first, self.again))

    @property
    def verdict(self) -> Verdict:
        """An unstable test proves no fix, but a failure that only the new side ever showed still counts."""
        if self.again is None or not self.unstable or self.first.verdict == "error":
            return self.first.verdict
        olds, news = [self.old, self.again.old], [self.new, self.again.new]
        if not _agree(*olds):
            olds = [old for old in olds if not old.interrupted] or olds
        if not _agree(*news):
            news = [new for new in news if new.is_red and not new.interrupted]
        if any(all(Pair(old, new).verdict == "regressed" for old in olds) for new in news):
            return "regressed"
        return "error" if self.again.verdict == "error" else "no proof"


@dataclass
class Trials:
    old: StagedSource
    new: StagedSource
    trials: list[Trial]
    python: str
    build: str | None
    deselected: list[str]
    differences: list[Path]
    """The files that the sides do not have in common."""

    @property
    def unbuilt(self) -> list[Path]:
        """The changed files that have no effect without a build."""
        if self.build or not (self.old.tree.checkout and self.new.tree.checkout):
            return []
        return [file for file in self.differences if file.suffix in _NEED_A_BUILD]

    def summary(self) -> str:
        def count(endings: Sequence[Ending]) -> str:
            counts = Counter(ending.outcome for ending in endings)
            return ", ".join(f"{counts[o]} {o}" for o in get_args(Outcome) if counts[o])

        sides = f"old: {count([t.old for t in self.trials])}; new: {count([t.new for t in self.trials])}"
        return f"{sides}; {len(self.deselected)} deselected" if self.deselected else sides


def _first_runs(pytest: Pytest) -> tuple[PytestRun, PytestRun]:
    """The examples in the source's docstrings are tests, so the old side runs those of the new one."""
    old = pytest.run(pytest.stage.old, doctests={})
    new = pytest.run(pytest.stage.new)
    if examples := [f"{file}::{name}" for file, names in new.doctests.items() for name in names]:
        old.endings |= pytest.run(pytest.stage.old, examples, new.doctests).endings
    return old, new


def _repeated(trials: list[Trial], pytest: Pytest, doctests: dict[str, dict[str, str]]) -> list[Trial]:
    """The new side goes first this time, so that what a first run leaves behind cannot pass for a fix."""
    tests = {trial.test for trial in trials if trial.needs_repeating}
    if not tests:
        return trials
    new = pytest.run(pytest.stage.new, tests)
    old = pytest.run(pytest.stage.old, tests, doctests)
    return [
        replace(t, again=Pair(old.ending_of(t.test), new.ending_of(t.test))) if t.test in tests else t
        for t in trials
    ]


def _require_tests(stage: Stage, found: Sequence[str], trials: Sequence[Trial], python: str) -> None:
    """Everything that was asked for must name a test, and some test must have run."""
    covered = {id for test in found for id in (test, *enclosing_ids(test))}
    uncollected = {trial.test for trial in trials if not trial.new.ran}
    for asked in stage.suite.ids:
        if asked not in covered and not uncollected.intersection(enclosing_ids(asked)):
            raise CannotRun(f"pytest found no test in {asked or stage.suite.home}")
    if not trials:
        raise CannotRun(f"all {len(found)} tests were deselected")
    if all(trial.old.outcome == trial.new.outcome == "not importable" for trial in trials) and any(
        trial.first.verdict == "error" for trial in trials
    ):
        raise CannotRun(f"no test can be imported on either source under {python}: {trials[0].new.detail}")


def _require_the_sources(found: Trials) -> None:
    """Tests that reach neither source, or the same build of both, say nothing about the change."""
    olds, news = [trial.old for trial in found.trials], [trial.new for trial in found.trials]
    for side, endings in ((found.old, olds), (found.new, news)):
        outcomes = {ending.outcome for ending in endings}
        # Tests of a built program or library need not import anything.
        if not side.files and not found.build and "passed" in outcomes and "not importable" not in outcomes:
            raise CannotRun(f"the tests imported no file of {side.name}, so they say nothing about it")
    shared = [
        file for file, _ in found.old.files.items() & found.new.files.items() if is_compiled(Path(file))
    ]
    if shared and found.unbuilt:
        raise CannotRun(
            f"{found.unbuilt[0]} has changed, but both sides loaded the same {shared[0]}: pass --build"
        )


def control_tests(
    old: str,
    new: str,
    paths: Sequence[str],
    test_seconds: float,
    cleanup: ExitStack,
    python: str | None = None,
    build: str | None = None,
    pytest_arguments: Sequence[str] = (),
) -> Trials:
    for name in (old, new):
        if (name == "builtin" or name.startswith("fault:")) and not Path(name).exists():
            raise CannotRun(f"--tests needs a folder, a revision, a wheel or a release, not {name}")
    if pytest_arguments and not pytest_arguments[0].startswith("-"):
        raise CannotRun(
            f"{pytest_arguments[0]!r} is not an option of pytest. Each path needs its own --tests"
        )
    python = find_python(python)
    trees = [find_tree(old, cleanup), find_tree(new, cleanup)]
    stage = Stage((old, new), trees, find_suite(paths, trees[::-1]), cleanup)
    stage.prepare(python, build)
    pytest = Pytest(stage, python, pytest_arguments, test_seconds)

    old_run, new_run = _first_runs(pytest)
    ids = list(new_run.endings | old_run.endings)
    deselected = sorted((old_run.deselected | new_run.deselected).difference(ids))
    # A file that one side could not collect is represented by the tests that the other side found in it.
    enclosing = {id for test in ids for id in enclosing_ids(test)}
    trials = [Trial(id, old_run.ending_of(id), new_run.ending_of(id)) for id in ids if id not in enclosing]
    _require_tests(stage, [*ids, *deselected], trials, python)
    trials = _repeated(trials, pytest, new_run.doctests)

    found = Trials(stage.old, stage.new, trials, python, build, deselected, stage.differences())
    _require_the_sources(found)
    return found
