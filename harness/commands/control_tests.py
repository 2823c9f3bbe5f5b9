"""`control --tests`: shows that the user's own tests are red on the old source and green on the new one."""

import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..errors import CannotRun
from ..regression.running import Ending, Side, run_suite
from ..regression.staging import find_suite, stage
from ..sources.trees import find_tree
from .control import Verdict

DEFAULT_TEST_SECONDS = 300.0


class Trial(NamedTuple):
    test: str
    old: Ending
    new: Ending

    @property
    def verdict(self) -> Verdict:
        match self.old.outcome, self.new.outcome:
            case ("passed", new):
                return "held" if new == "passed" else "regressed"
            case ("skipped", _) | (_, "skipped"):
                return "unsupported"
            case (old, "passed"):
                return "fixed" if old == "failed" else "no proof"
        return "still broken"


@dataclass
class Trials:
    old: Side
    new: Side
    trials: list[Trial]

    def summary(self) -> str:
        def count(endings: Sequence[Ending]) -> str:
            counts = Counter(ending.outcome for ending in endings)
            return ", ".join(
                f"{counts[o]} {o}" for o in ("failed", "passed", "not importable", "skipped") if counts[o]
            )

        return f"old: {count([t.old for t in self.trials])}; new: {count([t.new for t in self.trials])}"


def control_tests(
    old: str, new: str, paths: Sequence[str], test_seconds: float, cleanup: ExitStack
) -> Trials:
    names = (old, new)
    for name in names:
        if (name == "builtin" or name.startswith("fault:")) and not Path(name).exists():
            raise CannotRun(f"--tests needs a folder, a revision, a wheel or a release, not {name}")
    trees = [find_tree(name, cleanup) for name in names]
    suite = find_suite(paths, trees[::-1])
    roots = [stage(tree, suite, cleanup) for tree in trees]
    checkouts = [tree.checkout for tree in trees[::-1] if tree.checkout]
    sides = [
        run_suite(name, tree, root, other_root, checkouts, suite, test_seconds, cleanup)
        for name, tree, root, other_root in zip(names, trees, roots, roots[::-1], strict=True)
    ]
    lacking = [ending.detail for ending in sides[1].endings.values() if ending.outcome == "not importable"]
    if lacking and not any(
        e.outcome in ("passed", "failed") for side in sides for e in side.endings.values()
    ):
        raise CannotRun(f"no test can be imported on either source under {sys.executable}: {lacking[0]}")
    ids = list(sides[1].endings | sides[0].endings)
    # A file that one side could not collect is represented by the tests that the other side found in it.
    tests = [
        id
        for id in ids
        if not any(other != id and other.startswith(f"{id}::" if id else "") for other in ids)
    ]
    if not tests:
        raise CannotRun(f"pytest found no test in {', '.join(paths)}")
    return Trials(
        sides[0], sides[1], [Trial(test, *(side.ending_of(test) for side in sides)) for test in tests]
    )
