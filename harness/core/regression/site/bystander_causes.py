"""Tells an error that shows how the source behaves from one that shows only that something is not there."""

from __future__ import annotations

import os
import re
import traceback
from pathlib import Path
from types import ModuleType

from bystander_orders import ORDERS, ROOT, is_source, is_staged

PACKAGE = "package"
"""A module, a program or a shared library is not installed."""
NAME = "name"
"""A test asks for a name, a fixture or a file that this source does not have."""


def _frames(error: BaseException) -> list[traceback.FrameSummary]:
    """The error's frames, without those that only look a name up for their caller."""
    frames = traceback.extract_tb(error.__traceback__)
    return [f for f in frames if f.name != "__getattr__" and not f.filename.startswith("<frozen ")]


def _is_deliberate(error: BaseException) -> bool:
    frames = _frames(error)
    return bool(frames) and (frames[-1].line or "").startswith(("raise ", "assert ", "sys.exit("))


def _lack_of_file(error: FileNotFoundError, frame: traceback.FrameSummary) -> str | None:
    if not isinstance(error.filename, (str, os.PathLike)):
        return None
    path = os.path.abspath(error.filename)
    if is_staged(path) and Path(ORDERS["other_copy"], os.path.relpath(path, ROOT)).exists():
        return NAME
    return PACKAGE if frame.name == "_execute_child" and os.sep not in str(error.filename) else None


def _lack_of_import(error: ImportError, by_source: bool) -> str | None:
    if not str(error).startswith("cannot import name"):
        return PACKAGE
    # `from . import name` in a package says the same of a submodule that was never built.
    of_own_package = is_source(error.path or "") and Path(error.path or "").name == "__init__.py"
    return None if by_source and not of_own_package else NAME


def _own_lack(error: BaseException) -> str | None:
    frames = _frames(error)
    if not frames:
        return PACKAGE if isinstance(error, ImportError) else None
    by_source = is_source(frames[-1].filename)
    if isinstance(error, ImportError):
        return _lack_of_import(error, by_source)
    if isinstance(error, FileNotFoundError):
        return _lack_of_file(error, frames[-1])
    if isinstance(error, OSError):
        return PACKAGE if "cannot open shared object file" in str(error) else None
    if isinstance(error, AttributeError):
        of_module = isinstance(getattr(error, "obj", None), ModuleType) or re.match("module '", str(error))
        by_patch = frames[-1].filename.endswith(("mock.py", "monkeypatch.py"))
        return NAME if by_patch or (of_module and not by_source) else None
    return NAME if type(error).__name__ in ("NameError", "FixtureLookupError") and not by_source else None


def lack_behind(error: BaseException | None) -> str | None:
    """`PACKAGE`, `NAME`, or None for a true failure. The error that `error` was raised for counts too."""
    seen = []
    while error is not None and error not in seen:
        if lack := _own_lack(error):
            return lack
        seen.append(error)
        error = error.__cause__ or (error.__context__ if _is_deliberate(error) else None)
    return None


def source_fails_to_load(error: BaseException) -> bool:
    """Whether a module of the source broke as it was imported. One that refuses to load has not broken."""
    if isinstance(error, SyntaxError):
        return is_source(error.filename or "")
    modules = [frame.filename for frame in _frames(error) if frame.name == "<module>"]
    return bool(modules) and is_source(modules[-1]) and not lack_behind(error) and not _is_deliberate(error)
