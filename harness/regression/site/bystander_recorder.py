"""A pytest plugin that writes down each test as it starts and ends, so that a crash loses nothing."""

import faulthandler
import json
import os
import sys
import traceback
from collections.abc import Generator
from pathlib import Path
from types import ModuleType

import pytest

ORDERS = json.loads(os.environ["BYSTANDER_CONTROL"])
LOG = Path(ORDERS["logs"], "tests.jsonl")
LAST_EVENTS = {id: event for id, event, _ in map(json.loads, LOG.read_text("utf-8").splitlines())}
# Importing a large library takes longer than a short limit for one test.
IMPORT_SECONDS = 5 * ORDERS["test_seconds"]
STDERR = os.dup(2)


def _record(test: str, outcome: str, detail: str = "") -> None:
    with LOG.open("a", encoding="utf-8") as log:
        log.write(json.dumps([test, outcome, detail[:500]]) + "\n")


def _lacks(error: BaseException) -> bool:
    if isinstance(error, FileNotFoundError) and isinstance(error.filename, str):
        path = Path(os.path.abspath(error.filename))
        return (
            path.is_relative_to(ORDERS["root"])
            and (ORDERS["home"] / path.relative_to(ORDERS["root"])).exists()
        )
    if isinstance(error, AttributeError):
        innermost = traceback.extract_tb(error.__traceback__)[-1].filename
        return isinstance(error.obj, ModuleType) or innermost.endswith(("mock.py", "monkeypatch.py"))
    return isinstance(error, ImportError)


def _is_import_failure(error: BaseException | None) -> bool:
    """A name or a file that only today's tree has says nothing of behaviour, however a test asks for it."""
    return error is not None and (_lacks(error) or _is_import_failure(error.__cause__))


def _begin(id: str, activity: str, seconds: float) -> None:
    _record(id, activity)
    faulthandler.dump_traceback_later(seconds, exit=True, file=STDERR)


def _end(id: str) -> None:
    faulthandler.cancel_dump_traceback_later()
    _record(id, "ended")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests() -> Generator[None, None, None]:
    _begin("", "importing", IMPORT_SECONDS)
    try:
        return (yield)
    finally:
        _end("")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    if not isinstance(collector, pytest.Module):
        return (yield)
    if LAST_EVENTS.get(collector.nodeid) == "importing":
        collector.collect = list  # It hung in an earlier process, and would again.
        return (yield)
    _begin(collector.nodeid, "importing", IMPORT_SECONDS)
    report = yield
    _end(collector.nodeid)
    return report


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items[:] = [item for item in items if item.nodeid not in LAST_EVENTS]
    # A test may end the process before the exit handler can run.
    sys.modules["sitecustomize"].log_modules()


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if report.failed:
        _record(
            report.nodeid,
            "not importable",
            report.longreprtext.strip().splitlines()[-1].removeprefix("E").strip(),
        )


def pytest_runtest_logstart(nodeid: str) -> None:
    _begin(nodeid, "running", ORDERS["test_seconds"])


@pytest.hookimpl(trylast=True)
def pytest_exception_interact(node: pytest.Item | pytest.Collector) -> None:
    """pytest stops the timer at a failure, and the teardown is still to come."""
    if isinstance(node, pytest.Item):
        faulthandler.dump_traceback_later(ORDERS["test_seconds"], exit=True, file=STDERR)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed:
        error = call.excinfo.value if call.excinfo else None
        detail = call.excinfo.exconly() if call.excinfo else report.longreprtext
        _record(item.nodeid, "not importable" if _is_import_failure(error) else "failed", detail)
    elif report.skipped or report.when == "call":
        _record(item.nodeid, report.outcome)
    return report


def pytest_runtest_logfinish(nodeid: str) -> None:
    _end(nodeid)
