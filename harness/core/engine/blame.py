"""Decides whose fault an exception is. Only the subject's is a finding."""

import linecache
import re
import sys
import textwrap
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from ....properties.expect import Violation
from ..errors import CannotRun, KernelFault, Lacking
from ..loading.asserts import Assertion
from ..subjects import HARNESS_FOLDERS, is_library
from .records import Failure

_MAX_VALUE_LENGTH = 300
_PRINTED_FRAME = re.compile(r'File "(.+)", line (\d+), in (.+)')


def _chain(
    error: BaseException, counts: Callable[[BaseException], bool] = lambda link: True
) -> list[BaseException]:
    """The error, its causes, a group's members, and for each link that `counts`, what it interrupted."""
    links = [error]
    for link in links:
        behind = list(link.exceptions) if isinstance(link, BaseExceptionGroup) else []
        if link.__cause__ is not None:
            behind.append(link.__cause__)
        elif link.__context__ is not None and not link.__suppress_context__ and counts(link):
            behind.append(link.__context__)
        links += [new for new in behind if not any(new is old for old in links)]
    return links


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its text cannot be shown)"


def _sentence(error: BaseException) -> str:
    text = str(error) if isinstance(error, CannotRun) else f"{type(error).__name__}: {_message(error)}"
    return textwrap.shorten(text[:2000], 600, placeholder=" ...")


def _show(value: object) -> str:
    try:
        text = " ".join(line.strip() for line in repr(value).splitlines())
    except Exception:
        return f"a {type(value).__name__}"
    half = _MAX_VALUE_LENGTH // 2
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:half]} ... {text[-half:]}"


def _text(value: object) -> str:
    """A finding leaves this process, so it may hold none of the subject's objects."""
    return value if type(value) is str else _show(value)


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
        """The subject's last frames on the way to the error. With none, it is not the subject's."""
        frames: list[tuple[str, int, str]] = []
        for link in _chain(error, self._is_outside_gates_handler):
            frames += [
                (frame.f_code.co_filename, line, frame.f_code.co_name)
                for frame, line in traceback.walk_tb(link.__traceback__)
                if self._runs_subject(frame)
            ]
            if type(link).__name__.endswith("RemoteTraceback"):  # A worker process sends its stack as text.
                frames += [frame for frame in _PRINTED_FRAME.findall(str(link)) if self._owns(frame[0])]
        # A name that the gate misspelt, or a wrong argument, passes through `__getattr__` or an inherited
        # `__call__` and reaches none of the subject's work.
        reached_work = any(self._owns(file) and name != "__getattr__" for file, _, name in frames)
        if isinstance(error, AttributeError | TypeError) and not reached_work:
            return ()
        return tuple(dict.fromkeys(f"{file}:{line} in {name}" for file, line, name in frames))[-3:]

    def _is_outside_gates_handler(self, error: BaseException) -> bool:
        """What a gate catches, it expects. A typo in its handler is its own."""
        catcher = traceback.extract_tb(getattr(error.__context__, "__traceback__", None), limit=1)
        return not any(self._is_users(frame.filename) and not self._owns(frame.filename) for frame in catcher)

    def _is_users(self, file: str) -> bool:
        ours_or_library = is_library(file) or file.startswith(HARNESS_FOLDERS)
        return self._owns(file) or file.endswith("_gate.py") or not ours_or_library

    def _users_frames(self, error: BaseException) -> list[traceback.FrameSummary]:
        """The frames in gates and in the subject, outermost first."""
        return [f for f in traceback.extract_tb(error.__traceback__) if self._is_users(f.filename)]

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
            what, expected, actual = map(_text, (error.what, error.expected, error.actual))
            return Failure("violation", what, expected, actual, detail=tuple(map(_text, error.detail)))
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
    asked_for = any(name.startswith("assert") for name in names) or "/_pytest/" in innermost
    return isinstance(error, AssertionError) and (asked_for or not is_library(innermost))


def _restates(error: BaseException) -> bool:
    """Whether a handler raised it in the place of what it caught. A fallback that fails does not."""
    caught = getattr(error.__context__, "__traceback__", None)
    frames = list(traceback.walk_tb(error.__traceback__))
    if caught is None or not frames:
        return True
    frame, line = frames[-1]
    return frame is caught.tb_frame and "raise " in linecache.getline(frame.f_code.co_filename, line)


def is_for_want_of_something(error: BaseException) -> bool:
    """A missing package, a stand-in that a library refused, or what the machine or the interpreter lacks."""
    for link in _chain(error, _restates):
        frames, text = traceback.extract_tb(link.__traceback__), _message(link)
        in_interpreter = bool(frames) and frames[-1].filename.endswith("triton/runtime/interpreter.py")
        if isinstance(link, ImportError) or "StandIn" in text or "CUDA out of memory" in text:
            return True
        if isinstance(link, NotImplementedError) and in_interpreter:
            return True
    return False
