"""The pytest plugin of a command-line run: each job is a test, and its answer rides back on the report."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from typing import Any

import pytest
from pydantic import TypeAdapter

from ..errors import CannotRun
from ..sources.source import Source, resolve
from .jobs import run_job
from .process import nursery
from .records import Answer, Job, Result

JOBS = TypeAdapter(list[Job])
ANSWER = TypeAdapter(Answer)
ORDERS = pytest.StashKey[dict[str, str]]()

_cleanup = ExitStack()


@cache
def _found_here(name: str) -> Source:
    return resolve(name, _cleanup)


class JobItem(pytest.Item):
    def __init__(self, *, job: Job, remote: str | None, **node: Any) -> None:
        super().__init__(**node)
        self.job = job
        self.remote = remote

    def runtest(self) -> None:
        job = self.job
        try:
            # Another machine has a cache and temporary folders of its own.
            answer = run_job(replace(job, source=_found_here(job.source.name)) if self.remote else job)
        except CannotRun as error:
            note = f"on {socket.gethostname()}: {error}"
            answer = Answer(Result(job.source.name, job.law, job.backend.name, "error", note=note))
        answer.result.worker = self.remote
        self.user_properties.append(("answer", ANSWER.dump_json(answer).decode()))


def pytest_ignore_collect() -> bool:
    return True


def pytest_collection_modifyitems(
    session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
) -> None:
    nursery()
    orders = getattr(config, "workerinput", None) or config.stash[ORDERS]
    items[:] = [
        JobItem.from_parent(session, name=job.name, nodeid=str(index), job=job, remote=orders.get("remote"))
        for index, job in enumerate(JOBS.validate_json(orders["jobs"]))
    ]


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop() -> Iterator[None]:
    with _cleanup:
        try:
            return (yield)
        finally:
            _found_here.cache_clear()
