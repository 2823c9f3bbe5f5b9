"""What passes between the laws and a function of a padded batch."""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

import numpy as np

from ..kit.outputs import Array, Outputs
from .arrangements import Grid
from .declaration import Declaration

Precision = Literal["float32", "float64"]


class Total(NamedTuple):
    """The whole batch's active tokens and rows, and how many micro-batches it was cut into."""

    tokens: int
    rows: int
    parts: int


class Gather(NamedTuple):
    """A [*starts.shape, *shape] tensor. Each place holds the numbers of `table` from its start on."""

    table: np.ndarray
    starts: np.ndarray
    shape: tuple[int, ...]


class Batch(NamedTuple):
    grid: Grid
    inputs: dict[str, Gather]
    total: Total
    precision: Precision
    """Of the inputs that were declared as `float`."""
    weigh: Callable[[tuple[int, ...]], Gather | None]
    """From an output's shape, the gradient that comes back to it. None for a shape that was not declared."""


class Answer(NamedTuple):
    outputs: Outputs
    gradients: dict[str, Array]
    """By input. One that no gradient reached is left out."""


class MaskedSubject(Protocol):
    declaration: Declaration

    def call(self, batch: Batch, *, seed: int = 0, rounding: int | None = None) -> Answer:
        """Raises `Raised` if the function does.

        `seed` is for the random generators. With `rounding`, which is a seed too, each operator rounds in
        another way.
        """
        ...

    def random_draws(self, batch: Batch) -> list[object]:
        """Tells apart two calls that take numbers of other shapes from torch's generator."""
        ...
