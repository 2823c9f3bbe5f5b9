"""The processes of one process group, and the watch that is kept on them while they work."""

import faulthandler
import linecache
import os
import re
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NamedTuple

import psutil
import torch.distributed as dist
from torch.distributed import TCPStore  # pyright: ignore[reportPrivateImportUsage]

from ..calling import Stack

_POLL_SECONDS = 0.05
_STACK_SIGNAL = signal.SIGUSR1
_FRAME = re.compile(r'File "(.+)", line (\d+) in (.+)')
# A rank that waits still wakes to poll its sockets, and uses up to this share of a core.
_IDLE_SHARE = 0.2


class Failed(NamedTuple):
    """A rank's reply that ends the whole call, since the others may be waiting for it."""

    rank: int
    failure: Any


class Stuck(NamedTuple):
    stacks: dict[int, Stack]
    """Of each rank that waits. The others have returned."""


class Ended(NamedTuple):
    rank: int
    stack: Stack


def join_group(store: Any, rank: int, size: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    os.environ |= dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
    os.environ |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(size))
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)


def fork(serve: Callable[[Connection], None]) -> tuple[int, Connection]:
    """The child ends when it has served, or when its parent is gone. It runs no clean-up of the parent's."""
    ours, theirs = Pipe()
    if pid := os.fork():
        theirs.close()
        return pid, ours
    try:
        ours.close()
        serve(theirs)
    finally:
        os.kill(os.getpid(), signal.SIGKILL)
    raise AssertionError("it was killed")


class _Rank:
    def __init__(
        self, rank: int, size: int, listener: socket.socket, work: Callable[[int, Any], Any]
    ) -> None:
        self._stacks = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - It lasts as long as the rank.

        def serve(line: Connection) -> None:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            faulthandler.enable(self._stacks)
            faulthandler.register(_STACK_SIGNAL, self._stacks)
            host, port = listener.getsockname()
            listening = listener.detach() if rank == 0 else None
            store = TCPStore(host, port, size, rank == 0, master_listen_fd=listening, use_libuv=False)
            join_group(store, rank, size)
            line.send(None)
            while True:
                line.send(work(rank, line.recv()))

        pid, self.line = fork(serve)
        self.process = psutil.Process(pid)

    def last_stack(self) -> Stack:
        """Of the main thread, which is written last."""
        self._stacks.seek(0)
        main = self._stacks.read().decode(errors="replace").rpartition("(most recent call first)")[2]
        return [(file, int(line), function) for file, line, function in _FRAME.findall(main)]

    def stack(self) -> Stack:
        self._stacks.seek(0)
        self._stacks.truncate(0)
        self.process.send_signal(_STACK_SIGNAL)
        time.sleep(2 * _POLL_SECONDS)
        return self.last_stack()

    def is_asleep(self) -> bool:
        """Whether it sleeps by choice. On a busy machine, a thread may only be waiting for a core."""
        if not psutil.LINUX:
            return self.process.status() != psutil.STATUS_STOPPED
        threads = (psutil.Process(thread.id) for thread in self.process.threads())
        return all(thread.status() == psutil.STATUS_SLEEPING for thread in threads)


def _waits_for_others(stack: Stack) -> bool:
    """Whether the rank is in a collective, and not in `time.sleep` or waiting for a file or a worker."""
    if not stack:
        return False
    file, line, _ = stack[0]
    in_torch = re.search(r"/torch/(distributed|autograd|nn/parallel|_ops)", file)
    return bool(in_torch) or (".wait()" in linecache.getline(file, line) and "/lib/python" not in file)


class Team:
    """`work` runs in each rank, and may return `Failed`."""

    def __init__(self, size: int, work: Callable[[int, Any], Any], owner: Connection) -> None:
        self._owner = owner
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._ranks = [_Rank(rank, size, listener, work) for rank in range(size)]
        for rank in self._ranks:
            rank.line.recv()

    def close(self) -> None:
        for rank in self._ranks:
            with suppress(psutil.Error):
                rank.process.kill()

    def run(self, tasks: Sequence[Any], patience_seconds: float) -> list[Any] | Failed | Stuck | Ended:
        """After anything but a list of replies, the team is of no more use."""
        for rank, task in zip(self._ranks, tasks, strict=True):
            rank.line.send(task)
        replies: dict[int, Any] = {}
        while len(replies) < len(tasks):
            working = {index: rank for index, rank in enumerate(self._ranks) if index not in replies}
            if stuck := self._wait(working, patience_seconds):
                return stuck
            # A rank that crashes makes the others raise, so all that have something to say are heard.
            for index, rank in working.items():
                try:
                    if rank.line.poll():
                        replies[index] = rank.line.recv()
                except (EOFError, OSError):
                    return Ended(index, rank.last_stack())
            if failed := next((reply for reply in replies.values() if isinstance(reply, Failed)), None):
                return failed
        return [replies[index] for index in sorted(replies)]

    def _wait(self, working: dict[int, _Rank], patience_seconds: float) -> Stuck | None:
        """Until one of them replies, or all have slept in a collective for that long."""
        lines = [rank.line for rank in working.values()]
        asleep_seconds = used_before = 0.0
        while not (ready := wait([*lines, self._owner], _POLL_SECONDS)):
            with suppress(psutil.Error):  # A thread or a rank has just ended.
                used = sum(sum(rank.process.cpu_times()[:2]) for rank in working.values())
                if used - used_before > _IDLE_SHARE * patience_seconds:
                    asleep_seconds, used_before = 0.0, used
                elif all(rank.is_asleep() for rank in working.values()):
                    asleep_seconds += _POLL_SECONDS
                if asleep_seconds >= patience_seconds:
                    asleep_seconds, stacks = 0.0, {index: rank.stack() for index, rank in working.items()}
                    if all(map(_waits_for_others, stacks.values())) and not wait(lines, 0):
                        return Stuck(stacks)
        if self._owner in ready:
            raise EOFError("the job's process is gone")
        return None
