"""The process in which a subject lives. It opens one source, then answers calls until the line closes."""

import faulthandler
import importlib
import os
import resource
import sys
import sysconfig
import textwrap
import threading
import traceback
from collections.abc import Callable, Iterable
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from types import FrameType
from typing import Any

from ...properties import LAWS, Violation
from ...properties.arena.cases import Add, History
from ...properties.arena.snapshot import snapshot as arena_snapshot
from ...properties.planner.snapshot import snapshot as planner_snapshot
from ...properties.trace import trace
from ..errors import Unavailable
from ..sources.releases import sha256_of
from ..sources.source import Source
from ..subjects.factory import call_factory
from ..subjects.kinds import Backend
from .records import Failure, Outcome

_OURS = tuple(
    str(Path(__file__).parents[2] / name) + os.sep for name in ("harness", "properties", "reference")
)
_LIBRARIES = (*(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")), "<")


class _ImportsAreProgress:
    """A slow import inside a step is no hang. This finder finds nothing; it restarts the clock."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def find_spec(self, name: str, *_: object) -> None:
        package = ".".join(name.split(".")[:2])
        if package not in self._seen and threading.current_thread() is threading.main_thread():
            self._seen.add(package)
            trace.at_step(trace.step)


class Host:
    """Its public methods are the calls that a `SubjectProcess` can make."""

    def open(self, source: Source, backend: Backend, import_path: list[str]) -> dict[str, frozenset[str]]:
        """The features of each part that the subject has."""
        self._modules_before = set(sys.modules)
        if backend.adapter:
            os.environ["TRITON_INTERPRET"] = str(int(backend.interpreted))
            module, _, name = backend.adapter.partition(":")
            adapter = getattr(importlib.import_module(f"..subjects.{module}", __package__), name)
            self._subject = adapter(Path(source.location), backend.name)
            self._folders = (source.location + os.sep,)
        else:
            sys.path[:0] = import_path
            self._subject = call_factory(source.location)
            module = source.location.rpartition(":")[0]
            top = sys.modules.get(module.partition(".")[0])
            self._folders = tuple(folder + os.sep for folder in getattr(top, "__path__", ()))
        self._is_adapter = not backend.adapter
        parts = [part for part in backend.parts if hasattr(self._subject, f"new_{part}")]
        return dict.fromkeys(parts, frozenset(self._subject.features))

    def check(self, law: str, case: Any) -> Outcome:
        return self._run(lambda: LAWS[law].check(self._subject, case) or ())

    def snapshot(self, case: Any, features: frozenset[str]) -> Outcome:
        self._subject.features = features
        snapshot: Callable[..., Any] = arena_snapshot if isinstance(case, History) else planner_snapshot
        return self._run(lambda: snapshot(self._subject, case))

    def comparable(self, history: History) -> History:
        adapt = self._subject.comparable
        steps = (replace(s, phrases=adapt(s.phrases)) if isinstance(s, Add) else s for s in history.steps)
        return replace(history, steps=tuple(steps))

    def files(self) -> dict[str, str]:
        loaded = (
            vars(module) for name, module in list(sys.modules.items()) if name not in self._modules_before
        )
        paths = {file for names in loaded if isinstance(file := names.get("__file__"), str)}
        return {
            path: sha256_of(Path(path)) for path in sorted(paths) if self._owns(path) and os.path.isfile(path)
        }

    def _owns(self, path: str) -> bool:
        """An adapter's code may be anywhere, so all that is neither ours nor a library counts as its own."""
        return path.startswith(self._folders) or (
            self._is_adapter and not path.startswith(_OURS + _LIBRARIES)
        )

    def _runs_subject(self, frame: FrameType) -> bool:
        """Its own code, or a method that one of its classes inherits, such as torch's `load_state_dict`."""
        modules = (sys.modules.get(base.__module__) for base in type(frame.f_locals.get("self")).__mro__)
        files = (frame.f_code.co_filename, *(getattr(module, "__file__", None) for module in modules))
        return any(file and self._owns(file) for file in files)

    def _run(self, action: Callable[[], Iterable[tuple[str, str]]]) -> Outcome:
        trace.restart()
        fields: list[tuple[str, str]] = []
        failure = None
        try:
            fields.extend(action())
        except Violation as violation:
            failure = Failure("violation", violation.what, violation.expected, violation.actual, trace.step)
        except (Exception, SystemExit) as error:
            frames = [
                (f, line) for f, line in traceback.walk_tb(error.__traceback__) if self._runs_subject(f)
            ]
            if not frames:
                raise  # The subject's code is not on the stack, so the fault is the adapter's or the law's.
            where = tuple(f"{f.f_code.co_filename}:{line} in {f.f_code.co_name}" for f, line in frames[-3:])
            failure = Failure("exception", "a valid call", "an answer", _describe(error), trace.step, where)
        return Outcome(failure, frozenset(trace.marks), tuple(fields))


def _describe(error: BaseException) -> str:
    return textwrap.shorten(f"{type(error).__name__}: {error}"[:2000], 400, placeholder=" ...")


def _blame(error: BaseException) -> str:
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")
    ]
    frame = next((f for f in reversed(frames) if not f.filename.startswith(_LIBRARIES)), frames[-1])
    return f"{_describe(error)} (at {frame.filename}:{frame.lineno})"


def serve(connection: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    trace.on_step = lambda step: connection.send(("step", step))
    sys.meta_path.insert(0, _ImportsAreProgress())  # pyright: ignore[reportArgumentType]
    host = Host()
    connection.send(("started", os.getpid()))
    while True:
        method, arguments = connection.recv()
        try:
            reply = ("answer", getattr(host, method)(*arguments))
        except Unavailable as reason:
            reply = ("unavailable", str(reason))
        except (Exception, SystemExit) as error:
            reply = ("error", _blame(error))
        connection.send(reply)
