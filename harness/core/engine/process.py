"""The near end of a `Server`: makes calls into another process, and stops it when it hangs."""

import atexit
import os
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, Literal, cast

import psutil

from ..errors import CannotRun
from ..files import cache_folder
from ..loading.output import Output
from .progress import SAMPLE_SIGNAL, Progress
from .records import Callback
from .watchdog import POLL_SECONDS, Watchdog

if TYPE_CHECKING:
    from .inside.open_target import OpenTarget
    from .inside.server import Server

LOAD_SECONDS = 120.0
_STACK_SAMPLES = 12
_FRAME = re.compile(r'File "(.+)", line (\d+) in (.+)')


class Lost(CannotRun):
    """The process hung or crashed. Only the one who runs cases in it may take that for a finding."""

    def __init__(
        self, kind: Literal["hang", "crash"], how: str, step: int, stack: list[tuple[str, str, str]]
    ) -> None:
        super().__init__(how)
        self.kind: Literal["hang", "crash"] = kind
        self.how = how
        self.step = step
        self.stack = stack
        """The file, line and function of each frame, innermost first."""


class _Calls:
    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)


class Process:
    def __init__(self, parent: "Process | None" = None, *, runs_cases: bool = False) -> None:
        """A copy of `parent`. With None, a first server, which ends with this process."""
        self._parent = parent
        self._lock = threading.RLock()
        self._killed_children: list[int] = []
        self._line, theirs = socket.socketpair()
        self._connection = Connection(os.dup(self._line.fileno()))
        self._poller = select.poll()
        self._poller.register(self._line, select.POLLIN)
        self._log = Output()
        with theirs, tempfile.TemporaryFile() as shared:
            self._progress = Progress(shared.fileno())
            descriptors = [theirs.fileno(), self._log.file.fileno(), shared.fileno()]
            pid = parent._fork(descriptors, runs_cases) if parent else self._start_first(theirs)
        self._process = psutil.Process(pid)
        self.closed = False

    def _start_first(self, line: socket.socket) -> int:
        environment = {"HYPOTHESIS_STORAGE_DIRECTORY": str(cache_folder() / "hypothesis"), **os.environ}
        environment |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        environment |= {"PYTHONHASHSEED": "0", "PYTHONOPTIMIZE": ""}  # Laws are made of asserts.
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.inside.server", str(line.fileno())],
            pass_fds=[line.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=self._log.file,
            stderr=self._log.file,
            env=environment,
            start_new_session=True,
        )

        @atexit.register
        def stop() -> None:
            with suppress(OSError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()
            self.close()

        return server.pid

    def _fork(self, descriptors: list[int], runs_cases: bool) -> int:
        with self._lock:
            if self._killed_children:
                self._killed_children = self.server().reap(self._killed_children)

            def hand_over() -> None:
                with suppress(BrokenPipeError):
                    socket.send_fds(self._line, [b"."], descriptors)

            return self.server().fork(runs_cases, hand_over)

    def server(self, limit_seconds: float = LOAD_SECONDS) -> "Server":
        """Its methods run in the process. They raise `Lost` if a step overruns or the process ends."""
        return cast("Server", _Calls(partial(self._call, False, limit_seconds)))

    def target(self, limit_seconds: float = LOAD_SECONDS) -> "OpenTarget":
        """Likewise, for the target that the server has opened."""
        return cast("OpenTarget", _Calls(partial(self._call, True, limit_seconds)))

    def _call(self, on_the_target: bool, limit_seconds: float, method: str, *arguments: Any) -> Any:
        """An argument may be a function, which the other process then calls back."""
        with self._lock:
            self._send((on_the_target, method, [Callback() if callable(a) else a for a in arguments]))
            while True:
                kind, content = self._receive(limit_seconds)
                if kind == "raise":
                    raise content
                if kind == "answer":
                    return content
                self._send(next(filter(callable, arguments))(*content))

    def _send(self, message: object) -> None:
        if self.closed:
            raise CannotRun("a process that held the subject has ended")
        with suppress(ConnectionError):  # If it has died, `_receive` finds out how.
            self._connection.send(message)

    def _receive(self, limit_seconds: float) -> tuple[str, Any]:
        if self._wait(limit_seconds):
            with suppress(EOFError, OSError):
                return self._connection.recv()
        raise self._lose("crash", f"the process ended: {self._ending()}")

    def _wait(self, limit_seconds: float) -> bool:
        """Wait for a message. False if the process has ended while a child of its own keeps the line open."""
        watchdog, progress = None, None
        self._log.trim()
        try:
            while not self._poller.poll(POLL_SECONDS * 1000):
                self._log.trim()
                if self._process.status() == psutil.STATUS_ZOMBIE:
                    return False
                if watchdog is None or progress != self._progress.read():
                    watchdog, progress = Watchdog(self._process, limit_seconds), self._progress.read()
                elif overrun := watchdog.overrun():
                    raise self._stop_hanging(overrun)
        except psutil.Error:
            return False
        return True

    def _stop_hanging(self, how: str) -> Lost:
        """Each signal has it write its stack. One is too few: a gate may loop until its subject is done."""
        start = self._log.size_bytes
        for _ in range(_STACK_SAMPLES):
            self._process.send_signal(SAMPLE_SIGNAL)
            self._poller.poll(5)
        for child in self._process.children(recursive=True):  # It may only be waiting for one of these.
            with suppress(psutil.Error):
                child.send_signal(SAMPLE_SIGNAL)
                self._poller.poll(20)
        self._process.send_signal(signal.SIGABRT)
        self._poller.poll(2000)
        samples = self._log.since(start)
        lost = self._lose("hang", how)
        lost.stack = list(dict.fromkeys([*lost.stack, *_FRAME.findall(samples)]))
        return lost

    def _ending(self) -> str:
        if self._parent is None:
            return self._log.end().strip().rpartition("\n")[2] or "it was killed"
        with suppress(psutil.Error):
            self._process.kill()  # It may only have closed the line.
        parent, self._parent = self._parent, None
        code = parent.server().exit_code(self._process.pid)
        return f"exit code {code}" if code >= 0 else str(signal.strsignal(-code))

    def _lose(self, kind: Literal["hang", "crash"], how: str) -> Lost:
        _, fatal, stack = self._log.end().rpartition("Fatal Python error")
        self.close()
        return Lost(kind, how, self._progress.read()[0], _FRAME.findall(stack) if fatal else [])

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        with suppress(psutil.Error):
            for process in [*self._process.children(recursive=True), self._process]:
                process.kill()
        for resource in (self._connection, self._line, self._log.file):
            resource.close()
        if self._parent:
            with self._parent._lock:
                self._parent._killed_children.append(self._process.pid)
