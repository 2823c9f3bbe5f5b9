"""Starts the build and pytest in the project's environment, and leaves nothing of them running."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from ..errors import CannotRun

# The first strips `assert`. With the second, one side could load the other's bytecode.
_DROPPED_VARIABLES = ("PYTHONOPTIMIZE", "PYTHONPYCACHEPREFIX")


def find_python(given: str | None) -> str:
    """Links are not followed, since a virtual environment's Python is a link to one outside it."""
    if given is None:
        return sys.executable
    found = shutil.which(os.path.expanduser(given))
    if found is None:
        raise CannotRun(f"--python takes a program such as .venv/bin/python, and {given!r} is none")
    command = [os.path.abspath(found), "-c", "import pytest"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise CannotRun(f"{given} cannot import pytest: {done.stderr.strip()[-300:]}")
    return command[0]


def environment_for(python: str, temporary: Path) -> dict[str, str]:
    """A bare `python` and the project's scripts are then those of `python`'s environment."""
    inherited = {name: value for name, value in os.environ.items() if name not in _DROPPED_VARIABLES}
    hash_seed = inherited.get("PYTHONHASHSEED", "")
    return inherited | {
        "PATH": os.pathsep.join([os.path.dirname(python), *os.get_exec_path()]),
        "TMPDIR": str(temporary),
        "PYTHONDONTWRITEBYTECODE": "1",
        # The order of a set can decide a test's id and its outcome.
        "PYTHONHASHSEED": hash_seed if hash_seed.isdecimal() else "0",
    }


@contextmanager
def started(
    command: Sequence[str], folder: Path, environment: Mapping[str, str], output: Path
) -> Iterator[subprocess.Popen[bytes]]:
    with output.open("wb") as file:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        _kill_with_descendants(process)


def _kill_with_descendants(process: subprocess.Popen[bytes]) -> None:
    """The group holds the orphans, and the list holds the children that left the group."""
    descendants = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()
    process.wait()


def end_of(output: Path) -> str:
    return output.read_text(errors="replace").strip()[-1200:]
