"""Hands calls to teams of ranks, and turns what goes wrong there into what a call here would have raised."""

import importlib
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch.distributed as dist
from hypothesis.errors import UnsatisfiedAssumption

from ....properties.kit.finding import Finding, Misdeclared, Raised, Way
from ....properties.trace import trace
from ...core.errors import CannotRun, Unsupported
from ...core.loading import lines_run, objections
from ...core.loading.importing import current_finder
from ...core.loading.isolation import Sharing
from ..calling import Calls, Stack
from .team import Ended, Failed, Stuck, Team, fork, join_group

# How long all ranks must sleep in collectives to be stuck. A hasty verdict is looked at again.
_PATIENCE_SECONDS, _HASTY_PATIENCE_SECONDS = 1.0, 0.2


class _Raised(NamedTuple):
    """A `Raised`, with none of the subject's objects."""

    name: str
    text: str
    failed_check: bool
    verdict: list[Finding] | CannotRun


def _portable(raised: Raised) -> _Raised:
    try:
        verdict = raised.findings()
    except CannotRun as error:
        verdict = error
    return _Raised(raised.name, str(raised.error), raised.failed_check, verdict)


def _sharing() -> Sharing:
    finder = current_finder()
    return finder.sharing if finder else Sharing()


def _in_a_rank(
    work: Callable[[Any], Any], calls: Calls, rank: int, task: Any
) -> tuple[Any, Sharing, set[tuple[str, int]]] | Failed:
    try:
        reply = work(task), _sharing(), lines_run.seen
    except Raised as raised:
        reply = Failed(rank, _portable(raised))
    except (CannotRun, Misdeclared, Unsupported, UnsatisfiedAssumption) as error:
        reply = Failed(rank, error)
    except BaseException as error:
        reply = Failed(rank, _portable(calls.raised(error)))
    return Failed(rank, objection) if (objection := objections.take()) else reply


def _start_teams(work: Callable[[int, Any], Any], owner: Connection) -> None:
    """Runs in a process that has joined no group, since a fork would lose gloo's threads."""
    # Ranks that are reaped would add their whole processor time to that of the running step.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    teams: dict[int, Team] = {}
    with ExitStack() as cleanup:
        while True:
            tasks, modules, patience_seconds = owner.recv()
            if len(tasks) not in teams:
                # What the target imported as it ran is imported once, and not by each rank.
                for module in modules:
                    with suppress(Exception):
                        importlib.import_module(module)
                teams[len(tasks)] = cleanup.enter_context(closing(Team(len(tasks), work, owner)))
            reply = teams[len(tasks)].run(tasks, patience_seconds)
            if not isinstance(reply, list):
                teams.pop(len(tasks)).close()
            owner.send(reply)


class Ranks:
    """Makes this process a group of one. Teams start when they are first needed, and stay for the job."""

    def __init__(self, work: Callable[[Any], Any]) -> None:
        if dist.is_initialized():
            raise CannotRun("with ranks=, bystander starts the process group. Take init_process_group out")
        self._calls, self._modules = Calls(), set(sys.modules)
        _, self._line = fork(partial(_start_teams, partial(_in_a_rank, work, self._calls)))
        join_group(dist.HashStore(), 0, 1)  # pyright: ignore[reportPrivateImportUsage]

    def run(self, tasks: Sequence[Any]) -> list[Any]:
        """`work` of each task, each on its own rank. Raises what `work` does."""
        modules = [name for name in list(sys.modules) if name not in self._modules]
        try:
            self._line.send(
                (tasks, modules, _HASTY_PATIENCE_SECONDS if trace.brief.hasty else _PATIENCE_SECONDS)
            )
            reply = self._line.recv()
        except (EOFError, OSError):
            raise CannotRun(
                "the ranks could not be started, or could not reach each other on loopback"
            ) from None
        match reply:
            case Failed(rank, _Raised() as raised):
                raise _raised_on(rank, len(tasks), raised)
            case Failed(_, error):
                raise error
            case Stuck(stacks):
                places = [self._waiting(rank, stacks.get(rank)) for rank in range(len(tasks))]
                raise self._calls.no_answer(
                    Way.HANG, "the ranks wait for ever", list(stacks.values()), places
                )
            case Ended(rank, stack):
                raise self._calls.no_answer(Way.CRASH, f"the process of rank {rank} ended", [stack], [])
        for _, sharing, lines in reply:
            _sharing().borrowed.update(sharing.borrowed)
            _sharing().ignored_data.update(sharing.ignored_data)
            lines_run.seen.update(lines)
        return [answer for answer, *_ in reply]

    def _waiting(self, rank: int, stack: Stack | None) -> str:
        if stack is None:
            return f"rank {rank} has returned"
        return f"rank {rank} waits at {self._calls.users_line(stack)}"


def _raised_on(rank: int, size: int, there: _Raised) -> Raised:
    def findings() -> list[Finding]:
        if isinstance(there.verdict, CannotRun):
            raise there.verdict
        return [replace(each, detail=(f"On rank {rank} of {size}.", *each.detail)) for each in there.verdict]

    return Raised(Exception(there.text), failed_check=there.failed_check, blame=findings, name=there.name)
