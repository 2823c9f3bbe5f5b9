"""Sees whether a user's law runs anything that could fail it. One that never does has not held."""

import ast
import linecache
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Any

from ..core.loading.importing import current_finder
from ..core.subjects import HARNESS_FOLDERS, is_library

_CHECKING_CALL = re.compile(r"assert|expect|check|verify|validate|raises|warns|fail|compare", re.IGNORECASE)


def _is_a_check(node: ast.AST, in_a_gate: bool) -> bool:
    """A subject's own `raise` only refuses its arguments, unless it is an assertion in other words."""
    match node:
        case ast.Assert():
            return True
        case ast.Raise():
            return in_a_gate or bool(re.search("Assertion|Violation", ast.unparse(node)))
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return bool(_CHECKING_CALL.search(name) if in_a_gate else name.startswith(("assert", "expect")))
        case ast.Try() if any(isinstance(handler.body[-1], ast.Return) for handler in node.handlers):
            return in_a_gate  # It may have expected that exception, and fail further down without it.
        case ast.If() | ast.Try() | ast.Match():
            # The test of an `if` is a check if a branch fails outright.
            blocks = [*ast.iter_child_nodes(node)]
            blocks += [each for block in blocks if not isinstance(block, ast.stmt) for each in _body(block)]
            return any(_fails_outright(each, in_a_gate) for each in blocks)
    return False


def _body(node: ast.AST) -> list[ast.stmt]:
    return node.body if isinstance(node, ast.ExceptHandler | ast.match_case) else []


def _fails_outright(node: ast.AST, in_a_gate: bool) -> bool:
    match node:
        case ast.Raise():
            return "Unsupported" not in ast.unparse(node) and _is_a_check(node, in_a_gate)
        case ast.Assert(test=ast.Constant(value=value)):
            return not value
        case ast.Expr(value=ast.Call(func=ast.Name(id="fail") | ast.Attribute(attr="fail"))):
            return True
    return False


@cache
def _checking_lines(file: str) -> frozenset[int]:
    finder = current_finder()
    in_a_gate = finder is None or file in finder.gate_files
    is_ours = not in_a_gate and file.startswith(HARNESS_FOLDERS)
    if not in_a_gate and not is_ours and is_library(file):
        return frozenset()
    nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
    # The harness's own asserts guard the harness.
    checks = (n for n in nodes if _is_a_check(n, in_a_gate) and not (is_ours and isinstance(n, ast.Assert)))
    return frozenset(node.lineno for node in checks)  # pyright: ignore[reportAttributeAccessIssue]


class Evidence:
    """Lines are traced only until the first check, so a law's later cases run at full speed."""

    found = False

    def _trace(self, frame: FrameType, event: str, argument: object) -> Any:
        lines = _checking_lines(frame.f_code.co_filename)
        self.found |= event == "line" and frame.f_lineno in lines
        return self._trace if lines and not self.found else None

    @contextmanager
    def watching(self) -> Iterator[None]:
        tracer = sys.gettrace()
        if not self.found:
            sys.settrace(self._trace)
        try:
            yield
        finally:
            sys.settrace(tracer)
