"""A user's own adapter, named as `package.module:factory` or `file.py:factory`."""

import importlib
import importlib.util
import sys
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from ..core.declarations import Declarations
from ..core.errors import CannotRun
from . import adapters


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


def gate_of(factory: str) -> Declarations:
    """Its subject may have an arena, a planner or both, so it is called once here to see."""
    module, _, attribute = factory.rpartition(":")
    make: Any = reduce(getattr, attribute.split("."), _import(module))
    subject, gate = make(), Declarations("adapter")

    def adapter() -> Any:
        return make()

    adapter.__name__ = attribute
    if hasattr(subject, "new_arena"):
        gate.declare(adapters.arena(adapter, "arena", ("adapter",), kernels=False))
    if hasattr(subject, "new_planner"):
        gate.declare(adapters.planner(adapter, "planner", ("adapter",)))
    if not gate.targets:
        raise CannotRun(f"{attribute}() gave {type(subject).__name__}, which has no new_arena or new_planner")
    return gate
