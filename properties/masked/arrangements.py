"""Ways to hand a case's rows to a function, as index maps. `reference/masked/layout.py` is their oracle."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .cases import MaskedPlaces, Values

NOTHING = -1
"""In a map: an idle row, or a masked place."""


class Grid(NamedTuple):
    """What each place of one padded batch holds."""

    rows: np.ndarray
    """[B]: which of the case's rows."""
    tokens: np.ndarray
    """[B, T]: which of that row's tokens."""

    @property
    def mask(self) -> np.ndarray:
        return self.tokens != NOTHING

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tokens.shape

    def takes_part(self, kind: str) -> np.ndarray:
        """For each "row" or each "token"."""
        return self.mask if kind == "token" else self.rows != NOTHING

    def taking(self, lines: Sequence[int] | slice) -> "Grid":
        return Grid(self.rows[lines], self.tokens[lines])


def lay_out(
    lengths: Sequence[int], padding: int = 0, left: Sequence[int] = (), gaps: Sequence[Sequence[int]] = ()
) -> Grid:
    """Pad every row on the right to the longest, and then by `padding` more."""
    columns = []
    for row, length in enumerate(lengths):
        tokens = np.arange(length)
        holes = np.searchsorted(sorted(gaps[row]), tokens, side="right") if gaps else 0
        columns.append(tokens + holes + (left[row] if left else 0))
    places = np.full((len(lengths), max(own[-1] for own in columns) + 1 + padding), NOTHING)
    for row, own in enumerate(columns):
        places[row, own] = np.arange(len(own))
    return Grid(np.arange(len(lengths)), places)


def closed_up(grid: Grid) -> Grid:
    """The same shape, with every masked place moved to the right."""
    return Grid(grid.rows, np.take_along_axis(grid.tokens, np.argsort(~grid.mask, axis=1, kind="stable"), 1))


def with_idle_rows(grid: Grid, positions: Sequence[int]) -> Grid:
    for position in positions:
        grid = Grid(*(np.insert(each, position, NOTHING, axis=0) for each in grid))
    return grid


def with_masked_places(lengths: Sequence[int], places: MaskedPlaces, laws: frozenset[str]) -> Grid:
    """Of those kinds that `laws` allow."""
    left = places.left if "left-padding-inert" in laws else ()
    gaps = places.gaps if "gaps-inert" in laws else ()
    idle = places.idle if "idle-row-inert" in laws else ()
    return with_idle_rows(lay_out(lengths, places.padding, left, gaps), idle)


def cut(grid: Grid, before: Sequence[int]) -> list[Grid]:
    """Micro-batches of the same width."""
    ends = zip([0, *before], [*before, len(grid.rows)], strict=True)
    return [grid.taking(slice(start, stop)) for start, stop in ends]


def each_alone(lengths: Sequence[int]) -> list[Grid]:
    return [Grid(np.array([row]), np.arange(length)[None]) for row, length in enumerate(lengths)]


@dataclass(frozen=True, eq=False)
class Arrangement:
    """One batch, or several."""

    title: str
    parts: Sequence[Grid]
    refill: Values = field(default_factory=dict)
    """In place of the case's filler, for some inputs."""

    def has_the_grids_of(self, other: "Arrangement") -> bool:
        pairs = zip(self.parts, other.parts, strict=False)
        same = (np.array_equal(a, b) for one, two in pairs for a, b in zip(one, two, strict=True))
        return len(self.parts) == len(other.parts) and all(same)

    @cached_property
    def places(self) -> dict[str, np.ndarray]:
        """Where each "row" and each "token" of the case is, in order, among the parts set end to end."""
        rows = np.concatenate([grid.rows for grid in self.parts])
        token_rows = np.concatenate([np.where(g.mask, g.rows[:, None], NOTHING).ravel() for g in self.parts])
        tokens = np.concatenate([grid.tokens.ravel() for grid in self.parts])
        return {
            "row": np.argsort(rows)[(rows == NOTHING).sum() :],
            "token": np.lexsort((tokens, token_rows))[(tokens == NOTHING).sum() :],
        }
