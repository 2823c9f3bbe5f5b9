"""Calls into a subject's process, and stops it when it hangs."""

import atexit
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from typing import Any

import psutil

from ..errors import CannotRun, Unavailable
from ..sources.source import Source
from ..subjects.kinds import Backend
from .records import Failure, Outcome

_POLL_SECONDS = 0.05
_OPEN_SECONDS = 120.0
# Time is counted on the processor, so that a busy machine raises no alarm. A subject that sleeps or waits
# for a lock uses none, and gets this many times its allowance by the clock.
_WALL_FACTOR = 5
_MAX_GROWTH_BYTES = 6 << 30
_FRAME = re.compile(r'File "(.+)", line (\d+) in (.+)')


@cache
def nursery() -> socket.socket:
    """Start loading torch in the background, once. The nursery and its children end with this process."""
    ours, theirs = socket.socketpair()
    command = [sys.executable, "-P", "-m", f"{__package__}.nursery", str(theirs.fileno())]
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    with theirs:
        process = subprocess.Popen(
            command,
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            env=os.environ | threads | {"PYTHONHASHSEED": "0"},
            start_new_session=True,
        )

    @atexit.register
    def stop() -> None:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        ours.close()

    return ours


class _Lost(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class SubjectProcess:
    """One backend of one source. After a hang or a crash, the next call starts it afresh.

    Raises `Unavailable` if the backend cannot run here, and `CannotRun` if the adapter or a law fails.
    """

    def __init__(self, source: Source, backend: Backend) -> None:
        self.source = source
        self.backend = backend
        self._connection: Connection | None = None
        self._child: psutil.Process | None = None
        self.features = self._start()

    def _start(self) -> dict[str, frozenset[str]]:
        ours, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        self._connection = Connection(ours.detach())
        try:
            with theirs:
                socket.send_fds(nursery(), [b"."], [theirs.fileno(), self._log.fileno()])
            self._child = psutil.Process(self._connection.recv()[1])
            return self._exchange(
                "open", (self.source, self.backend, [os.getcwd(), *sys.path]), _OPEN_SECONDS
            )
        except BaseException as error:
            self.close()
            match error:
                case OSError() | EOFError():
                    raise CannotRun(
                        "no process for the subject would start; can torch be imported?"
                    ) from None
                case _Lost() | CannotRun():
                    cause = error.failure.actual if isinstance(error, _Lost) else error
                    raise CannotRun(f"cannot load {self.source.name}: {cause}") from None
            raise

    def close(self) -> None:
        if self._child is not None:
            with suppress(psutil.Error):
                for process in [*self._child.children(recursive=True), self._child]:
                    process.kill()
        if self._connection is not None:
            self._connection.close()
            self._log.close()
        self._connection = self._child = None

    def call(self, method: str, *arguments: object, hang_seconds: float = _OPEN_SECONDS) -> Any:
        """Call a method of `child.Host`. A hang or a crash comes back as an `Outcome`."""
        if self._connection is None:
            self._start()
        try:
            return self._exchange(method, arguments, hang_seconds)
        except _Lost as lost:
            self.close()
            return Outcome(lost.failure)

    def _exchange(self, method: str, arguments: tuple[object, ...], hang_seconds: float) -> Any:
        assert self._connection is not None
        step = 0
        with suppress(BrokenPipeError):  # If the child has died, the supervisor's word is waiting.
            self._connection.send((method, arguments))
        while True:
            kind, content = self._receive(hang_seconds)
            match kind:
                case "step":
                    step = content
                case "answer":
                    return content
                case "unavailable":
                    raise Unavailable(content)
                case "error":
                    raise CannotRun(content)
                case "hung":
                    raise _Lost(
                        Failure("hang", "a valid call", "an answer", content, step, self._last_frames())
                    )
                case _:
                    cause = f"exit code {content}" if content >= 0 else signal.strsignal(-content)
                    actual = f"the process ended: {cause}"
                    raise _Lost(
                        Failure("crash", "a valid call", "an answer", actual, step, self._last_frames())
                    )

    def _receive(self, hang_seconds: float) -> tuple[str, Any]:
        assert self._connection is not None
        if overrun := self._wait(hang_seconds):
            return "hung", overrun
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            return "ended", -signal.SIGKILL

    def _wait(self, hang_seconds: float) -> str | None:
        """Wait for a message. If the child overruns first, abort it, which logs its stack, and say how."""
        assert self._connection is not None and self._child is not None
        start: tuple[float, float, int] | None = None
        while not self._connection.poll(_POLL_SECONDS):
            with suppress(psutil.Error):
                now = (sum(self._child.cpu_times()[:2]), time.monotonic(), self._child.memory_info().rss)
                start = start or now
                if now[2] - start[2] > _MAX_GROWTH_BYTES:
                    overrun = f"none after taking {_MAX_GROWTH_BYTES >> 30} GiB of memory"
                elif now[0] - start[0] > hang_seconds or now[1] - start[1] > hang_seconds * _WALL_FACTOR:
                    overrun = (
                        f"none after {min(now[1] - start[1], hang_seconds * _WALL_FACTOR):.1f} s: it hangs"
                    )
                else:
                    continue
                self._child.send_signal(signal.SIGABRT)
                self._connection.poll(1)
                return overrun
        return None

    def _last_frames(self) -> tuple[str, ...]:
        """Where the subject's own code stood, from the stack that `faulthandler` wrote."""
        self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - 50_000))
        stack = self._log.read().decode(errors="replace").rpartition("Fatal Python error")[2]
        frames = [f"{file}:{line} in {name}" for file, line, name in _FRAME.findall(stack)]
        own = [frame for frame in frames if frame.startswith(self.source.location)]
        return tuple(reversed((own or frames)[:3]))
