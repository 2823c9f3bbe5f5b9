"""Left and packed layouts, two axes and prompts: what a function is handed beside its inputs.

`layout.py` has the padded batch that these build on. Numbers are kept flat, as they are there.
"""

from collections.abc import Sequence
from itertools import accumulate, product

from .layout import Layout, Line, Numbers


def padded_on_the_left(layout: Layout) -> Layout:
    """The same shape, with every masked place moved to the left."""
    return tuple(Line(line.row, tuple(sorted(line.mask))) for line in layout)


def lengths(layout: Layout) -> list[int]:
    return [sum(line.mask) for line in layout]


def position_ids(layout: Layout) -> list[list[int]]:
    """Active tokens count from 0. A masked place has the position of the last token before it, or 0."""
    return [[max(sum(line.mask[: place + 1]) - 1, 0) for place in range(len(line.mask))] for line in layout]


def packed(layout: Layout, rows: Sequence[Numbers]) -> list[float]:
    """An [N, size] tensor: all rows end to end. An idle row has no token."""
    return [number for line in layout if line.row is not None for number in rows[line.row]]


def cu_seqlens(layout: Layout) -> list[int]:
    return [0, *accumulate(lengths(layout))]


def packed_position_ids(layout: Layout) -> list[int]:
    return [token for length in lengths(layout) for token in range(length)]


def seq_idx(layout: Layout) -> list[int]:
    """For each packed token, where its row stands in the batch."""
    return [position for position, length in enumerate(lengths(layout)) for _ in range(length)]


def packed_places(layout: Layout) -> dict[int, list[int]]:
    """Where each row's tokens are, in an [N] tensor."""
    owners = [line.row for line in layout for active in line.mask if active]
    rows = [line.row for line in layout if line.row is not None]
    return {row: [place for place, owner in enumerate(owners) if owner == row] for row in rows}


def over_two_axes(heights: Layout, widths: Layout) -> Layout:
    """A [B, H, W] batch, with H and W flattened into one axis. A place is active if it is so along both."""
    return tuple(
        Line(down.row, tuple(high and wide for high, wide in product(down.mask, across.mask)))
        for down, across in zip(heights, widths, strict=True)
    )


def loss_mask(layout: Layout, prompts: Sequence[int], unscored: Sequence[Sequence[int]] = ()) -> Layout:
    """True on each row's tokens but the first `prompts[row]`, and those that `unscored[row]` names."""
    lines = []
    for line in layout:
        scored = [False] * len(line.mask)
        if line.row is not None:
            context = [*range(prompts[line.row]), *(unscored[line.row] if unscored else ())]
            places = [place for place, active in enumerate(line.mask) if active]
            for token, place in enumerate(places):
                scored[place] = token not in context
        lines.append(Line(line.row, tuple(scored)))
    return tuple(lines)
