"""Builds the batches of an arrangement, with one gather for each input."""

import math
from functools import partial

import numpy as np

from ..kit.comparing import MARGIN
from ..kit.inputs import Input, array_of, dtype_name
from ..kit.outputs import unit_of
from .arrangements import NOTHING, Arrangement, Grid
from .cases import Rows
from .declaration import OUTPUTS, Declaration
from .protocol import Batch, Gather, Precision, Total

# They differ, since the plain sum of a softmax or of whitened values has no gradient at all.
_WEIGHTS = np.array([1.0, 2.0, 0.5, 1.5, 3.0, 0.25, 2.5])


def own_shape(kind: str, shape: tuple[int, ...], grid: Grid) -> tuple[int, ...] | None:
    """What is left of `shape` after the batch's own dimensions. None if it does not begin with those."""
    count = OUTPUTS.index(kind)
    return shape[count:] if shape[:count] == grid.shape[:count] else None


def _repeated(numbers: np.ndarray, size: int) -> np.ndarray:
    """Often enough that `size` numbers follow each of the first ones."""
    return np.tile(numbers, size // len(numbers) + 2)


def _weights(kind: str, grid: Grid, weights: np.ndarray, shape: tuple[int, ...]) -> Gather | None:
    """An output's weight goes with its row and token, wherever they are. It is 0 for what takes no part."""
    own = own_shape(kind, shape, grid)
    if own is None:
        return None
    size = math.prod(own)
    table = _repeated(weights, size)
    if kind == "scalar":
        return Gather(table, np.array(0), own)
    starts = 3 * grid.rows[:, None] + size * grid.tokens if kind == "token" else 3 * grid.rows
    starts = np.where(grid.takes_part(kind), starts % len(weights), len(table))
    return Gather(np.concatenate([table, np.zeros(size)]), starts, own)


def _moved(declared: Input, numbers: np.ndarray, rtol: float, random: np.random.Generator) -> np.ndarray:
    """By what the function may fail to read. That is at the scale of the range, so that 0 moves too.

    The first 0, 1 and end of the range stay, since code compares with those, and the jump would excuse any
    leak. A tie between two of them is still broken.
    """
    if declared.dtype is int:
        return numbers
    scale = max(abs(declared.low), abs(declared.high))
    reach = scale * max(unit_of("float32"), rtol / MARGIN) + np.abs(numbers) * unit_of(dtype_name(declared))
    steps = reach * random.uniform(-1, 1, len(numbers))
    is_inside = (declared.low <= numbers + steps) & (numbers + steps <= declared.high)
    steps = np.where(is_inside, steps, -steps)
    for special in (0, 1, declared.low, declared.high):
        steps[np.flatnonzero(numbers == special)[:1]] = 0
    return np.clip(numbers + steps, declared.low, declared.high)


class Batches:
    """Of some rows. With `moves`, which is a seed, their floats and the gradient's weights move a little."""

    def __init__(
        self, declaration: Declaration, rows: Rows, precision: Precision, moves: int | None = None
    ) -> None:
        self._declaration, self._rows = declaration, rows
        self._precision: Precision = precision
        self._weights = _WEIGHTS
        self._numbers: dict[str, np.ndarray] = {}
        self._firsts: dict[str, np.ndarray] = {}
        self._strides: dict[str, np.ndarray] = {}
        for name, declared in declaration.inputs.items():
            numbers, strides = zip(
                *(rows.numbers(row, name, declared) for row in range(len(rows.lengths))), strict=True
            )
            self._numbers[name], self._strides[name] = np.concatenate(numbers), np.array(strides)
            self._firsts[name] = np.cumsum([0, *map(len, numbers[:-1])])
        if moves is not None:
            random = np.random.default_rng(moves)
            reach = max(unit_of("float32"), declaration.rtol / MARGIN)
            self._weights = _WEIGHTS * (1 + reach * random.uniform(-1, 1, len(_WEIGHTS)))
            for name, declared in declaration.inputs.items():
                self._numbers[name] = _moved(declared, self._numbers[name], declaration.rtol, random)

    def _gather(self, name: str, grid: Grid, filler: np.ndarray) -> Gather:
        declared, numbers = self._declaration.inputs[name], self._numbers[name]
        # A row keeps its filler when it moves, so a leak from under the mask is not blamed on the move.
        under = 5 * np.where(grid.rows == NOTHING, np.arange(len(grid.rows)), grid.rows)
        starts = self._firsts[name][grid.rows]
        if declared.per_token:
            under = under[:, None] + declared.size * (np.cumsum(~grid.mask, axis=1) - 1)
            starts = starts[:, None] + self._strides[name][grid.rows][:, None] * grid.tokens
        active = grid.takes_part("token" if declared.per_token else "row")
        starts = np.where(active, starts, len(numbers) + under % len(filler))
        return Gather(
            np.concatenate([numbers, _repeated(filler, declared.size)]), starts, tuple(declared.shape)
        )

    def of(self, arrangement: Arrangement) -> list[Batch]:
        declaration, lengths = self._declaration, self._rows.lengths
        total, given = (
            Total(sum(lengths), len(lengths), len(arrangement.parts)),
            self._rows.filler | arrangement.refill,
        )
        fillers = {
            name: array_of(each, given.get(name, [each.low]) if each.pad is None else [each.pad])
            for name, each in declaration.inputs.items()
        }
        return [
            Batch(
                grid,
                {name: self._gather(name, grid, filler) for name, filler in fillers.items()},
                total,
                self._precision,
                partial(_weights, declaration.output, grid, self._weights),
            )
            for grid in arrangement.parts
        ]
