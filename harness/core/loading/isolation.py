"""Keeps a subject from the code and data of the run's other copies of its project.

A base that ran one of today's files would share today's faults, and they would seem inherited. So each
subject works in its own folder, and Python's audit events show whatever reaches across all the same.
"""

import filecmp
import os
import shlex
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from ..errors import CannotRun
from ..subjects import Subject, is_code
from . import objections
from .copies import Copies

# For each event, the position of the file among its arguments. `import` names one only for an extension.
_READS = {"open": 0, "import": 1, "ctypes.dlopen": 0, "sqlite3.connect": 0}
# For each event, the position of the command.
_STARTS = {"subprocess.Popen": 1, "os.system": 0, "os.exec": 1, "os.posix_spawn": 1}


def _words(command: Any) -> Iterator[str]:
    """All that may be a path: each argument, the words of a shell's line, and the value of `--option=`."""
    arguments: Iterable[Any] = [command] if isinstance(command, str | bytes | os.PathLike) else command
    for argument in map(os.fsdecode, arguments):
        words = [argument]
        with suppress(ValueError):
            words += shlex.split(argument)
        yield from (word.rpartition("=")[2] for word in words)


class _Guard:
    def __init__(self, subject: Subject, copies: Copies, users_folder: Path) -> None:
        self._name = subject.name
        self._copies = copies
        self._users_folder = users_folder
        self._own_folder = copies.own_folder(users_folder)
        self._cleared: set[str] = set()
        """Files that were found harmless, and those that this process wrote itself."""
        self._thread = threading.local()

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if (event not in _READS and event not in _STARTS) or getattr(self._thread, "is_checking", False):
            return
        self._thread.is_checking = True  # Comparing two files opens them.
        try:
            reason = self._start(event, arguments) if event in _STARTS else self._read(event, arguments)
        finally:
            self._thread.is_checking = False
        if reason:
            objections.record(reason)
            raise CannotRun(reason)

    def _read(self, event: str, arguments: tuple[Any, ...]) -> str | None:
        given = arguments[_READS[event]]
        if not isinstance(given, str | bytes | os.PathLike):
            return None
        file = os.path.abspath(os.fsdecode(given))
        if event == "open" and arguments[2] & os.O_TRUNC:
            self._cleared.add(file)
        if file in self._cleared:
            return None
        with suppress(ValueError):  # It is no bytecode.
            file = source_from_cache(file) if file.endswith(".pyc") else file
        if not os.path.exists(file):
            is_created = event == "open" and arguments[2] & os.O_CREAT
            return None if is_created or os.path.isabs(given) else self._left_behind(Path(file))
        path = Path(file).resolve()
        if path.is_file() and self._copies.is_foreign(path) and not self._has_the_same(path):
            return (
                f"a file came from {path}, and not from {self._name}, which does not have the same. "
                "Reach the subject's files by import, or by a path from the current folder. "
                "Keep the gate's own files with it in a folder named tests, or outside the project"
            )
        self._cleared.add(file)
        return None

    def _has_the_same(self, path: Path) -> bool:
        """A revision links to git-ignored data. Git-ignored code may have been built from today's source."""
        return any(
            not is_code(path.name) if own.samefile(path) else filecmp.cmp(own, path, shallow=False)
            for own in filter(os.path.isfile, self._copies.counterparts(path))
        )

    def _left_behind(self, missing: Path) -> str | None:
        """The gate may have named the file, so a subject that fails for the lack of it is not at fault."""
        if not missing.is_relative_to(self._own_folder):
            return None
        place = missing.relative_to(self._own_folder)
        if not (self._users_folder / place).is_file():
            return None
        return (
            f"{self._name} has no file {place}, and may not read the one in {self._users_folder}. "
            "Keep the gate's own files with it in a folder named tests, and find them from __file__"
        )

    def _start(self, event: str, arguments: tuple[Any, ...]) -> str | None:
        """What another program reads is not seen, so even a file that is the same may not be handed to it."""
        folder = os.fsdecode(arguments[2] or ".") if event == "subprocess.Popen" else "."
        for word in (".", *_words(arguments[_STARTS[event]])):
            named = os.path.abspath(os.path.join(folder, word))
            if not os.path.exists(named) or not self._copies.is_foreign(path := Path(named).resolve()):
                continue
            is_linked_data = path != Path(named) and not is_code(path.name)
            if not is_linked_data:
                return (
                    f"a program was started on {path}, which is not part of {self._name}. "
                    "Reach the subject's files by a path from the current folder"
                )
        return None


def isolate(subject: Subject) -> None:
    """For the rest of this process's life. Call it in the folder in which the user ran the command."""
    if not subject.foreign_roots or not subject.roots:
        return
    copies, users_folder = Copies(subject), Path.cwd()
    os.chdir(copies.own_folder(users_folder))
    os.environ["PWD"] = os.getcwd()
    # A Python that the subject starts would otherwise import an editable install of today's code.
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    folders = (str(copies.own_folder((users_folder / folder).resolve())) for folder in inherited)
    os.environ["PYTHONPATH"] = os.pathsep.join([*subject.roots, *folders])
    sys.addaudithook(_Guard(subject, copies, users_folder))
