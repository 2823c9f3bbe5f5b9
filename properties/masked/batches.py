"""Builds the batches of an arrangement, with one gather for each input."""

import math
from typing import NamedTuple

import numpy as np

from ..kit.comparing import MARGIN
from ..kit.inputs import Input, array_of, dtype_name
from ..kit.outputs import unit_of
from .arrangements import NOTHING, Arrangement, Grid, Watched
from .cases import Rows
from .declaration import Declaration
from .frames import Frame
from .protocol import Batch, Gather, Precision, Total

# They differ, since the plain sum of a softmax or of whitened values has no gradient at all.
_WEIGHTS = np.array([1.0, 2.0, 0.5, 1.5, 3.0, 0.25, 2.5])
# The rounds below this give the whole case other values, when a finding is looked into.
_FIRST_REDRAW = 100


def _repeated(numbers: np.ndarray, size: int) -> np.ndarray:
    """Often enough that `size` numbers follow each of the first ones."""
    return np.tile(numbers, size // len(numbers) + 2)


class _Weights(NamedTuple):
    """An output's weight goes with its row and token, wherever they are. It is 0 for what is not watched."""

    frame: Frame
    watched: Watched
    numbers: np.ndarray
    scalars_share: float

    def __call__(self, kind: str, shape: tuple[int, ...], line: int | None = None) -> Gather | None:
        frame = self.frame
        own = frame.own_shape(kind, shape) if line is None else shape
        if own is None or kind == "metric" or not frame.compares(kind, self.watched):
            return None
        size = math.prod(own)
        table = _repeated(self.numbers, size)
        if kind == "scalar":
            return Gather(self.scalars_share * table, np.array(0), own)
        grid = frame.grid_of(kind)
        starts = (3 * grid.rows[:, None] + size * grid.tokens) % len(self.numbers)
        starts = frame.shaped(kind, np.where(frame.watched(kind, self.watched), starts, len(table)))
        return Gather(
            np.concatenate([table, np.zeros(size)]), starts if line is None else starts[line, ...], own
        )


def _moved(declared: Input, numbers: np.ndarray, rtol: float, random: np.random.Generator) -> np.ndarray:
    """Each number, moved by what the function may fail to read. That follows the range, so 0 moves too.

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
    """Builds batches from some rows. With `moves`, a seed, their floats and the weights move a little."""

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

    def _redrawn_places(self, name: str, frame: Frame, arrangement: Arrangement) -> np.ndarray | bool:
        kind, redrawn = self._declaration.kinds[name], arrangement.redrawn
        if redrawn and redrawn.in_the_context:
            return ~frame.loss_mask(kind) if name in self._declaration.scored else False
        return False if redrawn is None else ~frame.watched(kind, arrangement.watched)

    def _gather(self, name: str, frame: Frame, arrangement: Arrangement, others: "Batches | None") -> Gather:
        declared, kind = self._declaration.inputs[name], self._declaration.kinds[name]
        given = (self._rows.filler | arrangement.refill).get(name, [declared.low])
        filler = array_of(declared, given if declared.pad is None else [declared.pad])
        grid, tables = frame.grid_of(kind), [self._numbers[name]]
        starts = self._starts(name, grid)
        if others:
            redrawn = self._redrawn_places(name, frame, arrangement)
            starts = np.where(redrawn, len(tables[0]) + others._starts(name, grid), starts)
            tables.append(others._numbers[name])
        # A row keeps its filler when it moves, so a leak from under the mask is not blamed on the move.
        under = 5 * np.where(grid.rows == NOTHING, np.arange(len(grid.rows)), grid.rows)
        under = under[:, None] + declared.size * (np.cumsum(~grid.mask, axis=1) - 1)
        starts = np.where(grid.mask, starts, sum(map(len, tables)) + under % len(filler))
        table = np.concatenate([*tables, _repeated(filler, declared.size)])
        return Gather(table, frame.shaped(kind, starts).copy(), tuple(declared.shape))

    def _starts(self, name: str, grid: Grid) -> np.ndarray:
        return self._firsts[name][grid.rows][:, None] + self._strides[name][grid.rows][:, None] * grid.tokens

    def of(self, arrangement: Arrangement) -> list[Batch]:
        declaration, rows, parts = self._declaration, self._rows, arrangement.parts
        counted = "token" if "token" in declaration.axes else declaration.axes[0]
        total = Total(sum(rows.lengths_along(counted)), len(rows.lengths), len(parts))
        others = None
        if arrangement.redrawn:
            others = Batches(
                declaration, rows.redrawn(_FIRST_REDRAW + arrangement.redrawn.seed), self._precision
            )
        scalars_share = 1 / len(parts) if arrangement.ranks == "mean" else 1.0
        frames = [Frame(declaration, rows, grid, arrangement.tight) for grid in parts]
        return [
            Batch(
                frame,
                {name: self._gather(name, frame, arrangement, others) for name in declaration.inputs},
                total,
                arrangement.micro_batch_size or len(frame.grid.rows),
                self._precision,
                _Weights(frame, arrangement.watched, self._weights, scalars_share),
                arrangement.script,
            )
            for frame in frames
        ]
