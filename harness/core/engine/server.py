"""The far end of a `Process`: it answers calls, and forks copies of itself that do the same.

The first server has loaded only the harness. A copy loads torch, a copy of either loads a subject, and
copies of that one draw cases or run them. So each job, and each second look at a failure, has a fresh
process within milliseconds. `multiprocessing`'s fork server cannot branch so, and it runs the user's
`__main__` again in each child.
"""

import faulthandler
import gc
import importlib
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import psutil

from ....properties import Scope
from ....properties.trace import trace
from ..errors import CannotRun, Unavailable, Unsupported
from ..loading import compiling, forks
from ..loading.importing import defines
from ..subjects import Subject
from .blame import Blame
from .codec import decode, encode
from .draws import Draws, inside_a_test
from .loaded import Loaded
from .progress import SAMPLE_SIGNAL, Progress
from .records import Contents, Declared, Footprint, Opened, Settings
from .runner import Runner

_exit = os._exit


class _WantsTorch(BaseException):
    pass


class _TorchTrap:
    """Torch takes seconds to load. It is loaded only if a gate wants it, and then once for all subjects."""

    sprung = False

    def find_spec(self, name: str, *_: object) -> None:
        if name == "torch":
            self.sprung = True
            raise _WantsTorch


def _exit_with_stack(code: int) -> NoReturn:
    """The stack tells whose code ended the process."""
    os.write(2, b"Fatal Python error: os._exit\n")
    faulthandler.dump_traceback(2)
    _exit(code)


class Server:
    """Its public methods, and those of its runner, are the calls that a `Process` can make."""

    def __init__(self, line: socket.socket) -> None:
        self._connect(line)
        self._blame = Blame(lambda path: False)
        self._runner: Runner | None = None

    def _connect(self, line: socket.socket) -> None:
        line.set_inheritable(False)
        self._line, self._connection = line, Connection(os.dup(line.fileno()))

    def _serve(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                method, arguments = self._connection.recv()
                self._connection.send(
                    self._answer(getattr(self, method, None) or getattr(self._runner, method), arguments)
                )

    def _answer(self, method: Callable[..., object], arguments: tuple[Any, ...]) -> tuple[str, object]:
        try:
            with forks.ending_forked_children():
                return "answer", method(*arguments)
        except (Unsupported, Unavailable) as reason:
            return "raise", (Unsupported if isinstance(reason, Unsupported) else Unavailable)(str(reason))
        except BaseException as error:
            placed = isinstance(error, CannotRun) and " (at " in str(error)
            return "raise", error if placed else self._blame.error(error)

    def fork(self, runs_cases: bool) -> int:
        line, log, progress = socket.recv_fds(self._line, 1, 3)[1]
        if pid := os.fork():
            for descriptor in (line, log, progress):
                os.close(descriptor)
            return pid
        try:
            self._line.close()
            self._connection.close()
            self._connect(socket.socket(fileno=line))
            os.dup2(log, 1)
            os.dup2(log, 2)
            trace.on_step = Progress(progress).show
            if runs_cases:
                inside_a_test(self._serve_and_exit)
            self._serve()
        finally:
            _exit(0)

    def _serve_and_exit(self) -> None:
        self._serve()
        _exit(0)

    def exit_code(self, child: int) -> int:
        """Only a parent can learn it."""
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    def reap(self, children: list[int]) -> list[int]:
        """Clear away those of these killed children that have ended, and return the others."""
        return [child for child in children if os.waitpid(child, os.WNOHANG)[0] == 0]

    def load_torch(self) -> None:
        import torch

        torch.set_num_threads(1)
        gc.freeze()  # Spares every copy from scanning, and so copying, torch's objects.

    def load(
        self, subject: Subject, interpreted: bool, folder: str, import_path: list[str]
    ) -> tuple[Contents, bool] | None:
        """What the gates declare, and whether a copy of this process can run them. None for want of torch."""
        os.chdir(folder)
        os.environ["TRITON_INTERPRET"] = str(int(interpreted))
        threads, trap = forks.thread_ids(), _TorchTrap()
        self._loaded = Loaded(subject, import_path)
        self._blame = self._loaded.blame
        own_torch = defines(subject.roots, "torch") or defines(subject.roots, "numpy")
        trapping = "torch" not in sys.modules and not own_torch
        if trapping:
            sys.meta_path.insert(0, trap)  # pyright: ignore[reportArgumentType]
        try:
            self._loaded.load_gates()
        except BaseException:
            if not trap.sprung:
                raise
        if trapping:
            if trap.sprung or self._loaded.has_kernels:
                return None
            sys.meta_path.remove(trap)  # pyright: ignore[reportArgumentType]
        gc.freeze()
        if interpreted and self._loaded.has_kernels:
            # Triton imports the second at a process's first launch, which takes longer than most cases.
            self.preload(("triton.runtime.interpreter", "triton.experimental.gluon"))
        # A fork has none of its parent's threads. CUDA starts some too, and does not survive a fork.
        contents, started = self._loaded.contents(), forks.thread_ids() - threads
        contents.reloading_notice = forks.reloading_notice(started) if started else None
        return contents, not started

    def preload(self, modules: tuple[str, ...]) -> bool:
        """Whether a copy of this process can still run cases."""
        threads = psutil.Process().num_threads()
        for module in modules:
            with suppress(ImportError):
                importlib.import_module(module)
        gc.freeze()
        return psutil.Process().num_threads() == threads

    def footprint(self) -> Footprint:
        return self._loaded.footprint()

    def open(self, declared: Declared, backend: str) -> Opened:
        self._runner = Runner(self._loaded, declared, backend)
        return self._runner.describe()

    def _draws(self, declared: Declared, backend: str, settings: Settings, examples: int) -> Draws:
        target, law = self._loaded.find(declared)
        strategy = (law or target.snapshot).strategy(Scope(backend == "interpreter", settings.vocab_sizes))
        seed = f"{settings.seed} {declared.law or declared.target} {backend}"
        return Draws(strategy, seed, examples, target.aimed)

    def draw(self, declared: Declared, backend: str, settings: Settings, examples: int) -> None:
        """Send that many cases without waiting for verdicts, and then one for each that is asked for."""
        owed = examples

        def send(round: int, case: str) -> None:
            nonlocal owed
            self._connection.send(("case", (round, case)))
            owed -= 1
            if not owed:
                owed = self._connection.recv()

        self._draws(declared, backend, settings, examples).each(send)

    def shrink(
        self, declared: Declared, backend: str, settings: Settings, examples: int, round: int, failing: str
    ) -> None:
        @cache
        def still_fails(case: str) -> bool:
            self._connection.send(("case", case))
            return self._connection.recv()

        target, law = self._loaded.find(declared)
        if target.shrink:
            case = decode((law or target.snapshot).case_type, failing)
            target.shrink(case, lambda smaller: still_fails(encode(smaller)))
        else:
            self._draws(declared, backend, settings, examples).shrink(round, failing, still_fails)


def main(line: socket.socket) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    faulthandler.register(SAMPLE_SIGNAL)
    os._exit = _exit_with_stack
    compiling.excuse_compilers()
    inside_a_test(lambda: None)  # Hypothesis loads more of itself at its first test.
    gc.freeze()
    gc.set_threshold(20_000)  # Drawing a case, like interpreting a kernel, makes many small objects.
    Server(line)._serve()
    # The owner is gone, however it went. This process leads a group that holds every copy, hung or not.
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
