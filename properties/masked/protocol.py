"""What passes between the laws and a function of a padded batch."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np

from ..kit.outputs import Array, Outputs
from .arrangements import Grid, Script
from .declaration import Declaration
from .frames import Frame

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


class Weights(Protocol):
    def __call__(self, kind: str, shape: tuple[int, ...], line: int | None = None) -> Gather | None:
        """The gradient that comes back to an output, or to that line's entry in a `RowList`.

        None for one that is not compared, or whose shape was not declared.
        """
        ...


class Batch(NamedTuple):
    frame: Frame
    inputs: dict[str, Gather]
    total: Total
    micro_batch_size: int
    precision: Precision
    """Of the inputs that were declared as `float`."""
    weigh: Weights
    script: Script | None = None

    @property
    def grid(self) -> Grid:
        return self.frame.grid


class RowList(tuple[Array | None, ...]):
    """An output with a tensor of any shape for each row."""


class Answer(NamedTuple):
    outputs: Outputs
    gradients: dict[str, Array]
    """By input. One that no gradient reached is left out."""
    lists: dict[str, int]
    """The length of each list among the "row" outputs."""
    left_out: list[str]
    """The outputs that `output=` does not name."""


class MaskedSubject(Protocol):
    declaration: Declaration
    is_a_row_list: dict[str, bool]
    """Of each list among the "row" outputs. One that is not, or not yet, holds several outputs."""

    def call(self, batch: Batch, *, seed: int = 0, rounding: int | None = None) -> Answer:
        """Raises `Raised` if the function does.

        `seed` is for the random generators. With `rounding`, which is a seed too, each operator rounds in
        another way.
        """
        ...

    def call_on_ranks(
        self, batches: Sequence[Batch], *, seed: int = 0, rounding: int | None = None
    ) -> list[Answer]:
        """Each batch in a process of its own, all at once."""
        ...

    def random_draws(self, batch: Batch) -> list[object]:
        """Tells apart two calls that take numbers of other shapes from torch's generator."""
        ...
