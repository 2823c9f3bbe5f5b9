"""Keeps a subject from the code and data of the run's other copies of its project.

A base that ran one of today's files would share today's faults, and they would seem inherited. So each
subject works in its own folder, and Python's audit events show whatever reaches across all the same.
"""

import filecmp
import os
import shlex
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import decode_source, source_from_cache
from pathlib import Path
from typing import Any

from ..errors import CannotRun
from ..subjects import Subject, is_code
from . import objections
from .built_paths import built_paths, finds_files_from_its_place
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


@dataclass
class Sharing:
    """The files of another copy of the project that a subject used."""

    borrowed: set[str] = field(default_factory=set)
    """Those that it does not have itself."""
    ignored_data: set[str] = field(default_factory=set)


class _Guard:
    def __init__(self, subject: Subject, copies: Copies, users_folder: Path, sharing: Sharing) -> None:
        self._name, self._gates = subject.name, set(map(Path, subject.gates))
        self._copies, self._sharing = copies, sharing
        self._users_folder = users_folder
        self._own_folder = copies.own_folder(users_folder)
        self._started = time.time()
        self._seen: set[str] = set()
        """Files that were looked at once, and those that this process wrote itself."""
        self._thread = threading.local()

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if (event not in _READS and event not in _STARTS) or getattr(self._thread, "is_checking", False):
            return
        self._thread.is_checking = True  # Comparing two files opens them.
        try:
            if event in _STARTS:
                self._start(event, arguments)
            else:
                self._read(event, arguments)
        finally:
            self._thread.is_checking = False

    def _read(self, event: str, arguments: tuple[Any, ...]) -> None:
        given = arguments[_READS[event]]
        if not isinstance(given, str | bytes | os.PathLike):
            return
        file = os.path.abspath(os.fsdecode(given))
        if event == "open" and arguments[2] & os.O_TRUNC:
            self._seen.add(file)
        with suppress(ValueError):  # It is no bytecode.
            file = source_from_cache(file) if file.endswith(".pyc") else file
        if file in self._seen:
            return
        if os.path.exists(file):
            self._seen.add(file)
            path = Path(file).resolve()
            self._use(path)
            is_todays = path in self._gates or self._copies.is_in_another_copy(path)
            if is_todays and path.suffix == ".py" and finds_files_from_its_place(path):
                with suppress(SyntaxError, ValueError):  # Whoever imports it says so.
                    for built in built_paths(path, decode_source(path.read_bytes())):
                        self._use(built)
        elif not os.path.isabs(given) and not (event == "open" and arguments[2] & os.O_CREAT):
            self._refuse_if_left_behind(Path(file))

    def _use(self, path: Path) -> None:
        if not self._copies.is_foreign(path):
            return
        own_files = list(filter(os.path.isfile, self._copies.counterparts(path)))
        if not os.path.isfile(path):
            if own_files:  # Its absence is not the subject's.
                self._sharing.borrowed.add(str(path))
        elif any(map(path.samefile, own_files)):  # A revision links to git-ignored files.
            self._share(path)
        elif not any(filecmp.cmp(own, path, shallow=False) for own in own_files):
            self._sharing.borrowed.add(str(path))

    def _share(self, ignored: Path) -> None:
        """Code, a program or what this run wrote may come from today's source."""
        is_program = ignored.is_file() and os.access(ignored, os.X_OK)
        is_data = not (is_code(ignored.name) or is_program or ignored.stat().st_mtime > self._started)
        if is_data:
            self._sharing.ignored_data.add(str(ignored))
        else:
            self._sharing.borrowed.add(str(ignored))

    def _refuse_if_left_behind(self, missing: Path) -> None:
        """The gate may have named the file, so a subject that fails for the lack of it is not at fault."""
        if not missing.is_relative_to(self._own_folder):
            return
        place = missing.relative_to(self._own_folder)
        if (self._users_folder / place).is_file():
            reason = (
                f"{self._name} has no file {place}, and runs in its own copy of {self._users_folder}. "
                "If the file is the gate's, find it from the gate's __file__"
            )
            objections.record(reason)
            raise CannotRun(reason)

    def _start(self, event: str, arguments: tuple[Any, ...]) -> None:
        """What another program reads is not seen, so even a file that is the same counts."""
        folder, words = ".", [".", *_words(arguments[_STARTS[event]])]
        if event == "subprocess.Popen":
            folder = os.fsdecode(arguments[2] or ".")
            words += filter(None, os.fsdecode((arguments[3] or {}).get("PYTHONPATH", "")).split(os.pathsep))
        for word in words:
            named = Path(os.path.abspath(os.path.join(folder, word)))
            if not os.path.exists(named):
                continue
            path = named.resolve()
            if self._copies.is_foreign(path) and path != named:
                self._share(path)
            elif self._copies.is_foreign(path) or self._may_reach_across(path):
                self._sharing.borrowed.add(str(path))

    def _may_reach_across(self, script: Path) -> bool:
        """As `tests/worker.py` does, if it puts the folder above its own on `sys.path`."""
        return (
            self._copies.is_in_another_copy(script)
            and script.is_file()
            and finds_files_from_its_place(script)
        )


def isolate(subject: Subject, sharing: Sharing) -> None:
    """For the rest of this process's life. Call it in the folder in which the user ran the command.

    Each file of another copy that is used all the same is added to `sharing`.
    """
    if not subject.foreign_roots or not subject.roots:
        return
    copies, users_folder = Copies(subject), Path.cwd()
    os.chdir(copies.own_folder(users_folder))
    os.environ["PWD"] = os.getcwd()
    # A Python that the subject starts would otherwise import an editable install of today's code.
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    folders = (str(copies.own_folder((users_folder / folder).resolve())) for folder in inherited)
    os.environ["PYTHONPATH"] = os.pathsep.join([*subject.roots, *folders])
    sys.addaudithook(_Guard(subject, copies, users_folder, sharing))
