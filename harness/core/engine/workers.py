"""Shares jobs among workers. A worker here is a thread, since all that it does is wait for processes."""

import math
import os
import queue
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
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


class _Waiting:
    """The jobs that no worker has, by index. One that a machine cannot serve comes back for the others."""

    def __init__(self, indices: Sequence[int], workers: Sequence[Worker]) -> None:
        self._indices = list(indices)
        self._untried = defaultdict[int, set[Worker]](lambda: set(workers))
        self._changed = threading.Condition()
        self._is_closed = False

    def __len__(self) -> int:
        return len(self._indices)

    def take(self, worker: Worker) -> int | None:
        """Waits for a job that this worker has not tried. None once the run is over."""
        with self._changed:
            while not self._is_closed:
                for index in self._indices:
                    if worker in self._untried[index]:
                        self._indices.remove(index)
                        self._untried[index].remove(worker)
                        return index
                self._changed.wait()
        return None

    def hand_on(self, index: int) -> bool:
        """False if every machine has tried it."""
        with self._changed:
            if not self._untried[index]:
                return False
            self._indices.insert(0, index)
            self._changed.notify_all()
        return True

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()


def _run_one(worker: Worker, job: Job, seconds: float, on_finding: OnFinding) -> Result:
    """Saved cases need no budget."""
    if job.settings.examples == 0:
        return worker(job, on_finding)
    if seconds <= 0:
        return _not_run(job, "it got no case, since --budget was used up")
    return worker(replace(job, budget_seconds=seconds), on_finding)


class Workers:
    """Runs the jobs of one command. After an interrupt it runs no more, and gives what it has."""

    def __init__(
        self, workers: Sequence[Worker], budget_seconds: float = math.inf, searches: int = 1
    ) -> None:
        """The budget is shared evenly among the first `searches` calls of `run`."""
        self._workers, self._searches_left = workers, searches
        self._deadline = time.monotonic() + budget_seconds
        self.interrupted = False

    def run(self, jobs: Sequence[Job], on_finding: OnFinding, on_result: OnFinding) -> list[Result]:
        """The results, in the order of the jobs. Both callbacks run in the caller's thread."""
        results = [_not_run(job, "the run was stopped before it had a verdict") for job in jobs]
        news = queue.SimpleQueue[tuple[int, bool, Result | BaseException]]()
        waiting, unfinished = _Waiting(() if self.interrupted else _order(jobs), self._workers), len(jobs)
        deadline = time.monotonic() + (self._deadline - time.monotonic()) / max(1, self._searches_left)
        self._searches_left -= 1
        users = Counter(job.declared.preloads for job in jobs)

        def work(worker: Worker) -> None:
            while (index := waiting.take(worker)) is not None:
                turns = math.ceil((len(waiting) + 1) / len(self._workers))
                seconds = (deadline - time.monotonic()) / turns
                try:
                    result = _run_one(
                        worker, jobs[index], seconds, lambda so_far, i=index: news.put((i, False, so_far))
                    )
                    if result.obstacle == "machine" and waiting.hand_on(index):
                        continue
                except BaseException as error:
                    result = error
                news.put((index, True, result))

        try:
            # As daemons, they do not keep an interrupted run alive.
            for worker in self._workers:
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
            waiting.close()
        return results
