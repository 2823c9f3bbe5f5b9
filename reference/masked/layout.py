"""Lays rows of different lengths out as a padded batch, and reads them back from one.

Numbers are kept flat. `size` is how many of them belong to one token, or to one row.
"""

from collections.abc import Iterator, Sequence
from itertools import cycle, groupby, islice
from typing import NamedTuple

Numbers = Sequence[float]


class Line(NamedTuple):
    """One row of a padded batch."""

    row: int | None
    """Which of the rows it holds. None for an idle row."""
    mask: tuple[bool, ...]


Layout = tuple[Line, ...]


def lay_out(lengths: Sequence[int], padding: int = 0, holes: Sequence[Sequence[int]] = ()) -> Layout:
    """Pad every row on the right to the longest, and then by `padding` more.

    `holes[row]` names tokens that get a masked place before them, once for each time that they are named.
    """
    masks = []
    for row, length in enumerate(lengths):
        mask: list[bool] = []
        for token in range(length):
            mask += [False] * (holes[row].count(token) if holes else 0) + [True]
        masks.append(mask)
    width = max(map(len, masks)) + padding
    return tuple(Line(row, (*mask, *[False] * (width - len(mask)))) for row, mask in enumerate(masks))


def closed_up(layout: Layout) -> Layout:
    """The same shape, with every masked place moved to the right."""
    return tuple(Line(line.row, tuple(sorted(line.mask, reverse=True))) for line in layout)


def with_idle_rows(layout: Layout, positions: Sequence[int]) -> Layout:
    lines = list(layout)
    for position in positions:
        lines.insert(position, Line(None, (False,) * len(layout[0].mask)))
    return tuple(lines)


def cut(layout: Layout, before: Sequence[int]) -> list[Layout]:
    """Micro-batches of the same width."""
    return [layout[start:stop] for start, stop in zip([0, *before], [*before, len(layout)], strict=True)]


def _filler(filler: Numbers, line: Line, position: int) -> Iterator[float]:
    """A row keeps its filler when it moves, so a leak from under the mask is not blamed on the move."""
    return islice(cycle(filler), 5 * (position if line.row is None else line.row), None)


def fill_tokens(layout: Layout, rows: Sequence[Numbers], filler: Numbers, size: int) -> list[float]:
    """A [B, T, size] tensor: each row's numbers where its mask is true, and `filler` in turn elsewhere."""
    numbers: list[float] = []
    for position, line in enumerate(layout):
        own, under = iter(() if line.row is None else rows[line.row]), _filler(filler, line, position)
        for active, places in groupby(line.mask):
            numbers += islice(own if active else under, size * len(list(places)))
    return numbers


def fill_rows(layout: Layout, rows: Sequence[Numbers], filler: Numbers, size: int) -> list[float]:
    """A [B, size] tensor, with `filler` in the idle rows."""
    numbers: list[float] = []
    for position, line in enumerate(layout):
        numbers += islice(_filler(filler, line, position), size) if line.row is None else rows[line.row]
    return numbers


def active_places(layout: Layout, size: int, per_token: bool) -> dict[int, list[int]]:
    """Where each row's numbers are, in a flat [B, T, size] or [B, size] tensor."""
    places = {}
    for position, line in enumerate(layout):
        if line.row is not None:
            columns = [column for column, active in enumerate(line.mask) if active]
            cells = [position * len(line.mask) + column for column in columns] if per_token else [position]
            places[line.row] = [cell * size + index for cell in cells for index in range(size)]
    return places
