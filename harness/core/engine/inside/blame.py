"""Decides whose fault an exception is. Only the subject's is a finding."""

import linecache
import re
import sys
import textwrap
import traceback
from collections.abc import Callable
from types import FrameType

from .....properties.expect import Violation
from .....properties.kit.finding import Broken, Finding, Way
from ...errors import CannotRun, KernelFault, Lacking
from ...loading.asserts import Assertion
from ...loading.dummies import may_lack_it_for_a_stand_in
from ...subjects import HARNESS_FOLDERS, is_library
from . import failed_asserts
from .failed_asserts import text_of

_PRINTED_FRAME = re.compile(r'File "(.+)", line (\d+), in (.+)')
_INTERPRETERS_FILES = ("triton/runtime/interpreter.py", "kernels/device_math.py")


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


def _text(value: object) -> str:
    return value if type(value) is str else text_of(value)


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

    def _subjects_frames(self, error: BaseException) -> list[tuple[str, int, str]]:
        return [
            (frame.f_code.co_filename, line, frame.f_code.co_name)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if self._runs_subject(frame)
        ]

    def _where(self, error: BaseException) -> tuple[str, ...]:
        """The subject's last frames on the way to the error. With none, it is not the subject's."""
        frames: list[tuple[str, int, str]] = []
        for link in _chain(error, self._is_outside_gates_handler):
            frames += self._subjects_frames(link)
            if type(link).__name__.endswith("RemoteTraceback"):  # A worker process sends its stack as text.
                frames += [frame for frame in _PRINTED_FRAME.findall(str(link)) if self._owns(frame[0])]
        # A name that the gate misspelt, or a wrong argument, passes through `__getattr__` or an inherited
        # `__call__` and reaches none of the subject's work.
        reached_work = any(self._owns(file) and name != "__getattr__" for file, _, name in frames)
        if isinstance(error, AttributeError | TypeError) and not reached_work:
            return ()
        if error.__cause__ is None and not _restates(error):  # A fallback failed, at a line of its own.
            frames = self._subjects_frames(error) or frames
        return tuple(dict.fromkeys(f"{file}:{line} in {name}" for file, line, name in frames))[-3:]

    def _is_outside_gates_handler(self, error: BaseException) -> bool:
        """What a gate catches, it expects. A typo in its handler is its own."""
        catcher = traceback.extract_tb(getattr(error.__context__, "__traceback__", None), limit=1)
        return not any(self.is_users(frame.filename) and not self._owns(frame.filename) for frame in catcher)

    def is_users(self, file: str) -> bool:
        ours_or_library = is_library(file) or file.startswith(HARNESS_FOLDERS)
        return self._owns(file) or file.endswith("_gate.py") or not ours_or_library

    def _users_frames(self, error: BaseException) -> list[traceback.FrameSummary]:
        """The frames in gates and in the subject, outermost first."""
        return [f for f in traceback.extract_tb(error.__traceback__) if self.is_users(f.filename)]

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

    def is_a_failed_check(self, error: BaseException) -> bool:
        """An `assert` of the gate's, or the like, as against an exception."""
        if isinstance(error, Violation) or _assertion_of(error):
            return True
        return _is_from_a_check(error) and bool(self._users_frames(error)) and not self._where(error)

    def findings(self, error: BaseException, *, is_the_subjects: bool = False) -> list[Finding]:
        """Raises `CannotRun` unless the subject is at fault, as it is if its code is on the stack.

        With `is_the_subjects` it need not be. Even then, a name that the gate misspelt is no finding.
        """
        if isinstance(error, Broken):
            return list(error.findings)
        if isinstance(error, Violation):
            what, expected, actual = map(_text, (error.what, error.expected, error.actual))
            return [Finding(Way.VALUE, what, expected, actual, detail=tuple(map(_text, error.detail)))]
        where = self._where(error)
        if isinstance(error, KernelFault):
            return [Finding(Way.VALUE, error.what, error.expected, error.actual, where=where)]
        if isinstance(error, CannotRun) or is_missing_dependency(error):
            raise self.error(error)
        frames = self._users_frames(error)
        at = tuple(f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames[-1:])
        if assertion := _assertion_of(error):
            return failed_asserts.findings_of(assertion, at)
        if self.is_a_failed_check(error):
            source = linecache.getline(frames[-1].filename, frames[-1].lineno or 0).strip()
            detail = tuple(line for line in str(error).splitlines()[:20] if line)
            return [Finding(Way.VALUE, source, "a pass", "a failure", source, where=at, detail=detail)]
        if where or (is_the_subjects and not isinstance(error, NameError)):
            sentence, name = _sentence(error), type(error).__name__
            return [
                Finding(
                    Way.EXCEPTION, "a valid call", "an answer", sentence, exception=name, where=where or at
                )
            ]
        raise self.error(error)


def _assertion_of(error: BaseException) -> Assertion | None:
    first = error.args[0] if isinstance(error, AssertionError) and error.args else None
    return first if isinstance(first, Assertion) else None


def _is_from_a_check(error: BaseException) -> bool:
    """As from `torch.testing.assert_close` or `pytest.raises`, and not from an `assert` inside a library."""
    if type(error).__name__ == "Failed":
        return True
    if not isinstance(error, AssertionError):
        return False
    names = (frame.name for frame in traceback.extract_tb(error.__traceback__))
    innermost = traceback.extract_tb(error.__traceback__)[-1].filename
    asked_for = any(name.startswith("assert") for name in names) or "/_pytest/" in innermost
    return asked_for or not is_library(innermost)


def _restates(error: BaseException) -> bool:
    """Whether a handler raised it in the place of what it caught. A fallback that fails does not."""
    caught = getattr(error.__context__, "__traceback__", None)
    frames = list(traceback.walk_tb(error.__traceback__))
    if caught is None or not frames:
        return True
    frame, line = frames[-1]
    return frame is caught.tb_frame and "raise " in linecache.getline(frame.f_code.co_filename, line)


def is_missing_dependency(error: BaseException) -> bool:
    """A missing package, a stand-in that a library refused, or what the machine or the interpreter lacks."""
    for link in _chain(error, _restates):
        frames, text = traceback.extract_tb(link.__traceback__), _message(link)
        in_interpreter = bool(frames) and frames[-1].filename.endswith(_INTERPRETERS_FILES)
        if isinstance(link, ImportError) or "StandIn" in text or "CUDA out of memory" in text:
            return True
        if may_lack_it_for_a_stand_in(link) or (isinstance(link, NotImplementedError) and in_interpreter):
            return True
    return False
