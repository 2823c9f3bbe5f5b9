"""Groups of rows, micro-batches and ranks: how a batch may be cut, and how the parts give the whole."""

from collections.abc import Sequence
from typing import Literal

from .layout import Layout, Line, Numbers, cut

Ranks = Literal["same", "mean", "sum"]


def group_ids(layout: Layout, group_size: int) -> list[int]:
    """Counts the batch's groups from 0."""
    return [position // group_size for position in range(len(layout))]


def has_whole_groups(layout: Layout, group_size: int) -> bool:
    """Whether each run of `group_size` lines is idle, or holds all the rows of one group in any order."""
    for start in range(0, len(layout), group_size):
        lines = layout[start : start + group_size]
        groups = {None if line.row is None else line.row // group_size for line in lines}
        if len(lines) != group_size or len(groups) != 1:
            return False
    return True


def micro_batches(layout: Layout, micro_batch_size: int) -> list[Layout]:
    """As a function that is given the size cuts them. The last may be shorter."""
    return cut(layout, range(micro_batch_size, len(layout), micro_batch_size))


def are_even(parts: Sequence[Layout]) -> bool:
    return len({len(part) for part in parts}) == 1


def with_idle_part(parts: Sequence[Layout], position: int, rows: int) -> list[Layout]:
    """One more part of the same width, with no active token, after `position` of the others."""
    idle = (Line(None, (False,) * len(parts[0][0].mask)),) * rows
    return [*parts[:position], idle, *parts[position:]]


def whole_scalars(ranks: Ranks, scalars: Sequence[float | None]) -> list[float | None]:
    """What must each equal the scalar of one rank that has all rows. In a sum, None counts as 0."""
    if ranks == "same":
        return list(scalars)
    total = sum(scalar for scalar in scalars if scalar is not None)
    return [total / len(scalars) if ranks == "mean" else total]


def whole_gradient(ranks: Ranks, gradients: Sequence[Numbers]) -> list[float]:
    """The ranks' gradients of an input, end to end. Under "mean" they are divided, as DDP would do."""
    divisor = len(gradients) if ranks == "mean" else 1
    return [number / divisor for gradient in gradients for number in gradient]
