"""Sees whether a user's law runs anything that could fail it. One that never does has not held."""

import ast
import linecache
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from ..core.loading import new_syntax
from ..core.loading.importing import current_finder
from ..core.subjects import HARNESS_FOLDERS, is_library

_CHECKER = re.compile(r"_*(assert|check|verify|validate|expect|compare)($|_|[A-Z])")
_LIBRARYS_CHECKER = re.compile(r"assert|raises$|warns$|grad.*check$|check_(call|output|returncode)$")


class _Lines(NamedTuple):
    asserts: set[int]
    failures: set[int]
    """These fail a law outright, so a function that holds one is a check, whichever way it branches."""
    raises: set[int]


def _is_a_gate(file: str) -> bool:
    finder = current_finder()
    return finder is None or file in finder.gate_files


def _is_a_librarys(file: str) -> bool:
    return is_library(file) and not file.startswith(HARNESS_FOLDERS) and not _is_a_gate(file)


@cache
def _lines_of(file: str) -> _Lines:
    lines = _Lines(set(), set(), set())
    source = "" if _is_a_librarys(file) or not file.endswith(".py") else "".join(linecache.getlines(file))
    for node in ast.walk(new_syntax.parse(source, file)[0]):
        match node:
            case ast.Assert(test=ast.Constant(value=False | 0)) | ast.Call(func=ast.Attribute(attr="fail")):
                lines.failures.add(node.lineno)
            case ast.Assert() if _is_a_gate(file) or not file.startswith(HARNESS_FOLDERS):
                lines.asserts.add(node.lineno)
            case ast.Raise() if "Unsupported" not in (text := ast.unparse(node)):
                # A subject's `raise` only refuses its arguments, unless it is an assertion in other words.
                is_a_failure = _is_a_gate(file) or re.search("Assertion|Violation", text)
                (lines.failures if is_a_failure else lines.raises).add(node.lineno)
    return lines


@cache
def _can_fail_a_law(code: CodeType) -> bool:
    lines, own = _lines_of(code.co_filename), {line for _, _, line in code.co_lines()}
    is_a_checker = _CHECKER.match(code.co_name) and not code.co_filename.startswith(HARNESS_FOLDERS)
    return bool(own & lines.failures or (is_a_checker and own & lines.raises))


def _is_a_check(frame: FrameType) -> bool:
    """Of a function that has just been called."""
    code = frame.f_code
    if _is_a_librarys(code.co_filename):
        # What another process checks is not seen.
        if frame.f_globals.get("__name__") == "multiprocessing.process" and code.co_name == "start":
            return True
        is_called_by_a_user = frame.f_back and not _is_a_librarys(frame.f_back.f_code.co_filename)
        return bool(is_called_by_a_user and _LIBRARYS_CHECKER.match(code.co_name))
    # As in `if a != b: report_mismatch(a, b)`.
    named = map(frame.f_globals.get, code.co_names if _is_a_gate(code.co_filename) else ())
    return any(map(_can_fail_a_law, [code, *(f.__code__ for f in named if type(f) is FunctionType)]))


class Evidence:
    """Calls are traced only until the first check, so a law's later cases run at full speed."""

    found = False

    def _trace(self, frame: FrameType, event: str, argument: object) -> Any:
        if self.found:
            return None
        asserts = _lines_of(frame.f_code.co_filename).asserts
        if (event == "call" and _is_a_check(frame)) or (event == "line" and frame.f_lineno in asserts):
            self.found = True
        return self._trace if asserts else None

    @contextmanager
    def watching(self) -> Iterator[None]:
        tracer, threads_tracer = sys.gettrace(), threading.gettrace()
        if not self.found:
            threading.settrace(self._trace)
            sys.settrace(self._trace)
        try:
            yield
        finally:
            sys.settrace(tracer)
            threading.settrace(threads_tracer)
