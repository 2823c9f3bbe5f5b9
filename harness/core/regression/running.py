"""Runs the tests on one side in a process of their own, and checks which source they really imported."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import CannotRun
from ..files import sha256_of
from .endings import Ending, PytestRun
from .files import remove
from .processes import end_of, environment_for, started
from .staging import Stage, StagedSource, import_folders

_SITE = Path(__file__).parent / "site"
# pytest's exit codes for a run that went to its end: all passed, some failed, none collected.
_FINISHED = (0, 1, 5)
# pytest answers SIGINT with exit code 2.
_STOPPED_FROM_OUTSIDE = (2, -signal.SIGKILL, -signal.SIGTERM, -signal.SIGHUP, -signal.SIGINT)
# Importing a large library takes longer than a short limit for one test.
_IMPORT_FACTOR = 5
_MIN_START_SECONDS = 60.0
_POLL_SECONDS = 0.1


def _lost(activity: str, code: int | None) -> Ending:
    """The ending of a test or an import whose process did not outlive it. No code means that it hung."""
    if code is None:
        what = "hung"
    elif code < 0:
        what = f"ended its process, or was killed ({signal.strsignal(-code)})"
    else:
        what = f"ended its process (exit code {code})"
    interrupted = code is None or code in _STOPPED_FROM_OUTSIDE
    if activity == "running":
        return Ending("failed", f"it {what}", interrupted=interrupted)
    return Ending("not importable", f"importing it {what}", ran=False, interrupted=interrupted)


@dataclass
class Pytest:
    stage: Stage
    python: str
    arguments: Sequence[str]
    test_seconds: float

    @property
    def _logs(self) -> Path:
        return self.stage.scratch / "logs"

    def run(
        self,
        side: StagedSource,
        only: Collection[str] | None = None,
        doctests: Mapping[str, Mapping[str, str]] | None = None,
    ) -> PytestRun:
        """Run all tests, or `only` these. `doctests` stand in for those of the side's own docstrings.

        A test that hangs or crashes its process has failed, and pytest starts again for the rest.
        """
        self.stage.enter(side)
        remove(self._logs)
        self._logs.mkdir()
        run = PytestRun()
        paths = [path for path in dict.fromkeys(self.stage.suite.paths) if (self.stage.root / path).exists()]
        while paths:
            orders = {"only": None if only is None else list(only), "done": list(run.endings)}
            code = self._run_once(paths, self._orders(side) | orders | {"doctests": doctests})
            activity, id = run.read(self._logs / "tests.jsonl") or ("", "")
            if activity not in ("running", "importing"):
                self._require_a_proper_end(side, run, code, exiting=activity == "exiting")
                break
            run.add(id, _lost(activity, code))
            if run.selected is not None:
                only = [test for test in run.selected if test not in run.endings]
            if id == "" or only == []:
                break
        self._note_imports(side)
        return run

    def _require_a_proper_end(
        self, side: StagedSource, run: PytestRun, code: int | None, exiting: bool
    ) -> None:
        said = end_of(self._logs / "output")
        how = "it hung" if code is None else f"exit code {code}"
        if missed := [test for test in run.selected or () if test not in run.endings]:
            raise CannotRun(f"pytest collected {missed[0]} on {side.name} and did not run it ({how}): {said}")
        # What a failed test leaves behind can keep Python from exiting, which may be the very fault.
        excused = "" in run.endings or (exiting and side is self.stage.old and (code is None or code < 0))
        if not excused and (code not in _FINISHED or not exiting):
            raise CannotRun(f"pytest could not run on {side.name} ({how}): {said}")

    def _orders(self, side: StagedSource) -> dict[str, Any]:
        """What the files in `site` are told."""
        stage, other = self.stage, self.stage.other(side)
        return {
            "root": str(stage.root),
            "scratch": str(stage.scratch),
            "import_roots": [str(stage.root / folder) for folder in import_folders(side.copy)],
            "other_roots": [str(other.copy / folder) for folder in import_folders(other.copy)],
            "other_copy": str(other.copy),
            "checkouts": [str(folder) for folder in stage.checkouts],
            "linked": [str(path) for path in stage.linked],
            "laid": [str(file) for file in side.laid if file.suffix == ".py"],
            "asked": stage.suite.ids,
            "stdlib": sorted(sys.stdlib_module_names),
            "logs": str(self._logs),
        }

    def _run_once(self, paths: Sequence[Path], orders: dict[str, Any]) -> int | None:
        """pytest's exit code, or None if it hung."""
        (orders_file := self._logs / "orders.json").write_text(json.dumps(orders))
        (log := self._logs / "tests.jsonl").write_text("")
        inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        environment = environment_for(self.python, self.stage.temporary) | {
            "BYSTANDER_CONTROL": str(orders_file),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(_SITE), *orders["import_roots"], *inherited])),
        }
        command = [
            *(self.python, "-m", "pytest", "-p", "bystander_recorder", "-q"),
            *(f"./{path}" for path in paths),
            *self.arguments,
            *("--rootdir=.", "--continue-on-collection-errors", "--maxfail=0"),
            # An empty cache keeps `--lf` in the project's settings from picking tests.
            f"--override-ini=cache_dir={tempfile.mkdtemp(dir=self._logs)}",
        ]
        with started(command, self.stage.root, environment, self._logs / "output") as process:
            return self._wait(process, log)

    def _wait(self, process: subprocess.Popen[bytes], log: Path) -> int | None:
        """Time is counted in polls, so that a suspended machine makes no test hang."""
        import_seconds = _IMPORT_FACTOR * self.test_seconds
        limits = {
            '["running"': self.test_seconds,
            '["importing"': import_seconds,
            '["ended"': max(import_seconds, _MIN_START_SECONDS),
            '["exiting"': max(import_seconds, _MIN_START_SECONDS),
        }
        seconds_left = max(import_seconds, _MIN_START_SECONDS)
        with log.open(encoding="utf-8") as lines:
            while seconds_left > 0:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(_POLL_SECONDS)
                seconds_left -= _POLL_SECONDS
                for line in lines.readlines():
                    seconds_left = limits.get(line.partition(",")[0], seconds_left)
        return None

    def _note_imports(self, side: StagedSource) -> None:
        records = [json.loads(path.read_text()) for path in self._logs.glob("modules-*.json")]
        if strays := sorted({file for record in records for file in record["strays"]}):
            raise CannotRun(f"the tests on {side.name} imported {strays[0]}, which is not from that source")
        for file in sorted({Path(file) for record in records for file in record["own"]}):
            if (side.copy / file).is_file() and not self.stage.suite.claims(side.copy, file):
                side.files[str(file)] = sha256_of(side.copy / file)
