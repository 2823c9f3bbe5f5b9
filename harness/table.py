"""The one place in which the core finds families and projects."""

import ast
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .core.mutants import Mutant
from .gates.own.faults.catalogue import FAULTS
from .gates.own.faults.fault import Fault
from .gates.own.faults.planting import find_fault, plant

if TYPE_CHECKING:
    from .core.declarations import Declarations

__all__ = [
    "FAULTS",
    "OWN_CODE",
    "Fault",
    "adapter_gate",
    "built_in_gates",
    "find_fault",
    "mutants_of",
    "plant",
]

OWN_CODE = Path(__file__).parents[1] / "accelerated"
"""The subject `builtin`, in a copy of which the faults are planted."""


class BuiltInGate(NamedTuple):
    name: str
    path: Path
    marker: str
    """A file, under an import root, by which the project is recognised."""


@cache
def _marker(path: Path) -> str:
    """Read and not run, since running a gate imports its subject."""
    for statement in ast.parse(path.read_bytes()).body:
        match statement:
            case ast.Assign(targets=[ast.Name("RECOGNISED_BY")], value=ast.Constant(str(marker))):
                return marker
    raise ValueError(f"{path} does not set RECOGNISED_BY")


def built_in_gates() -> list[BuiltInGate]:
    paths = sorted(Path(__file__).with_name("gates").glob("*_gate.py"))
    return [BuiltInGate(path.stem.removesuffix("_gate"), path, _marker(path)) for path in paths]


def adapter_gate(factory: str) -> "Declarations":
    """The gate for a subject that was named as `module:factory`."""
    from .families.factory import gate_of

    return gate_of(factory)


def mutants_of(file: str, source: str) -> list[Mutant]:
    """Every mistake of our kind that fits the file."""
    from .families.mistakes import places

    return places.mutants_of(file, source)
