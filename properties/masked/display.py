"""Prints a failure: the batches, their masks and their results, side by side."""

import math
from collections.abc import Sequence
from itertools import zip_longest

from ...reference.masked.layout import Layout
from ..expect import Violation
from .comparing import Gap, Pair
from .declaration import Declaration
from .protocol import Array
from .running import Arrangement, Quantity, Run, gradient_name, gradient_of

Shown = Sequence[tuple[Arrangement, Run]]
Column = dict[str, list[str]]
"""Lines of text, by label."""

_DIGITS = 4
_MAX_NUMBERS_IN_A_CELL = 4
_MAX_WIDTH = 116


def _cell(numbers: Sequence[float], digits: int) -> str:
    texts = [str(n) if isinstance(n, int) else f"{n + 0.0:.{digits}g}" for n in numbers]
    if len(texts) > _MAX_NUMBERS_IN_A_CELL:
        texts[_MAX_NUMBERS_IN_A_CELL - 1 :] = ["..."]
    return texts[0] if len(texts) == 1 else f"[{' '.join(texts)}]"


def _grid(cells: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [" ".join(map(str.rjust, line, widths)) for line in cells]


def _tensor(array: Array, kind: str, layout: Layout, digits: int) -> list[str]:
    """A line for each row. What takes no part stands in parentheses."""
    if kind == "scalar":
        return [f" {_cell(array.numbers, digits)}"]
    masks = [line.mask if kind == "token" else (line.row is not None,) for line in layout]
    size, cells = len(array.numbers) // (len(masks) * len(masks[0])), []
    for position, mask in enumerate(masks):
        starts = [(position * len(mask) + column) * size for column in range(len(mask))]
        texts = [_cell(array.numbers[start : start + size], digits) for start in starts]
        cells.append([f" {text} " if on else f"({text})" for text, on in zip(texts, mask, strict=True)])
    return _grid(cells)


def _columns(declaration: Declaration, arrangement: Arrangement, done: Run, digits: int) -> list[Column]:
    kinds = {name: "token" if each.per_token else "row" for name, each in declaration.inputs.items()}
    columns = []
    for index, batch in enumerate(done.batches):
        title = arrangement.title + (f" ({index + 1} of {len(done.batches)})" if done.batches[1:] else "")
        column = {"": [title], "mask": _grid([[f" {on:d} " for on in line.mask] for line in batch.layout])}
        for name, array in batch.inputs.items():
            column[f"input {name}"] = _tensor(array, kinds[name], batch.layout, 7)
        for answer in done.answers[index : index + 1]:
            for name, array in answer.outputs.items():
                column[name] = _tensor(array, declaration.output, batch.layout, digits)
            for name in declaration.grad:
                gradient = gradient_of(name, batch, answer)
                column[gradient_name(name)] = _tensor(gradient, kinds[name], batch.layout, digits)
        columns.append(column)
    return columns


def _table(columns: Sequence[Column]) -> list[str]:
    labels = dict.fromkeys(label for column in columns for label in column)
    lines = [
        line
        for label in labels
        for line in zip_longest([label], *(column.get(label, ()) for column in columns), fillvalue="")
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [" | ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def side_by_side(declaration: Declaration, shown: Shown, digits: int = _DIGITS) -> list[str]:
    """Batches that are too wide for that stand one below the other."""
    columns = [column for side in shown for column in _columns(declaration, *side, digits)]
    lines = _table(columns)
    if max(map(len, lines)) > _MAX_WIDTH:
        lines = [line for column in columns for line in _table([column])]
    layouts = [batch.layout for _, done in shown for batch in done.batches]
    if not all(all(line.mask) for layout in layouts for line in layout):
        lines.append("Values in parentheses are masked: they should take no part.")
    return lines


def _digits_that_differ(expected: float, actual: float) -> int:
    return next((n for n in range(_DIGITS, 17) if _cell([expected], n - 1) != _cell([actual], n - 1)), 17)


def _where(quantity: Quantity, place: int) -> str:
    size = math.prod(next(iter(quantity.shapes)))
    for row, numbers in sorted(quantity.by_row.items()):
        if place < len(numbers):
            words = [] if quantity.kind == "scalar" else [f"row {row}"]
            words += [f"active token {place // size}"] if quantity.kind == "token" else []
            words += [f"element {place % size}"] if size > 1 else []
            return f" at {', '.join(words)}" if words else ""
        place -= len(numbers)
    raise IndexError(place)


def difference(declaration: Declaration, shown: Shown, pair: Pair, gap: Gap) -> Violation:
    (plain, first), (other, _) = shown
    expected, actual = pair.expected[gap.name][gap.place], pair.actual[gap.name][gap.place]
    digits, quantity = _digits_that_differ(expected, actual), first.quantities[gap.name]
    detail = side_by_side(declaration, shown, digits)
    if not gap.allowed and gap.size <= declaration.rtol * abs(expected):
        detail.append("The gap is tiny. If rounding may depend on masked values here, declare exact=False.")
    summed = ", added up" if quantity.kind == "scalar" and other.parts[1:] else ""
    return Violation(
        f"the {gap.name} differs{_where(quantity, gap.place)}",
        expected=f"{_cell([expected], digits)} ({plain.title})",
        actual=f"{_cell([actual], digits)} ({other.title}{summed})",
        detail=detail,
    )


def stray_gradient(
    declaration: Declaration, side: tuple[Arrangement, Run], pair: Pair, gap: Gap
) -> Violation:
    numbers, layout = pair.actual[gap.name], side[0].parts[0]
    row, place = divmod(gap.place, len(numbers) // len(layout))
    where = f"row {row}"
    if side[1].quantities[gap.name].kind == "token":
        where += f", column {place * len(layout) * len(layout[0].mask) // len(numbers)}"
    return Violation(
        f"the {gap.name} is not zero at {where}, which is masked",
        expected="0",
        actual=_cell([numbers[gap.place]], _DIGITS),
        detail=side_by_side(declaration, [side]),
    )
