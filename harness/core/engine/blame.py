"""Decides whose fault an exception is. Only the subject's is a finding."""

import linecache
import sys
import textwrap
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from ....properties.expect import Violation
from ..errors import CannotRun, KernelFault, Lacking
from ..loading.asserts import Assertion
from ..subjects import HARNESS_FOLDERS, is_library
from .records import Failure

_MAX_VALUE_LENGTH = 300


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _sentence(error: BaseException) -> str:
    text = str(error) if isinstance(error, CannotRun) else f"{type(error).__name__}: {error}"
    return textwrap.shorten(text[:2000], 600, placeholder=" ...")


def _show(value: object) -> str:
    try:
        text = " ".join(line.strip() for line in repr(value).splitlines())
    except Exception:
        return f"a {type(value).__name__}"
    half = _MAX_VALUE_LENGTH // 2
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:half]} ... {text[-half:]}"


def _first_difference(actual: Any, expected: Any, index: str = "") -> str | None:
    """Long values are cut short and tensors print few digits, so two that differ may look alike."""
    if hasattr(actual, "tolist") and hasattr(expected, "tolist"):
        actual, expected = actual.tolist(), expected.tolist()
    if isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
        pairs = enumerate(zip(actual, expected, strict=False))
        return next(filter(None, (_first_difference(a, b, f"{index}[{i}]") for i, (a, b) in pairs)), None)
    if index and isinstance(actual, int | float | str) and actual != expected:
        return f"they first differ at {index}: {_show(actual)} against {_show(expected)}"
    return None


def _failed_assert(assertion: Assertion, where: tuple[str, ...]) -> Failure:
    values = [value for _, value in assertion.operands]
    detail = [] if assertion.message is None else [str(assertion.message)]
    if len(values) == 2 and (" == " in assertion.source or "equal(" in assertion.source):
        detail += filter(None, [_first_difference(*values)])
    if assertion.relation is None:
        detail += [f"{source} is {_show(value)}" for source, value in assertion.operands]
        expected, actual = "true", "false"
    else:
        expected, actual = assertion.relation + _show(values[1]), _show(values[0])
    return Failure("violation", assertion.source, expected, actual, where=where, detail=tuple(detail))


class Blame:
    def __init__(self, owns: Callable[[str], bool]) -> None:
        self._owns = owns

    def _runs_subject(self, frame: FrameType) -> bool:
        """Its own code, or a library's method that one of its classes inherits, such as `load_state_dict`."""
        file = frame.f_code.co_filename
        if not is_library(file) or file.startswith(HARNESS_FOLDERS):
            return self._owns(file)
        modules = (sys.modules.get(base.__module__) for base in type(frame.f_locals.get("self")).__mro__)
        files = (file, *(getattr(module, "__file__", None) for module in modules))
        return any(isinstance(file, str) and self._owns(file) for file in files)

    def _where(self, error: BaseException) -> tuple[str, ...]:
        frames = (pair for link in _chain(error) for pair in traceback.walk_tb(link.__traceback__))
        own = (
            f"{f.f_code.co_filename}:{line} in {f.f_code.co_name}"
            for f, line in frames
            if self._runs_subject(f)
        )
        return tuple(dict.fromkeys(own))[-3:]

    def _users_frames(self, error: BaseException) -> list[traceback.FrameSummary]:
        """The frames in gates and in the subject, outermost first."""
        frames = traceback.extract_tb(error.__traceback__)
        return [
            frame
            for frame in frames
            if self._owns(frame.filename)
            or frame.filename.endswith("_gate.py")
            or not (is_library(frame.filename) or frame.filename.startswith(HARNESS_FOLDERS))
        ]

    def error(self, error: BaseException) -> CannotRun:
        """For what is not the subject's fault: the cause, with its file and line."""
        frames = self._users_frames(error)
        if not frames and not isinstance(error, CannotRun):
            frames = traceback.extract_tb(error.__traceback__)
        place = f" (at {frames[-1].filename}:{frames[-1].lineno})" if frames else ""
        if isinstance(error, SyntaxError):
            return CannotRun(f"SyntaxError: {error.msg} (at {error.filename}:{error.lineno})")
        missing = next((link for link in _chain(error) if isinstance(link, ImportError)), None)
        if missing is not None and missing is not error:
            return Lacking(f"{_sentence(error)}, after {_sentence(missing)}{place}")
        kind = Lacking if missing or isinstance(error, AttributeError | Lacking) else CannotRun
        return kind(_sentence(error) + place)

    def failure(self, error: BaseException) -> Failure:
        """Raises `CannotRun` unless the subject is at fault."""
        where = self._where(error)
        if isinstance(error, Violation):
            return Failure("violation", error.what, error.expected, error.actual, detail=error.detail)
        if isinstance(error, KernelFault):
            return Failure("violation", error.what, error.expected, error.actual, where=where)
        if isinstance(error, CannotRun) or is_for_want_of_something(error):
            raise self.error(error)
        frames = self._users_frames(error)
        at = tuple(f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames[-1:])
        if isinstance(error, AssertionError) and error.args and isinstance(error.args[0], Assertion):
            return _failed_assert(error.args[0], at)
        if where:
            return Failure("exception", "a valid call", "an answer", _sentence(error), where=where)
        if frames and _is_a_failed_check(error):
            source = linecache.getline(frames[-1].filename, frames[-1].lineno or 0).strip()
            detail = tuple(line for line in str(error).splitlines()[:20] if line)
            return Failure("violation", source, "a pass", "a failure", where=at, detail=detail)
        raise self.error(error)


def _is_a_failed_check(error: BaseException) -> bool:
    """As from `torch.testing.assert_close` or `pytest.raises`, and not from an `assert` inside a library."""
    if type(error).__name__ == "Failed":
        return True
    names = (frame.name for frame in traceback.extract_tb(error.__traceback__))
    innermost = traceback.extract_tb(error.__traceback__)[-1].filename
    asked_for = any(name.startswith("assert") for name in names) or not is_library(innermost)
    return isinstance(error, AssertionError) and asked_for


def is_for_want_of_something(error: BaseException) -> bool:
    """A missing package, a stand-in that a library refused, or what the machine or the interpreter lacks."""
    for link in _chain(error):
        frames = traceback.extract_tb(link.__traceback__)
        in_interpreter = bool(frames) and frames[-1].filename.endswith("triton/runtime/interpreter.py")
        if isinstance(link, ImportError) or "StandIn" in str(link) or "CUDA out of memory" in str(link):
            return True
        if isinstance(link, NotImplementedError) and in_interpreter:
            return True
    return False
