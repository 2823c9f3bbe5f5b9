"""Ways to hand a case's rows to a function, as index maps. `reference/masked/layout.py` is their oracle."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from .cases import MaskedPlaces, Rows, Values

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


def padded_on_the_left(grid: Grid) -> Grid:
    """The same shape, with every row ending in the last column."""
    after = grid.mask[:, ::-1].argmax(axis=1)[:, None]
    return Grid(grid.rows, np.take_along_axis(grid.tokens, np.arange(grid.shape[1]) - after, 1))


def with_idle_rows(grid: Grid, positions: Sequence[int], count: int = 1) -> Grid:
    """The grid with `count` idle rows put in at each position."""
    for position in positions:
        grid = Grid(*(np.insert(each, [position] * count, NOTHING, axis=0) for each in grid))
    return grid


def with_masked_places(rows: Rows, places: MaskedPlaces, laws: frozenset[str]) -> Grid:
    """The rows laid out with those kinds of masked place that `laws` allow."""
    left = places.left if "left-padding-inert" in laws else ()
    gaps = places.gaps if "gaps-inert" in laws else ()
    idle = places.idle if "idle-row-inert" in laws else ()
    return with_idle_rows(lay_out(rows.lengths, places.padding, left, gaps), idle, rows.group_size)


def cut(grid: Grid, before: Sequence[int]) -> list[Grid]:
    """Micro-batches of the same width."""
    ends = zip([0, *before], [*before, len(grid.rows)], strict=True)
    return [grid.taking(slice(start, stop)) for start, stop in ends]


def each_alone(lengths: Sequence[int], group_size: int = 1) -> list[Grid]:
    """Each group is as wide as its own longest row."""
    groups = np.arange(len(lengths)).reshape(-1, group_size)
    return [Grid(rows, lay_out([lengths[row] for row in rows]).tokens) for rows in groups]


def with_an_idle_part(parts: Sequence[Grid], position: int) -> list[Grid]:
    """The parts, with an idle one of the first one's shape put in at `position`."""
    idle = Grid(*(np.full_like(each, NOTHING) for each in parts[0]))
    return [*parts[:position], idle, *parts[position:]]


class Watched(NamedTuple):
    """What a law compares. Only that sends a gradient back."""

    left_out: tuple[str, ...] = ()
    """Kinds of output."""
    rows: Sequence[int] = ()
    """If any are named, only these."""
    before: Sequence[int] = ()
    """If given, only so many of each row's first tokens."""

    def is_everything_in(self, lengths: Sequence[int]) -> bool:
        has_every_row = len(set(self.rows)) in (0, len(lengths))
        return has_every_row and all(n >= length for n, length in zip(self.before, lengths, strict=False))


class Redrawn(NamedTuple):
    """Other values for some active places: for those that are not watched, or for the context."""

    seed: int
    in_the_context: bool = False


class Script(Protocol):
    """How a stream's batch is fed."""

    def chunk_of_each_place(self, width: int) -> np.ndarray: ...

    def most_tokens(self, width: int) -> int:
        """The most that the function holds at once. With a draft, that may exceed the batch's width."""
        ...


@dataclass(frozen=True, eq=False)
class Arrangement:
    """One batch, or several."""

    title: str
    parts: Sequence[Grid]
    refill: Values = field(default_factory=dict)
    """In place of the case's filler, for some inputs."""
    redrawn: Redrawn | None = None
    watched: Watched = Watched()
    tight: bool = False
    """Along the other axes, each part is only as wide as its own rows."""
    micro_batch_size: int = 0
    """With 0, each batch is told its number of rows."""
    ranks: str | None = None
    """If each part goes to a rank, how their scalars give the whole."""
    compared_ranks: int = 1
    """Where each rank must have the same scalars, they are read back as so many."""
    script: Script | None = None

    def is_laid_out_as(self, other: "Arrangement") -> bool:
        pairs = zip(self.parts, other.parts, strict=False)
        same = (np.array_equal(a, b) for one, two in pairs for a, b in zip(one, two, strict=True))
        are_cut_alike = (self.micro_batch_size, self.script) == (other.micro_batch_size, other.script)
        return are_cut_alike and len(self.parts) == len(other.parts) and all(same)

    @property
    def has_uneven_parts(self) -> bool:
        counts = {len(grid.rows) for grid in self.parts}
        return len(counts) > 1 or bool(counts.pop() % (self.micro_batch_size or 1))
