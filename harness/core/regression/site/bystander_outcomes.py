"""Turns pytest's reports into the fields of an `Ending`."""

from __future__ import annotations

import ast
import inspect
import linecache
import re
import traceback
from typing import Any

import pytest
from bystander_causes import PACKAGE, lack_behind, source_fails_to_load
from bystander_orders import ORDERS

_SETUP_STEP, _TEARDOWN_STEP = -1, 10**9
_MAX_DETAIL_CHARACTERS = 500


def portable(text: str) -> str:
    """The text without what differs between runs: the temporary copy's path, and objects' addresses."""
    for root in ORDERS["import_roots"]:
        text = text.replace(root + "/", "")
    return re.sub(r" at 0x[0-9a-f]+>", ">", text.replace(ORDERS["root"], "."))


def _unwrapped(error: BaseException) -> BaseException:
    """The error behind pytest's and doctest's wrappers, whose types are private."""
    kind = type(error).__name__
    if kind in ("CollectError", "ConftestImportFailure") and error.__cause__:
        return _unwrapped(error.__cause__)
    if kind == "MultipleDoctestFailures":
        return _unwrapped(vars(error)["failures"][0])
    return vars(error)["exc_info"][1] if kind == "UnexpectedException" else error


def _detail(error: BaseException) -> str:
    if type(error).__name__ == "DocTestFailure":
        example, got = vars(error)["example"], vars(error)["got"]
        text = f"{example.source.strip()} gave {got.strip()}, not {example.want.strip()}"
    elif isinstance(error, SyntaxError):
        text = f"SyntaxError: {error}"
    else:
        text = "".join(traceback.format_exception_only(type(error), error)).strip()
    return portable(text)[:_MAX_DETAIL_CHARACTERS]


def _line_in_test(item: Any, error: BaseException) -> int | None:
    """The line of the test's function at which it failed. A loop or a `with` counts as its first line."""
    if hasattr(item, "dtest"):
        example = getattr(getattr(error, "failures", [error])[0], "example", None)
        return example.lineno if example else None
    code = getattr(inspect.unwrap(getattr(item, "function", print)), "__code__", None)
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code is code]
    if code is None or not lines:
        return None
    module = ast.parse("".join(linecache.getlines(code.co_filename)))
    # In these, an earlier line can run later: on the next turn, or when the block is left.
    unordered = (ast.For, ast.AsyncFor, ast.While, ast.With, ast.AsyncWith)
    blocks = [node for node in ast.walk(module) if isinstance(node, unordered)]
    starts = [block.lineno for block in blocks if block.lineno <= lines[0] <= (block.end_lineno or 0)]
    return min([lines[0], *starts])


def of_collection(error: BaseException) -> dict[str, Any]:
    error = _unwrapped(error)
    outcome = "failed" if source_fails_to_load(error) else "not importable"
    return {"outcome": outcome, "detail": _detail(error), "ran": False}


def of_skip(report: Any) -> dict[str, Any]:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else getattr(report, "wasxfail", "")
    return {"outcome": "skipped", "detail": portable(reason)[:_MAX_DETAIL_CHARACTERS], "ran": False}


def of_phase(item: Any, call: Any, report: Any, lack_in_child: list[str]) -> dict[str, Any] | None:
    """How a test's setup, body or teardown ended, or None if that says nothing.

    `lack_in_child` is empty, or the kind and the message of a lack that ended one of the test's processes.
    """
    raised = call.excinfo.value if call.excinfo else None
    # pytest fails a test that passes against a strict `xfail` or an `expectedFailure`.
    passed_unexpectedly = report.failed and report.longreprtext.startswith(
        ("[XPASS(strict)]", "Unexpected success", "Failed: Unexpected success")
    )
    if report.passed or passed_unexpectedly:
        return {"outcome": "passed"} if report.when == "call" else None
    if report.skipped and "[NOTRUN]" in getattr(report, "wasxfail", "[NOTRUN]"):
        return of_skip(report)
    if raised is None:
        return {"outcome": "failed", "detail": portable(report.longreprtext)[:_MAX_DETAIL_CHARACTERS]}
    error = _unwrapped(raised)
    lack, detail = lack_behind(error), _detail(error)
    if lack_in_child and not lack:
        lack, detail = lack_in_child[0], portable(lack_in_child[1])
    steps = {"setup": _SETUP_STEP, "teardown": _TEARDOWN_STEP}
    step = steps[report.when] if report.when in steps else _line_in_test(item, raised)
    if report.skipped:
        declared = isinstance(error, pytest.xfail.Exception)
        return {"outcome": "skipped" if lack else "xfailed", "detail": detail, "ran": not declared}
    outcome = "not importable" if lack else "failed"
    return {"outcome": outcome, "detail": detail, "step": step, "lacks_package": lack == PACKAGE}
