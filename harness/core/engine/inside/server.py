"""The far end of a `Process`: it answers calls, and forks copies of itself that do the same.

The first server has loaded only the harness. A copy loads torch, a copy of either loads a subject, and
copies of that one draw cases or run them. So each job, and each second look at a failure, has a fresh
process within milliseconds. `multiprocessing`'s fork server cannot branch so, and it runs the user's
`__main__` again in each child.
"""

import faulthandler
import gc
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from .....properties.trace import trace
from ...errors import CannotRun, Unavailable, Unsupported
from ...loading import compiling, forks, lines_run, planting
from ...loading.importing import defines
from ...subjects import Subject
from ..codec import decode, encode
from ..progress import SAMPLE_SIGNAL, Progress
from ..records import Callback, Contents, Declared, Footprint, Job, Opened, Side
from .blame import Blame
from .draws import Draws, inside_a_test
from .lazy_torch import stops_at_torch
from .loaded_gates import LoadedGates
from .open_target import OpenTarget

_exit = os._exit


def _exit_with_stack(code: int) -> NoReturn:
    """The stack tells whose code ended the process."""
    os.write(2, b"Fatal Python error: os._exit\n")
    faulthandler.dump_traceback(2)
    _exit(code)


class Server:
    """Its public methods, and those of its open target, are the calls that a `Process` can make."""

    def __init__(self, line: socket.socket) -> None:
        self._connect(line)
        self._blame = Blame(lambda path: False)
        self._target: OpenTarget | None = None

    def _connect(self, line: socket.socket) -> None:
        line.set_inheritable(False)
        self._line, self._connection = line, Connection(os.dup(line.fileno()))

    def _serve(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                on_the_target, name, arguments = self._connection.recv()
                arguments = [self._call_back if isinstance(each, Callback) else each for each in arguments]
                self._connection.send(
                    self._answer(getattr(self._target if on_the_target else self, name), arguments)
                )

    def _call_back(self, *arguments: object) -> Any:
        self._connection.send(("callback", arguments))
        return self._connection.recv()

    def _answer(self, method: Callable[..., object], arguments: list[Any]) -> tuple[str, object]:
        try:
            with forks.ending_forked_children():
                return "answer", method(*arguments)
        except (Unsupported, Unavailable) as reason:
            return "raise", (Unsupported if isinstance(reason, Unsupported) else Unavailable)(str(reason))
        except BaseException as error:
            placed = isinstance(error, CannotRun) and " (at " in str(error)
            return "raise", error if placed else self._blame.error(error)

    def fork(self, runs_cases: bool, hand_over: Callable[[], None]) -> int:
        """`hand_over` sends the copy's descriptors, and they arrive before its answer."""
        self._connection.send(("callback", ()))
        line, log, progress = socket.recv_fds(self._line, 1, 3)[1]
        self._connection.recv()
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
        """Wait for a child to end. Only its parent can learn its exit code."""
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
        """What the gates declare, and whether a copy of this process can run them.

        None if they need torch, which this process has not loaded.
        """
        os.chdir(folder)
        os.environ["TRITON_INTERPRET"] = str(int(interpreted))
        threads = forks.thread_ids()
        self._gates = LoadedGates(subject, import_path)
        self._blame = self._gates.blame
        if "torch" in sys.modules or defines(subject.roots, "torch") or defines(subject.roots, "numpy"):
            self._gates.load()
        elif stops_at_torch(self._gates.load) or self._gates.has_kernels:
            return None
        gc.freeze()
        if interpreted and self._gates.has_kernels:
            # Triton imports the second at a process's first launch, which takes longer than most cases.
            self.preload(("triton.runtime.interpreter", "triton.experimental.gluon"))
        # A fork has none of its parent's threads. CUDA starts some too, and does not survive a fork.
        contents, started = self._gates.contents(), forks.thread_ids() - threads
        contents.reloading_notice = forks.reloading_notice(started) if started else None
        return contents, not started

    def preload(self, preloads: tuple[str | int, ...]) -> bool:
        """Whether a copy of this process can still run cases."""
        threads = forks.thread_ids()
        for each in preloads:
            self._gates.preload(each)
        gc.freeze()
        return forks.thread_ids() <= threads

    def footprint(self) -> Footprint:
        return self._gates.footprint()

    def open(self, declared: Declared, side: Side) -> Opened:
        finder = self._gates.finder
        if side.mutant:
            planting.plant(side.mutant, is_a_gate=side.mutant.file in finder.gate_files)
        if side.notes_lines:
            lines_run.start(lambda file: finder.owns(file) or file in finder.gate_files)
        self._target = OpenTarget(self._gates, declared, side.backend)
        return self._target.describe()

    def _draws(self, job: Job, examples: int) -> Draws:
        (target, law), backend = self._gates.find(job.declared), job.side.backend
        scope = replace(job.settings.scope, frugal=backend == "interpreter")
        # All backends but the interpreter get the same cases.
        first = next(name for name in job.declared.backends if scope.frugal == (name == "interpreter"))
        seed = f"{job.settings.seed} {job.declared.law or job.declared.target} {first}"
        return Draws((law or target.snapshot).strategy(scope), seed, examples, target.aimed)

    def draw(self, job: Job, examples: int, take: Callable[[int, str], None]) -> None:
        """`take` gets each case, with the round in which it was drawn."""
        self._draws(job, examples).each(take)

    def shrink(
        self, job: Job, examples: int, round: int, failing: str, still_fails: Callable[[str], bool]
    ) -> None:
        (target, law), still_fails = self._gates.find(job.declared), cache(still_fails)
        if target.shrink:
            case = decode((law or target.snapshot).case_type, failing)
            target.shrink(case, lambda smaller: still_fails(encode(smaller)))
        else:
            self._draws(job, examples).shrink(round, failing, still_fails)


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
