"""Runs jobs as a pytest session that owes nothing to the user's folder, settings or plugins."""

import io
import os
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import pytest

from ..errors import CannotRun
from . import collection
from .records import Answer, Job, Result

_MAX_AUTO_WORKERS = 16
# Each is one word, because xdist takes a word that names an existing file for a path to send to its workers.
_PYTEST_FLAGS = (
    *("--disable-plugin-autoload", "-pxdist.plugin", f"-p{collection.__name__}"),
    *("-pno:cacheprovider", "-pno:faulthandler", "-pno:tmpdir"),
    *(f"--config-file={os.devnull}", "--rootdir=.", "--noconftest"),
    *("--capture=no", "--assert=plain", "--tb=line", "-q"),
)


@dataclass(frozen=True)
class Workers:
    """`count` local processes (None for one a core, 0 for this one), and xdist's `--tx` specifications."""

    count: int | None = None
    tx: tuple[str, ...] = ()

    def arguments(self, jobs: int) -> list[str]:
        count = self.count
        if count is None:
            cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
            count = 0 if self.tx or min(cores, jobs) == 1 else min(cores, jobs, _MAX_AUTO_WORKERS)
        specs = [*self.tx, *["popen"] * count]
        return ["--dist=load", "--maxschedchunk=1", *(f"--tx={spec}" for spec in specs)] if specs else []


class _Controller:
    def __init__(self, jobs: Sequence[Job], on_answer: Callable[[Answer], None]) -> None:
        self._jobs = jobs
        self._orders = {"jobs": collection.JOBS.dump_json(list(jobs)).decode()}
        self._on_answer = on_answer
        self.answers: dict[int, Answer] = {}
        self.trouble: str | None = None
        self.interrupted = False

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[collection.ORDERS] = self._orders

    def pytest_configure_node(self, node: Any) -> None:
        spec = node.gateway.spec
        node.workerinput.update(
            self._orders, remote=None if spec.popen else str(spec).replace("execmodel=main_thread_only//", "")
        )

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or report.failed:
            job, sent = self._jobs[int(report.nodeid)], dict(report.user_properties).get("answer")
            lost = Result(
                job.source.name, job.law, job.backend.name, "error", note=report.longreprtext[-2000:]
            )
            answer = collection.ANSWER.validate_json(str(sent)) if sent else Answer(lost)
            self.answers[int(report.nodeid)] = answer
            self._on_answer(answer)

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.trouble = excinfo.exconly()

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.interrupted = excinfo.type is KeyboardInterrupt


def run_jobs(jobs: Sequence[Job], workers: Workers, on_answer: Callable[[Answer], None]) -> list[Answer]:
    """The answers, in the order of the jobs."""
    if not jobs:
        return []
    controller, output = _Controller(jobs, on_answer), io.StringIO()
    with (
        patch.dict(os.environ, PYTEST_ADDOPTS="", PYTEST_PLUGINS=""),
        redirect_stdout(output),
        redirect_stderr(output),
    ):
        pytest.main([*_PYTEST_FLAGS, *workers.arguments(len(jobs))], plugins=[controller])
    if controller.interrupted:
        raise KeyboardInterrupt
    if len(controller.answers) < len(jobs):
        where = f" (workers: {', '.join(workers.tx)})" if workers.tx else ""
        cause = controller.trouble or output.getvalue().strip()[-1000:]
        raise CannotRun(f"only {len(controller.answers)} of {len(jobs)} jobs ran{where}: {cause}")
    return [controller.answers[index] for index in range(len(jobs))]
