"""Draws batches side by side, with their masks and their outputs, cut down to what fits a screen."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from ..kit.comparing import number_text
from ..kit.outputs import Outputs, as_array, show
from .arrangements import Grid
from .batches import own_shape
from .declaration import Declaration, gradient_name
from .protocol import Answer, Batch, Gather
from .running import Run, whole_gradient

Column = dict[str, list[str]]
"""Lines of text, by label."""

_MAX_WIDTH = 114
_MAX_PARTS, _MAX_ROWS, _MAX_INPUTS, _MAX_OUTPUTS, _MAX_LABEL_LENGTH = 2, 4, 4, 2, 28
# The most tokens of a row and elements of a token, from the fullest picture to the barest.
_ZOOMS = ((10, 4), (6, 4), (4, 4), (6, 2), (3, 2), (4, 1), (2, 1), (1, 1))


class Focus(NamedTuple):
    """What the picture must show. Without a row, it shows where the shortest one ends."""

    output: str = ""
    row: int | None = None
    token: int | None = None
    element: int = 0
    digits: int = 4
    place: tuple[int, ...] = ()
    """A line of the batch and perhaps a column, for what is masked and so has no row or token."""


def _around(centre: int, count: int, most: int) -> range:
    start = max(0, min(centre - most // 2, count - most))
    return range(start, min(count, start + most))


def _clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2 - 2]}...{text[-(most // 2) + 1 :]}"


def _centre(grid: Grid, focus: Focus) -> tuple[int, int]:
    lengths = grid.mask.sum(1)
    holding = np.flatnonzero(grid.rows == focus.row)
    line = int(focus.place[0] if focus.place else holding[0] if len(holding) else lengths.argmin())
    if focus.place[1:]:
        return line, focus.place[1]
    columns = np.flatnonzero(grid.tokens[line] == (lengths[line] - 1 if focus.token is None else focus.token))
    return line, int(columns[0]) if len(columns) else 0


class _Window:
    """The lines and columns of one batch that are shown."""

    def __init__(self, grid: Grid, focus: Focus, zoom: tuple[int, int]) -> None:
        self._grid, self._focus, self._elements = grid, focus, zoom[1]
        line, column = _centre(grid, focus)
        self._lines, self._columns = (
            _around(line, grid.shape[0], _MAX_ROWS),
            _around(column, grid.shape[1], zoom[0]),
        )

    def notes(self) -> list[str]:
        spans = zip(("rows", "columns"), (self._lines, self._columns), self._grid.shape, strict=True)
        return [f"{what} {span[0]}-{span[-1]} of {count}" for what, span, count in spans if len(span) < count]

    def _cell(self, numbers: np.ndarray, element: int, digits: int) -> str:
        flat = numbers.reshape(-1)
        shown = _around(element, len(flat), self._elements)
        texts = [number_text(flat[index].item(), digits) for index in shown]
        if len(flat) == 1:
            return texts[0]
        before, after = ["..."] if shown.start else [], ["..."] if shown.stop < len(flat) else []
        return f"[{' '.join([*before, *texts, *after])}]"

    def _places(self, kind: str) -> list[list[tuple[int, ...]]]:
        if kind == "token":
            return [[(line, column) for column in self._columns] for line in self._lines]
        return [[(line,)] for line in self._lines]

    def _cells(self, kind: str, texts: Sequence[Sequence[str]]) -> list[str]:
        """What takes no part stands in parentheses."""
        active = self._grid.takes_part(kind)
        pairs = (zip(*line, strict=True) for line in zip(texts, self._places(kind), strict=True))
        return _aligned(
            [[f" {text} " if active[place] else f"({text})" for text, place in line] for line in pairs]
        )

    def mask(self) -> list[str]:
        mask = self._grid.mask
        return _aligned([[f" {int(mask[place])} " for place in line] for line in self._places("token")])

    def input(self, kind: str, given: Gather) -> list[str]:
        size = math.prod(given.shape)
        numbers = [
            [given.table[given.starts[place] :][:size] for place in line] for line in self._places(kind)
        ]
        return self._cells(kind, [[self._cell(each, 0, 7) for each in line] for line in numbers])

    def output(self, name: str, kind: str, value: object) -> list[str]:
        array, focus = as_array(value), self._focus
        if array is None or own_shape(kind, array.values.shape, self._grid) is None:
            return [
                f" {_clipped(show(value), 24)}" if array is None else f" shape {list(array.values.shape)}"
            ]
        element, digits = (focus.element, focus.digits) if name == focus.output else (0, 4)
        if kind == "scalar":
            return [f" {self._cell(array.values, element, digits)}"]
        places = self._places(kind)
        return self._cells(
            kind, [[self._cell(array.values[p], element, digits) for p in line] for line in places]
        )


def _aligned(cells: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [" ".join(map(str.rjust, line, widths)) for line in cells]


def _everything(declaration: Declaration, batch: Batch, answer: Answer) -> Outputs:
    return answer.outputs | {
        gradient_name(name): whole_gradient(name, batch, answer) for name in declaration.grad
    }


def _shown_outputs(declaration: Declaration, runs: Sequence[Run], focus: Focus) -> list[str]:
    answered = [(done.batches[0], done.answers[0]) for done in runs if done.answers]
    names = list(dict.fromkeys(name for pair in answered for name in _everything(declaration, *pair)))
    first = sorted(names, key=lambda name: name != focus.output)[:_MAX_OUTPUTS]
    return [name for name in names if name in first]


def _shown_parts(done: Run, focus: Focus) -> range:
    holding = [index for index, batch in enumerate(done.batches) if focus.row in batch.grid.rows.tolist()]
    centre = len(done.answers) if done.raised else holding[0] if holding else 0
    return _around(centre, len(done.batches), _MAX_PARTS)


def _columns(
    declaration: Declaration, runs: Sequence[Run], focus: Focus, zoom: tuple[int, int]
) -> list[Column]:
    columns, outputs = [], _shown_outputs(declaration, runs, focus)
    for done in runs:
        for index in _shown_parts(done, focus):
            batch, window = done.batches[index], _Window(done.batches[index].grid, focus, zoom)
            title = done.arrangement.title + (
                f" ({index + 1} of {len(done.batches)})" if done.batches[1:] else ""
            )
            column = {"": [title, *window.notes()], "mask": window.mask()}
            for name, given in list(batch.inputs.items())[:_MAX_INPUTS]:
                column[f"input {name}"] = window.input(declaration.kinds[name], given)
            for answer in done.answers[index : index + 1]:
                values = _everything(declaration, batch, answer)
                column |= {
                    name: window.output(name, declaration.kind_of(name), values.get(name)) for name in outputs
                }
            columns.append(column)
    return columns


def _table(columns: Sequence[Column]) -> list[str]:
    labels = dict.fromkeys(label for column in columns for label in column)
    lines = [
        line
        for label in labels
        for line in zip_longest(
            [_clipped(label, _MAX_LABEL_LENGTH)], *(column.get(label, ()) for column in columns), fillvalue=""
        )
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [" | ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def side_by_side(declaration: Declaration, runs: Sequence[Run], focus: Focus) -> tuple[str, ...]:
    lines: list[str] = []
    for zoom in _ZOOMS:
        lines = _table(_columns(declaration, runs, focus, zoom))
        if max(map(len, lines)) <= _MAX_WIDTH:
            break
    if hidden := list(declaration.inputs)[_MAX_INPUTS:]:
        lines.append(f"Inputs not shown: {', '.join(hidden)}.")
    if not all(batch.grid.mask.all() for done in runs for batch in done.batches):
        lines.append("Values in parentheses are masked: they should take no part.")
    return tuple(lines)
