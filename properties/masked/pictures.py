"""Draws batches side by side, with their masks and their outputs, cut down to what fits a screen."""

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from ..kit.comparing import number_text
from ..kit.outputs import Outputs, as_array, show
from .arrangements import Grid
from .declaration import MAX_RANKS, Declaration, gradient_name
from .frames import Frame
from .kinds import SCALARS, axes_of
from .offers import name_along
from .protocol import Answer, Batch, Gather, RowList
from .running import ArrangementRun, whole_gradient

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
    """A line of the batch and a column, for what is masked and so has no row or token."""


def _around(centre: int, count: int, most: int) -> range:
    start = max(0, min(centre - most // 2, count - most))
    return range(start, min(count, start + most))


def _clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2 - 2]}...{text[-(most // 2) + 1 :]}"


def _central_line(grid: Grid, focus: Focus) -> int:
    if focus.place:
        return int(focus.place[0])
    holding = np.flatnonzero(grid.rows == focus.row)
    return int(holding[0] if len(holding) else grid.mask.sum(1).argmin())


class _Window:
    """The places of one batch that are shown. `kind` is that of the output in focus."""

    def __init__(self, frame: Frame, focus: Focus, kind: str, zoom: tuple[int, int]) -> None:
        self._frame, self._focus, self._kind = frame, focus, kind
        self._most_columns, self._elements = zoom
        self._line = _central_line(frame.grid, focus)
        self._lines = _around(self._line, len(frame.grid.rows), _MAX_ROWS)
        self.notes: dict[str, None] = {}
        """What has been cut off so far."""

    def _central_column(self, kind: str) -> int:
        focus, tokens = self._focus, self._frame.grid_of(kind).tokens[self._line]
        if focus.place and kind == self._kind:
            return focus.place[1]
        is_named = focus.token is not None and kind == self._kind and focus.token in tokens
        if not is_named and len(axes_of(kind)) > 1:
            return int(np.argmin(tokens))  # Its first masked place may lie far from its last token.
        return int(np.argmax(tokens == focus.token if is_named else tokens))

    def _note(self, what: str, shown: range, count: int) -> None:
        if len(shown) < count:
            self.notes[f"{what} {shown[0]}-{shown[-1]} of {count}"] = None

    def _places(self, kind: str) -> list[list[int]]:
        """For each line of the picture, indices into the dimensions that such a tensor begins with."""
        grid, column = self._frame.grid_of(kind), self._central_column(kind)
        along = "" if kind == "token" else f"{kind} "
        if self._frame.packed and kind != "row":
            count, centre = int(grid.mask.sum()), int(grid.mask[: self._line].sum()) + column
            shown = _around(centre, count, self._most_columns)
            self._note(f"{along}tokens", shown, count)
            return [list(shown)]
        shown = _around(column, grid.shape[1], self._most_columns)
        self._note("rows", self._lines, grid.shape[0])
        self._note(f"{along}columns", shown, grid.shape[1])
        return [[line * grid.shape[1] + column for column in shown] for line in self._lines]

    def _cell(self, numbers: np.ndarray, element: int, digits: int) -> str:
        flat = numbers.reshape(-1)
        shown = _around(element, len(flat), self._elements)
        texts = [number_text(flat[index].item(), digits) for index in shown]
        if len(flat) == 1:
            return texts[0]
        before, after = ["..."] if shown.start else [], ["..."] if shown.stop < len(flat) else []
        return f"[{' '.join([*before, *texts, *after])}]"

    def _cells(self, kind: str, text_at: Callable[[int], str], *, marks_masked: bool = True) -> list[str]:
        """What takes no part stands in parentheses, and a semicolon ends a packed row or an image's line."""
        frame, grid = self._frame, self._frame.grid_of(kind)
        active = frame.shaped(kind, grid.mask).ravel()
        ends, shape = (), frame.shape_of(kind)
        if frame.packed and kind != "row":
            ends = np.cumsum(grid.mask.sum(1)) - 1
        elif len(shape) > 2:
            ends = range(shape[-1] - 1, len(active), shape[-1])

        def cell(place: int) -> str:
            if marks_masked and not active[place]:
                return f"({text_at(place)}){';' if place in ends else ''}"
            return f" {text_at(place)}{';' if place in ends else ' '}"

        return _aligned([list(map(cell, line)) for line in self._places(kind)])

    def flags(self, kind: str, values: np.ndarray) -> list[str]:
        flat = self._frame.shaped(kind, values).ravel()
        return self._cells(kind, lambda place: str(int(flat[place])), marks_masked=False)

    def input(self, kind: str, given: Gather) -> list[str]:
        size, starts = math.prod(given.shape), given.starts.ravel()
        return self._cells(kind, lambda place: self._cell(given.table[starts[place] :][:size], 0, 7))

    def output(self, name: str, kind: str, value: object) -> list[str]:
        array, focus = as_array(value), self._focus
        element, digits = (focus.element, focus.digits) if name == focus.output else (0, 4)
        if isinstance(value, RowList):
            if len(value) != len(self._frame.grid.rows):
                return [f" a list of {len(value)}"]
            texts = ["None" if each is None else self._cell(each.values, element, digits) for each in value]
            return self._cells(kind, texts.__getitem__)
        if array is None or self._frame.own_shape(kind, array.values.shape) is None:
            return [
                f" {_clipped(show(value), 24)}" if array is None else f" shape {list(array.values.shape)}"
            ]
        if kind in SCALARS:
            return [f" {self._cell(array.values, element, digits)}"]
        flat = self._frame.flat(kind, array.values)
        return self._cells(kind, lambda place: self._cell(flat[place], element, digits))


def _aligned(cells: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [" ".join(map(str.rjust, line, widths)) for line in cells]


def _everything(declaration: Declaration, batch: Batch, answer: Answer) -> Outputs:
    return answer.outputs | {
        gradient_name(name): whole_gradient(name, batch, answer) for name in declaration.grad
    }


def _shown_outputs(declaration: Declaration, runs: Sequence[ArrangementRun], focus: Focus) -> list[str]:
    answered = [(done.batches[0], done.answers[0]) for done in runs if done.answers]
    names = list(dict.fromkeys(name for pair in answered for name in _everything(declaration, *pair)))
    first = sorted(names, key=lambda name: name != focus.output)[:_MAX_OUTPUTS]
    if any(len(name) > _MAX_LABEL_LENGTH for name in first):  # Two that are clipped may look alike.
        return first[:1]
    return [name for name in names if name in first]


def _shown_parts(done: ArrangementRun, focus: Focus) -> range:
    holding = [index for index, batch in enumerate(done.batches) if focus.row in batch.grid.rows.tolist()]
    idle = [index for index, batch in enumerate(done.batches) if not batch.grid.mask.any()]
    centre = len(done.answers) if done.raised else [*holding, *idle, 0][0]
    return _around(centre, len(done.batches), MAX_RANKS if done.arrangement.ranks else _MAX_PARTS)


def _title(done: ArrangementRun, index: int) -> str:
    title, count = done.arrangement.title, len(done.batches)
    if count == 1:
        return title
    if not done.arrangement.ranks:
        return f"{title} ({index + 1} of {count})"
    return f"rank {index} of {count}" if "rank" in title else f"{title}, rank {index}"


def _structure(declaration: Declaration, frame: Frame, window: _Window) -> Column:
    column = {}
    for axis in declaration.axes:
        grid = frame.grid_of(axis)
        if frame.packed:
            column[name_along(axis, "seq_idx")] = window.flags(axis, np.arange(len(grid.rows))[:, None])
        else:
            column[name_along(axis, "mask")] = window.flags(axis, grid.mask)
        if axis in declaration.scored_axes:
            column[name_along(axis, "loss_mask")] = window.flags(axis, frame.loss_mask(axis))
    if declaration.groups:
        column["group_ids"] = window.flags(
            "row", np.arange(len(frame.grid.rows))[:, None] // frame.group_size
        )
    return column


def _columns(
    declaration: Declaration, runs: Sequence[ArrangementRun], focus: Focus, zoom: tuple[int, int]
) -> list[Column]:
    columns, outputs = [], _shown_outputs(declaration, runs, focus)
    for done in runs:
        for index in _shown_parts(done, focus):
            batch = done.batches[index]
            window = _Window(batch.frame, focus, declaration.kind_of(focus.output), zoom)
            column = _structure(declaration, batch.frame, window)
            if batch.script:
                column["chunk"] = window.flags(
                    "token", batch.script.chunk_of_each_place(batch.grid.shape[1])
                )[:1]
            for name, given in list(batch.inputs.items())[:_MAX_INPUTS]:
                column[f"input {name}"] = window.input(declaration.kinds[name], given)
            for answer in done.answers[index : index + 1]:
                values = _everything(declaration, batch, answer)
                column |= {
                    name: window.output(name, declaration.kind_of(name), values.get(name)) for name in outputs
                }
            columns.append({"": [_title(done, index), *window.notes], **column})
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


def side_by_side(declaration: Declaration, runs: Sequence[ArrangementRun], focus: Focus) -> tuple[str, ...]:
    lines: list[str] = []
    for zoom in _ZOOMS:
        lines = _table(_columns(declaration, runs, focus, zoom))
        if max(map(len, lines)) <= _MAX_WIDTH:
            break
    if hidden := list(declaration.inputs)[_MAX_INPUTS:]:
        lines.append(f"Inputs not shown: {', '.join(hidden)}.")
    frames = [frame for done in runs for frame in done.frames]
    if declaration.packed:
        lines.append("The rows are packed end to end, and a semicolon ends each.")
    elif several := next((kind for kind in declaration.kinds.values() if len(axes_of(kind)) > 1), None):
        lines.append(f"Places go {several}, and a semicolon ends each line along {axes_of(several)[-1]}.")
    if not all(frame.grid_of("row").mask.all() if frame.packed else frame.rows_are_alike for frame in frames):
        lines.append("Values in parentheses are masked: they should take no part.")
    return tuple(lines)
