"""Runs a staged suite in a process of its own, and checks which source it really imported."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from ..errors import CannotRun
from ..sources.releases import sha256_of
from ..sources.trees import Tree, scratch_folder
from .staging import Suite, import_roots

_SITE = Path(__file__).parent / "site"
_PYTEST_FLAGS = (
    *("-p", "bystander_recorder", "--rootdir=.", "-q"),
    *("--continue-on-collection-errors", "--maxfail=0"),
)
# pytest's exit codes for a run that went to its end: all passed, some failed, none collected.
_FINISHED = (0, 1, 5)
# Also its code for `file::test` when the file could not be collected.
_NOT_FOUND = 4


class Ending(NamedTuple):
    outcome: Literal["passed", "failed", "not importable", "skipped"]
    detail: str = ""


_IF_UNFINISHED = {
    "running": Ending("failed", "it hung or ended its process"),
    "importing": Ending("not importable", "importing it hung or ended the process"),
}


@dataclass
class Side:
    name: str
    tree: Tree
    endings: dict[str, Ending]
    """By test id. A file that could not be collected has its own id, and "" is the whole suite."""
    files: dict[str, str]

    def ending_of(self, test: str) -> Ending:
        parents = (id for id in self.endings if not id or test.startswith((f"{id}::", f"{id}/")))
        return self.endings.get(test) or next(
            (self.endings[id] for id in parents), Ending("skipped", "not collected")
        )


def _pytest(root: Path, suite: Suite, environment: dict[str, str], output: Path) -> int:
    serial = [] if "PYTEST_DISABLE_PLUGIN_AUTOLOAD" in environment else ["-n0", "--dist=no"]
    # The project's cache stays untouched, and an empty one keeps `--lf` in its settings from picking tests.
    cache = f"--override-ini=cache_dir={tempfile.mkdtemp(dir=output.parent)}"
    tests = (f"./{path}{selector}" for path, selector in zip(suite.paths, suite.selectors, strict=True))
    command = [
        sys.executable,
        "-m",
        "pytest",
        *_PYTEST_FLAGS,
        *serial,
        cache,
        *tests,
    ]
    with output.open("wb") as file:
        process = subprocess.Popen(
            command,
            cwd=root,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        return process.wait()
    finally:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _read_endings(log: Path) -> tuple[dict[str, Ending], dict[str, Ending]]:
    """Also returns what began and never ended. A failure outranks a later pass or skip."""
    endings: dict[str, Ending] = {}
    unfinished: dict[str, Ending] = {}
    for id, event, detail in map(json.loads, log.read_text("utf-8").splitlines()):
        if event in _IF_UNFINISHED:
            unfinished[id] = _IF_UNFINISHED[event]
        elif event == "ended":
            unfinished.pop(id, None)
        elif id not in endings or endings[id].outcome in ("passed", "skipped"):
            endings[id] = Ending(event, detail)
    return endings, unfinished


def _run_to_the_end(
    name: str, root: Path, suite: Suite, environment: dict[str, str], logs: Path
) -> dict[str, Ending]:
    """A test that hangs or crashes its process has failed, and pytest starts again for the rest."""
    log, output = logs / "tests.jsonl", logs / "output"
    log.touch()
    lost: dict[str, Ending] = {}
    while True:
        code = _pytest(root, suite, environment, output)
        endings, unfinished = _read_endings(log)
        if unfinished == lost or "" in unfinished:
            break
        lost = unfinished
    said = output.read_text(errors="replace").strip()
    if "" in unfinished:
        return {"": unfinished[""]}
    if code not in _FINISHED and not endings:
        if "while loading conftest" not in said:
            raise CannotRun(f"pytest could not run on {name} (exit code {code}): {said[-600:]}")
        endings[""] = Ending("not importable", said.splitlines()[-1].removeprefix("E").strip())
    elif code not in (*_FINISHED, _NOT_FOUND):
        raise CannotRun(f"pytest stopped early on {name} (exit code {code}): {said[-600:]}")
    return endings | lost


def run_suite(
    name: str,
    tree: Tree,
    root: Path,
    other_root: Path,
    checkouts: Sequence[Path],
    suite: Suite,
    test_seconds: float,
    cleanup: ExitStack,
) -> Side:
    logs, roots = scratch_folder(cleanup), [str(folder) for folder in import_roots(root)]
    orders = {
        "root": str(root),
        "import_roots": roots,
        "other_roots": [str(folder) for folder in import_roots(other_root)],
        "checkouts": [str(folder) for folder in checkouts],
        "home": str(suite.home),
        "logs": str(logs),
        "test_seconds": test_seconds,
    }
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    environment = os.environ | {
        "BYSTANDER_CONTROL": json.dumps(orders),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_SITE), *roots, *inherited])),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    endings = _run_to_the_end(name, root, suite, environment, logs)
    records = [json.loads(path.read_text()) for path in logs.glob("modules-*.json")]
    if strays := sorted({file for record in records for file in record["strays"]}):
        raise CannotRun(f"the tests on {name} imported {strays[0]}, which is not from that source")
    own = {Path(file) for record in records for file in record["own"]}
    files = {
        str(file): sha256_of(root / file)
        for file in sorted(own)
        if not suite.claims(file) and (root / file).is_file()
    }
    ran = any(ending.outcome in ("passed", "failed") for ending in endings.values())
    if ran and not files and not any(ending.outcome == "not importable" for ending in endings.values()):
        raise CannotRun(f"the tests imported no file of {name}, so they say nothing about it")
    return Side(name, tree, endings, files)
