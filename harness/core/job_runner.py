"""Runs a command's jobs in front of its user: with progress, notices, and findings as they come."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from .engine.hosts import host_of, start_early
from .engine.records import Job, Result
from .engine.search import OnFinding
from .engine.workers import Workers, start_workers
from .reports.console import ProgressBar, notify


class JobRunner:
    """`count` and `tx` are the values of `-n` and `--tx`. `searches` is how many calls share the budget.

    With `reports_when_stopped`, an interrupt ends the jobs and leaves the command to report what it has.
    """

    def __init__(
        self,
        count: str,
        tx: Sequence[str] | None,
        cleanup: ExitStack,
        *,
        budget_seconds: float | None = None,
        searches: int = 1,
        reports_when_stopped: bool = False,
    ) -> None:
        start_early()
        workers = start_workers(count, tx or (), cleanup)
        self.worker_count = len(workers)
        self._workers = Workers(workers, budget_seconds or math.inf, searches)
        self._reports_when_stopped = reports_when_stopped
        self._notices: set[str] = set()
        self.news_of: Callable[[Sequence[Job], Result], str | None] = lambda jobs, result: None
        """A line to show when one of the jobs is done."""

    @property
    def was_stopped(self) -> bool:
        return self._workers.interrupted

    def __call__(self, jobs: Sequence[Job], on_finding: OnFinding = lambda result: None) -> list[Result]:
        for subject in dict.fromkeys(job.side.subject for job in jobs):
            notice = host_of(subject).contents.reloading_notice
            if notice and notice not in self._notices:
                self._notices.add(notice)
                notify(notice)
        statuses: list[str] = []
        with ProgressBar("jobs", len(jobs)) as progress:

            def show(result: Result) -> None:
                with progress.hidden():
                    on_finding(result)

            def count(result: Result) -> None:
                if news := self.news_of(jobs, result):
                    with progress.hidden():
                        notify(news, style="")
                statuses.append(result.status)
                progress.show(len(statuses), len(jobs), f"{statuses.count('broken')} broken")

            results = self._workers.run(jobs, show, count)
        if self.was_stopped and not self._reports_when_stopped:
            raise KeyboardInterrupt
        return results
