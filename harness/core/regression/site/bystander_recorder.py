"""A pytest plugin that writes down each test as it starts and ends, so that a crash loses nothing.

Its wrappers are of pluggy's older kind, the only one that pytest 6 and 7 are sure to have.
"""

from __future__ import annotations

import doctest
import json
import os
import sys
from collections import Counter
from collections.abc import Generator
from typing import Any

import bystander_outcomes as outcomes
import pytest
from bystander_orders import LACK_IN_CHILD, LOGS, ORDERS, ROOT, is_source

ONLY = None if ORDERS["only"] is None else set(ORDERS["only"])
ONLY_FILES = {test.partition("::")[0] for test in ONLY or ()}
DONE = set(ORDERS["done"])
# A test's mock of `open` or `json.dumps` may still stand when its report is made.
_LOG = os.open(LOGS / "tests.jsonl", os.O_WRONLY | os.O_APPEND)
_write, _dumps = os.write, json.dumps
_ids: dict[str, str] = {}


def _record(event: str, id: str = "", facts: object = None) -> None:
    _write(_LOG, _dumps([event, id, facts]).encode() + b"\n")


def _id_of(nodeid: str) -> str:
    return _ids.get(nodeid, "" if nodeid == "." else nodeid)


def _is_asked_for(nodeid: str) -> bool:
    """pytest's own `file::name` would run nothing at all if one such file could not be imported."""
    file = nodeid.partition("::")[0]
    asked = [
        id for id in ORDERS["asked"] if id.partition("::")[0] == file or f"/{file}".startswith(f"/{id}/")
    ]
    if not asked or "" in ORDERS["asked"]:
        return True
    return any(nodeid == id or nodeid.startswith((f"{id}::", f"{id}[", f"{id}/")) for id in asked)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests() -> Generator[None, Any, None]:
    _record("importing")
    result = yield
    error = result.excinfo[1] if result.excinfo else None
    if type(error).__name__ == "ConftestImportFailure" and error:
        _record("outcome", "", outcomes.of_collection(error))
    if not isinstance(error, KeyboardInterrupt):
        _record("ended")


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: Any) -> Generator[None, Any, None]:
    """Turn xdist off, if it is there: a hang or a crash must belong to one test."""
    if hasattr(config.option, "numprocesses"):
        vars(config.option).update(numprocesses=0, dist="no", distload=False, tx=[], looponfail=False)
    yield


def _finder_of(docstrings: dict[str, str]) -> Any:
    def find(finder: doctest.DocTestFinder, module: Any, *_: object, **__: object) -> list[doctest.DocTest]:
        parse = doctest.DocTestParser().get_doctest
        return [
            parse(text, dict(vars(module)), name, module.__file__, 0) for name, text in docstrings.items()
        ]

    return find


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector: Any) -> Generator[None, Any, None]:
    id, kind = _id_of(collector.nodeid), type(collector).__name__
    # Before pytest 8, a package is a kind of module.
    is_file = isinstance(collector, pytest.Module) and kind != "Package"
    has_doctests = kind == "DoctestModule" and is_source(str(ROOT / id))
    if is_file and (id in DONE or (ONLY is not None and id not in ONLY_FILES)):
        collector.collect = list
    if is_file:
        _record("importing", id)
    find = doctest.DocTestFinder.find
    if has_doctests and ORDERS["doctests"] is not None:
        doctest.DocTestFinder.find = _finder_of(ORDERS["doctests"].get(id, {}))
    result = yield
    doctest.DocTestFinder.find = find
    if result.excinfo:
        return
    report = result.get_result()
    if report.failed:
        _record("outcome", id, outcomes.of_collection(report.call.excinfo.value))
    elif report.skipped:
        _record("outcome", id, outcomes.of_skip(report))
    elif has_doctests and report.result:
        _record("doctests", id, {item.name: item.dtest.docstring for item in report.result})
    if is_file:
        _record("ended", id)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_collection_modifyitems(items: list[Any]) -> Generator[None, Any, None]:
    items[:] = [item for item in items if _is_asked_for(item.nodeid)]
    counts: Counter[str] = Counter()
    for nodeid in dict.fromkeys(item.nodeid for item in items):
        id = outcomes.portable(nodeid)
        counts[id] += 1
        _ids[nodeid] = id if counts[id] == 1 else f"{id} #{counts[id]}"
    yield
    deselected = set(_ids.values()) - {_id_of(item.nodeid) for item in items}
    items[:] = [item for item in items if ONLY is None or _id_of(item.nodeid) in ONLY]
    selected = [_id_of(item.nodeid) for item in items]
    _record("collected", "", {"selected": selected, "deselected": sorted(deselected)})
    # A test may end the process before the exit handler can run.
    sys.modules["sitecustomize"].log_modules()


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_protocol(item: Any) -> Generator[None, Any, None]:
    LACK_IN_CHILD.unlink(missing_ok=True)
    _record("running", _id_of(item.nodeid))
    result = yield
    if not result.excinfo:
        _record("ended", _id_of(item.nodeid))


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: Any, call: Any) -> Generator[None, Any, None]:
    report = (yield).get_result()
    has_lack = os.access(LACK_IN_CHILD, os.F_OK)
    lack_in_child = json.loads(LACK_IN_CHILD.read_text()) if has_lack else []
    report.bystander = outcomes.of_phase(item, call, report, lack_in_child)


def pytest_runtest_logreport(report: Any) -> None:
    # A plugin that runs tests in a child process makes a report of its own when that crashes.
    facts = getattr(report, "bystander", {"outcome": "failed"} if report.failed else None)
    subtest = getattr(report, "context", None)
    if facts and subtest and report.failed:
        facts = {**facts, "step": None, "failed_subtests": [outcomes.portable(repr(subtest))]}
    if facts and report.outcome != "rerun" and (report.failed or not subtest):
        _record("outcome", _id_of(report.nodeid), facts)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionfinish() -> None:
    _record("exiting")
