"""Shares jobs among workers. A worker here is a thread, since all that it does is wait for processes."""

import math
import os
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Protocol

from ..errors import CannotRun
from .hosts import host_of
from .jobs import run_job
from .records import Job, Result, Side
from .search import OnFinding

Worker = Callable[[Job, OnFinding], Result]


class RunJobs(Protocol):
    def __call__(self, jobs: Sequence[Job], on_finding: OnFinding = ..., /) -> list[Result]: ...


_MAX_AUTO_WORKERS = 16


def start_workers(count: str, tx: Sequence[str], cleanup: ExitStack) -> list[Worker]:
    """`count` is the value of `-n`. With `tx`, local workers join only if it is a number."""
    if count != "auto" and not count.isdecimal():
        raise CannotRun(f"-n takes a number of workers or auto, not {count!r}")
    if tx:
        from .remote import connect

        return [*connect(tx, cleanup), *[run_job] * (0 if count == "auto" else int(count))]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return [run_job] * (min(cores, _MAX_AUTO_WORKERS) if count == "auto" else max(1, int(count)))


def _group(job: Job) -> tuple[Side, tuple[str | int, ...]]:
    return job.side, job.declared.preloads


def _order(jobs: Sequence[Job]) -> list[int]:
    """The longest go first, so that no worker is left alone with one at the end.

    Of the jobs that share a slow import, one goes before all, so that no other worker waits for it. What is
    built is not kept for long, so there that one goes only before the jobs of the group before its own.
    """
    importers = {_group(job): i for i, job in enumerate(jobs) if job.declared.preloads}
    turns = {
        group: turn for turn, group in enumerate(g for g, i in importers.items() if jobs[i].declared.builds)
    }

    def place(index: int) -> tuple[int, bool, bool]:
        is_importer = importers.get(group := _group(jobs[index])) == index
        return (
            max(0, turns.get(group, 0) - is_importer),
            not is_importer,
            jobs[index].side.backend != "interpreter",
        )

    return sorted(range(len(jobs)), key=place)


def _release_what_was_built(job: Job) -> None:
    for side in filter(None, (job.side, job.base)) if job.declared.builds else ():
        host_of(side.subject, side.backend).release(job.declared.preloads)


def _not_run(job: Job, reason: str) -> Result:
    return Result(job, "error", note=reason, obstacle="time")


class Workers:
    """Runs the jobs of one command. After an interrupt it runs no more, and gives what it has."""

    def __init__(
        self, workers: Sequence[Worker], budget_seconds: float = math.inf, searches: int = 1
    ) -> None:
        """The budget is shared evenly among the first `searches` calls of `run`."""
        self._workers, self._searches_left = workers, searches
        self._deadline = time.monotonic() + budget_seconds
        self.interrupted = False

    def _run_one(self, worker: Worker, job: Job, seconds: float, on_finding: OnFinding) -> Result:
        """A job that one machine cannot serve goes to the others. Saved cases need no budget."""
        if job.settings.examples != 0:
            if seconds <= 0:
                return _not_run(job, "it got no case, since --budget was used up")
            job = replace(job, budget_seconds=seconds)
        result = worker(job, on_finding)
        for other in dict.fromkeys(self._workers):
            if result.obstacle == "machine" and other is not worker:
                result = other(job, on_finding)
        return result

    def run(self, jobs: Sequence[Job], on_finding: OnFinding, on_result: OnFinding) -> list[Result]:
        """The results, in the order of the jobs. Both callbacks run in the caller's thread."""
        results = [_not_run(job, "the run was stopped before it had a verdict") for job in jobs]
        news = queue.SimpleQueue[tuple[int, bool, Result | BaseException]]()
        waiting, unfinished = deque(() if self.interrupted else _order(jobs)), len(jobs)
        deadline = time.monotonic() + (self._deadline - time.monotonic()) / max(1, self._searches_left)
        self._searches_left -= 1
        users = Counter(job.declared.preloads for job in jobs)

        def work(worker: Worker) -> None:
            with suppress(IndexError):  # No job is left.
                while True:
                    index = waiting.popleft()
                    turns = math.ceil((len(waiting) + 1) / len(self._workers))
                    seconds = (deadline - time.monotonic()) / turns
                    try:
                        result = self._run_one(
                            worker, jobs[index], seconds, lambda so_far, i=index: news.put((i, False, so_far))
                        )
                    except BaseException as error:
                        result = error
                    news.put((index, True, result))

        try:
            # As daemons, they do not keep an interrupted run alive.
            for worker in self._workers[: len(waiting)]:
                threading.Thread(target=work, args=[worker], daemon=True).start()
            while unfinished and not self.interrupted:
                index, is_final, result = news.get()
                if isinstance(result, BaseException):
                    raise result
                unfinished -= is_final
                results[index] = (
                    result if is_final else replace(result, note="the run was stopped", obstacle="time")
                )
                (on_result if is_final else on_finding)(result)
                users[jobs[index].declared.preloads] -= is_final
                if not users[preloads := jobs[index].declared.preloads]:
                    for job in (job for job in jobs if job.declared.preloads == preloads):
                        _release_what_was_built(job)
        except KeyboardInterrupt:
            self.interrupted = True
        finally:
            waiting.clear()
        return results
