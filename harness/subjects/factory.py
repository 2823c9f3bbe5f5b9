"""A user's own adapter, named as `package.module:factory` or `file.py:factory`."""

import importlib
import importlib.util
import sys
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any


def _import(name: str) -> ModuleType:
    if not name.endswith(".py"):
        return importlib.import_module(name)
    path = Path(name)
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def call_factory(target: str) -> Any:
    module, _, attribute = target.rpartition(":")
    subject = reduce(getattr, attribute.split("."), _import(module))()  # pyright: ignore[reportCallIssue]
    if hasattr(subject, "new_arena"):
        required = ("features", "scorings", "comparable", "build")
    elif hasattr(subject, "new_planner"):
        required = ("features",)
    else:
        raise TypeError(f"{attribute}() gave {type(subject).__name__}, which has no new_arena or new_planner")
    if missing := [name for name in required if not hasattr(subject, name)]:
        raise TypeError(f"{attribute}() gave a subject without {', '.join(missing)}")
    return subject
