"""One batch of an arrangement, with its places along every axis and in the declared layout."""

import math

import numpy as np

from .arrangements import NOTHING, Grid, Watched, lay_out, padded_on_the_left
from .cases import Rows
from .declaration import Declaration
from .kinds import SCALARS, axes_of


def _along_another_axis(lengths: list[int], rows: np.ndarray, tight: bool) -> Grid:
    tokens = np.where(rows[:, None] == NOTHING, NOTHING, lay_out(lengths).tokens[rows])
    return Grid(rows, tokens[:, : tokens.max() + 1] if tight else tokens)


class Frame:
    """Each kind of tensor is worked out as a `Grid`, with a line for each row, and then given its shape.

    `grid` is along the case's own axis. Along the others, the batch is as wide as the case's longest row, or
    with `tight` as its own.
    """

    def __init__(self, declaration: Declaration, rows: Rows, grid: Grid, tight: bool = False) -> None:
        self.packed, self.group_size = declaration.packed, rows.group_size
        self._prompts = rows.prompts or [1] * len(rows.lengths)
        self._unscored = rows.unscored if "gaps-inert" in declaration.laws else []
        self._axis, self._axes = rows.axis, {rows.axis: grid}
        for axis, lengths in rows.other_lengths.items():
            self._axes[axis] = _along_another_axis(lengths, grid.rows, tight)
        if declaration.layout == "left":
            self._axes = {axis: padded_on_the_left(own) for axis, own in self._axes.items()}
        self.grid = self._axes[rows.axis]

    @property
    def rows_are_alike(self) -> bool:
        """Whether no place would be masked if the rows were padded."""
        return all(own.mask.all() for own in self._axes.values())

    def _spread(self, kind: str, axis: str, values: np.ndarray) -> np.ndarray:
        """From [B, T] along one of the kind's axes, to all of its places."""
        axes = axes_of(kind)
        shape = [len(values), *(self._axes[each].shape[1] for each in axes)]
        others = [1 + index for index, each in enumerate(axes) if each != axis]
        return np.broadcast_to(np.expand_dims(values, others), shape).reshape(len(values), -1)

    def grid_of(self, kind: str) -> Grid:
        """A row has one place. Along several axes, places and tokens count the last axis fastest."""
        rows, axes = self.grid.rows, axes_of(kind)
        if len(axes) == 1:
            return self._axes[kind]
        tokens, active = np.zeros((len(rows), 1), int), rows[:, None] != NOTHING
        for axis in axes:
            own = self._axes[axis]
            tokens = tokens * own.mask.sum(1, keepdims=True) + self._spread(kind, axis, own.tokens)
            active = active & self._spread(kind, axis, own.mask)
        return Grid(rows, np.where(active, tokens, NOTHING))

    def shape_of(self, kind: str) -> tuple[int, ...]:
        """The dimensions that a tensor of this kind begins with."""
        if kind in SCALARS:
            return ()
        if self.packed and kind != "row":
            return (int(self.grid_of(kind).mask.sum()),)
        return (len(self.grid.rows), *(self._axes[axis].shape[1] for axis in axes_of(kind)))

    def own_shape(self, kind: str, shape: tuple[int, ...]) -> tuple[int, ...] | None:
        """What is left of `shape` after those dimensions. None if it does not begin with them."""
        leading = self.shape_of(kind)
        return shape[len(leading) :] if shape[: len(leading)] == leading else None

    def shaped(self, kind: str, values: np.ndarray) -> np.ndarray:
        """From a value for each place of the kind's grid."""
        grid = self.grid_of(kind)
        values = np.broadcast_to(values, grid.shape)
        return values[grid.mask] if self.packed and kind != "row" else values.reshape(self.shape_of(kind))

    def flat(self, kind: str, values: np.ndarray) -> np.ndarray:
        """With those dimensions as one."""
        leading = self.shape_of(kind)
        return values.reshape(math.prod(leading), *values.shape[len(leading) :])

    def loss_mask(self, axis: str) -> np.ndarray:
        grid = self._axes[axis]
        firsts = np.minimum(np.take(self._prompts, grid.rows), grid.mask.sum(1) - 1)[:, None]
        scored = grid.mask & (grid.tokens >= firsts)
        if self._unscored:
            for line, row in enumerate(grid.rows):
                is_first = grid.tokens[line] == firsts[line]
                scored[line] &= ~np.isin(grid.tokens[line], self._unscored[row]) | is_first
        return scored

    def watched(self, kind: str, watched: Watched) -> np.ndarray:
        """For each place of the kind's grid."""
        grid = self.grid_of(kind)
        places = grid.mask
        if watched.rows:
            places = places & np.isin(grid.rows, watched.rows)[:, None]
        if watched.before and self._axis in axes_of(kind):
            is_early = self.grid.tokens < np.take(watched.before, grid.rows)[:, None]
            places = places & self._spread(kind, self._axis, is_early)
        return places

    def compares(self, kind: str, watched: Watched) -> bool:
        """Whether an output of this kind is compared. It does not apply to gradients."""
        return kind not in watched.left_out and (not watched.before or self._axis in axes_of(kind))
