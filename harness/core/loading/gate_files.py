"""Runs a gate's file."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from itertools import count
from types import ModuleType

from ..declarations import Declarations
from ..errors import CannotRun
from . import objections
from .importing import GateLoader

_numbers = count()


def run_gate_file(path: str) -> ModuleType:
    """The module gets a name of its own, since two gates may both be `gate.py`."""
    name = f"bystander_gate_{next(_numbers)}"
    loader = GateLoader(name, path)
    spec = spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    loader.exec_module(module)
    return module


def load_gate(path: str) -> Declarations:
    gate = getattr(run_gate_file(path), "gate", None)
    if objection := objections.take():
        raise objection
    if not isinstance(gate, Declarations):
        raise CannotRun(f"{path} has no module-level `gate = Gate()`")
    if not gate.targets:
        raise CannotRun(f"{path} declares nothing. Add a law with @gate.law(...)")
    return gate
