"""A pytest plugin that writes down each test as it starts and ends, so that a crash loses nothing."""

import faulthandler
import json
import os
import sys
from collections.abc import Generator
from pathlib import Path
from types import ModuleType

import pytest

ORDERS = json.loads(os.environ["BYSTANDER_CONTROL"])
LOG = Path(ORDERS["logs"], "tests.jsonl")


def _record(test: str, outcome: str, detail: str = "") -> None:
    with LOG.open("a", encoding="utf-8") as log:
        log.write(json.dumps([test, outcome, detail[:500]]) + "\n")


def _is_import_failure(error: BaseException | None) -> bool:
    """A name that the source lacks says nothing about its behaviour, however the test asks for it."""
    while error is not None:
        lacking = isinstance(error, AttributeError) and isinstance(error.obj, ModuleType)
        if lacking or isinstance(error, ImportError):
            return True
        error = error.__cause__
    return False


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    done = {json.loads(line)[0] for line in LOG.read_text("utf-8").splitlines()}
    items[:] = [item for item in items if item.nodeid not in done]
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
    _record(nodeid, "started")
    faulthandler.dump_traceback_later(ORDERS["test_seconds"], exit=True, file=2)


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


def pytest_runtest_logfinish() -> None:
    faulthandler.cancel_dump_traceback_later()
