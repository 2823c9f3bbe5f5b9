"""What one call of a target did, operator by operator, as plain data."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .finding import Line


class Site(NamedTuple):
    """Where an operator ran. Two runs are compared site by site."""

    stack: tuple[Line, ...]
    """Outermost first, with no frame of torch or of the harness."""
    instruction: int
    """Tells apart two calls on the innermost line."""
    module: str
    operator: str
    """With the number of its output, if it has several."""
    is_backward: bool = False


class Operation(NamedTuple):
    """One output of one operator."""

    site: Site | None
    """None for the harness's own."""
    values: np.ndarray | None
    """None if they are too many to keep."""
    parents: tuple[int, ...]
    """The operations that made its operands, by their place in the recording."""
    numbers: tuple[float, ...]
    """Its operands that are Python numbers."""
    unit: float
    """Of the coarsest float that it follows from."""


@dataclass
class Recording:
    operations: list[Operation] = field(default_factory=list)
    outputs: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The operations that made each output."""
    calls: dict[tuple[str, str], list[set[int]]] = field(default_factory=dict)
    """By file and function, the lines that each call of it ran."""

    def ran(self, line: Line) -> bool:
        return any(line.number in lines for lines in self.calls.get((line.file, line.function), ()))
