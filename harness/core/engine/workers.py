"""Shares jobs among workers. A worker here is a thread, since all that it does is wait for processes."""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from ..errors import CannotRun
from .jobs import run_job
from .records import Job, Result

Worker = Callable[[Job], Result]
RunJobs = Callable[[Sequence[Job]], list[Result]]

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


def _order(jobs: Sequence[Job]) -> list[int]:
    """The longest go first, so that no worker is left alone with one at the end.

    Of the jobs that share a slow import, one goes before all, so that no other worker waits for it. A law's
    first backend goes before its others, which reuse its cases.
    """
    importers = {(job.side, job.declared.preloads): i for i, job in enumerate(jobs) if job.declared.preloads}
    first = set(importers.values())

    def rank(index: int) -> tuple[bool, bool, bool]:
        backend, backends = jobs[index].side.backend, jobs[index].declared.backends
        return index not in first, backend != "interpreter", backend not in backends[:1]

    return sorted(range(len(jobs)), key=rank)


def _share(
    jobs: Sequence[Job], workers: Sequence[Worker], on_result: Callable[[Result], None]
) -> list[tuple[Worker, Result]]:
    finished = queue.SimpleQueue[tuple[int, Worker, Result | BaseException]]()
    waiting = deque(_order(jobs))

    def work(worker: Worker) -> None:
        while True:
            try:
                index = waiting.popleft()
            except IndexError:
                return
            try:
                finished.put((index, worker, worker(jobs[index])))
            except BaseException as error:
                finished.put((index, worker, error))
                return

    # As daemons, they do not keep an interrupted run alive.
    for worker in workers[: len(jobs)]:
        threading.Thread(target=work, args=[worker], daemon=True).start()
    done: dict[int, tuple[Worker, Result]] = {}
    try:
        while len(done) < len(jobs):
            index, worker, result = finished.get()
            if isinstance(result, BaseException):
                raise result
            done[index] = (worker, result)
            on_result(result)
    finally:
        waiting.clear()
    return [done[index] for index in range(len(jobs))]


def run_jobs(
    jobs: Sequence[Job], workers: Sequence[Worker], on_result: Callable[[Result], None] = lambda result: None
) -> list[Result]:
    """The results, in the order of the jobs. A job that one machine cannot serve goes to the others."""
    done = _share(jobs, workers, on_result)
    results = []
    for first, result in done:
        for other in dict.fromkeys(workers):
            if result.cause == "machine" and other is not first:
                result = other(result.job)
        results.append(result)
    return results
