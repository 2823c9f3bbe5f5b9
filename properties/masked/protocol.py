"""What passes between the laws and a function of a padded batch. All of it is plain numbers."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

from ...reference.masked.layout import Layout
from .declaration import Declaration

Precision = Literal["float32", "float64"]


class Total(NamedTuple):
    """The whole batch's active tokens and rows, and how many micro-batches it was cut into."""

    tokens: int
    rows: int
    parts: int


class Array(NamedTuple):
    shape: tuple[int, ...]
    numbers: Sequence[float]


class Batch(NamedTuple):
    layout: Layout
    inputs: dict[str, Array]
    total: Total


class Answer(NamedTuple):
    outputs: dict[str, Array]
    gradients: dict[str, Array]
    """By input. One that no gradient reached is left out."""


Weigh = Callable[[tuple[int, ...]], Sequence[float]]
"""From an output's shape, the weight of each of its numbers. It is 0 for those that are ignored."""


class Raised(Exception):
    """The function, or its backward pass, raised. The message says what and where."""

    def __init__(self, error: Exception, place: str) -> None:
        self.kind = type(error).__name__
        first_line = str(error).strip().partition("\n")[0][:300]
        super().__init__(f"{self.kind}: {first_line}{place}")


class CannotCheck(Exception):
    """The function is not what its declaration says. The message goes on from the target's name."""


class NothingToCheck(Exception):
    """The declaration leaves a law nothing to try."""


class MaskedSubject(Protocol):
    declaration: Declaration

    def call(self, batch: Batch, precision: Precision, weigh: Weigh) -> Answer:
        """Raises `Raised` if the function does."""
        ...
