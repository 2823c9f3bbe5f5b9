"""Reads a stored case. An edit to it, or to its target, must not make sound code look broken."""

import math
from dataclasses import dataclass, fields
from operator import sub
from typing import Any

from .. import plain
from ..kit.inputs import Input, largest_value
from ..kit.sizes import MOST_TOKENS
from ..law import require
from .aims import MAX_REDRAW, Aim
from .cases import Case, Deal, Future, IdlePart, Neighbours, Padding, Rows, Values
from .declaration import MAX_RANKS, Declaration

_REQUIRED = ("lengths", "rows", "filler")
_OF_THE_ROWS = ("digits", "axis", "other_lengths", "group_size", "prompts", "unscored")
_OPTIONAL = (
    *_OF_THE_ROWS,
    *("refill", "wild", "padding", "left", "gaps", "idle", "order", "cuts"),
    *("micro_batch_size", "on_ranks", "idle_part", "redraw", "kept", "before"),
)
_MAX_DIGITS = 9


def _are_integers(values: object, least: float, most: float) -> bool:
    return isinstance(values, list) and all(type(n) is int and least <= n <= most for n in values)


def _values(data: Any) -> Values:
    require(isinstance(data, dict), f"expected a list of numbers for each input, not {data!r}")
    values = {name: plain.from_json(numbers) for name, numbers in data.items()}
    for name, numbers in values.items():
        valid = isinstance(numbers, list) and numbers and all(type(n) in (int, float) for n in numbers)
        require(bool(valid), f"{name} must be a list of numbers, not {numbers!r}")
    return values


def _rows(data: dict[str, Any]) -> Rows:
    lengths, stored, digits = data["lengths"], data["rows"], data.get("digits", 0)
    require(isinstance(stored, list) and len(stored) > 0, "rows must be a list of one row or more")
    require(
        _are_integers(lengths, 1, MOST_TOKENS) and len(lengths) == len(stored),
        "lengths must hold a positive integer for each row",
    )
    require(_are_integers([digits], 0, _MAX_DIGITS), f"digits must be from 0 to {_MAX_DIGITS}")
    values = [own if _are_integers([own], 0, 2**32 - 1) else _values(own) for own in stored]
    rows = Rows(lengths, values, _values(data["filler"]), **{n: data[n] for n in _OF_THE_ROWS if n in data})
    count = len(lengths)
    require(
        isinstance(rows.axis, str)
        and isinstance(rows.other_lengths, dict)
        and all(
            _are_integers(own, 1, MOST_TOKENS) and len(own) == count for own in rows.other_lengths.values()
        ),
        "axis must be a name, and other_lengths must hold each other axis's positive length for each row",
    )
    require(
        _are_integers([rows.group_size], 1, count) and count % rows.group_size == 0,
        "group_size must divide the number of rows",
    )
    require(
        _are_integers(rows.prompts, 1, MOST_TOKENS) and len(rows.prompts) in (0, count),
        "prompts must hold a positive integer for each row",
    )
    require(
        isinstance(rows.unscored, list)
        and len(rows.unscored) in (0, count)
        and all(_are_integers(own, 0, MOST_TOKENS) for own in rows.unscored),
        "unscored must list some tokens for each row",
    )
    return rows


def _require_a_valid_layout(data: dict[str, Any], lengths: list[int]) -> None:
    count = len(lengths)
    left, gaps, idle, order, cuts = (data.get(name, []) for name in ("left", "gaps", "idle", "order", "cuts"))
    require(
        _are_integers([data.get("padding", 0)], 0, MOST_TOKENS), f"padding must be from 0 to {MOST_TOKENS}"
    )
    require(
        _are_integers(left, 0, MOST_TOKENS) and len(left) in (0, count), "left must hold a count for each row"
    )
    require(
        isinstance(gaps, list)
        and len(gaps) in (0, count)
        and all(_are_integers(own, 1, length - 1) for own, length in zip(gaps, lengths, strict=False)),
        "gaps must list, for each row, some of its tokens after the first",
    )
    require(_are_integers(idle, 0, count), f"idle must list positions from 0 to {count}")
    require(
        _are_integers(order, 0, count) and sorted(order) in ([], list(range(count))),
        "order must list each row once",
    )
    require(
        _are_integers(cuts, 1, count - 1) and cuts == sorted(set(cuts)),
        "cuts must list rows after the first, in rising order",
    )


def _rows_of_each_part(cuts: list[int], count: int) -> set[int]:
    return set(map(sub, [*cuts, count], [0, *cuts]))


def _require_valid_parts(change: Padding, rows: Rows) -> None:
    own, count, size = vars(change), len(rows.lengths), rows.group_size
    cuts, micro_batch_size, kept = own.get("cuts", []), own.get("micro_batch_size", 0), own.get("kept", [])
    require(_are_integers([micro_batch_size], 0, count), f"micro_batch_size must be from 1 to {count}")
    if cuts and micro_batch_size:
        is_even = len(_rows_of_each_part(cuts, count)) == 1
        require(
            bool(own.get("on_ranks"))
            and not isinstance(change, IdlePart)
            and is_even
            and micro_batch_size <= cuts[0],
            "with both cuts and micro_batch_size, it must be on_ranks with equal numbers of rows",
        )
    require(type(own.get("on_ranks", False)) is bool, "on_ranks must be true or false")
    require(_are_integers([own.get("redraw", 0)], 0, MAX_REDRAW), f"redraw must be from 0 to {MAX_REDRAW}")
    parts = count // micro_batch_size if micro_batch_size and not cuts else len(cuts) + 1
    require(_are_integers([own.get("idle_part", 0)], 0, parts), f"idle_part must be from 0 to {parts}")
    if isinstance(change, Deal) or own.get("on_ranks"):
        ranks = parts + 1 if isinstance(change, IdlePart) else parts
        require(ranks <= MAX_RANKS, f"there can be at most {MAX_RANKS} ranks")
    if isinstance(change, Neighbours):
        require(bool(kept) and _are_integers(kept, 0, count - 1), "kept must list some of the rows")
    if isinstance(change, Future):
        valid = _are_integers(change.before, 1, MOST_TOKENS) and len(change.before) == count
        require(valid, "before must hold a positive integer for each row")
    order = own.get("order", [])
    moved = (order[start : start + size] for start in range(0, len(order), size))
    require(
        not any(n % size for n in (*cuts, *own.get("idle", ()), micro_batch_size))
        and all(len({row // size for row in group}) == 1 for group in moved)
        and len(set(kept)) == size * len({row // size for row in kept}),
        f"each group of {size} rows must stay whole",
    )


def _require_a_declared_arrangement(declaration: Declaration, rows: Rows, change: Padding) -> None:
    own, count = vars(change), len(rows.lengths)
    axes = sorted([rows.axis, *rows.other_lengths])
    require(axes == sorted(declaration.axes), f"this target has the axes {', '.join(declaration.axes)}")
    least, most = declaration.groups or (1, 1)
    require(least <= rows.group_size <= most, f"this target takes no groups of {rows.group_size}")
    require(not own.get("on_ranks") or bool(declaration.ranks), "this target has no ranks")
    size, cuts = own.get("micro_batch_size", 0), own.get("cuts", [])
    require(not size or declaration.cuts_micro_batches, "this target takes no micro_batch_size")
    counts = _rows_of_each_part(cuts, count)
    is_even = len(counts) == 1 and counts.pop() % (size or 1) == 0
    require(is_even or not declaration.even_parts, "the parts must have equal numbers of rows")


def _require_in_range(name: str, declared: Input, numbers: list[float]) -> None:
    inside = declared.low <= min(numbers) and max(numbers) <= declared.high and not math.isnan(sum(numbers))
    require(inside, f"{name} holds a value outside its range, {declared.low} to {declared.high}")
    require(declared.dtype is not int or all(type(n) is int for n in numbers), f"{name} takes integers")


def _require_declared(declaration: Declaration, rows: Rows, refill: Values, wild: Values) -> None:
    inputs = declaration.inputs
    listed = [(row, own) for row, own in enumerate(rows.values) if isinstance(own, dict)]
    shortest = min(min(rows.lengths_along(axis)) for axis in declaration.axes)
    require(shortest >= declaration.min_tokens, "a row is shorter than min_tokens")
    require(
        all(own.keys() == inputs.keys() for _, own in listed)
        and set(declaration.unpadded) <= rows.filler.keys()
        and {*rows.filler, *refill, *wild} <= inputs.keys(),
        f"this target takes the inputs {', '.join(inputs) or '(none)'}",
    )
    for row, own in listed:
        for name, declared in inputs.items():
            count, length = declared.size * rows.tokens(row, declared), rows.lengths[row]
            require(len(own[name]) == count, f"{name} needs {count} numbers in a row of {length} tokens")
    for values in (*(own for _, own in listed), rows.filler, refill):
        for name, numbers in values.items():
            _require_in_range(name, inputs[name], numbers)
    for name, numbers in wild.items():
        most = largest_value(inputs[name])
        require(
            inputs[name].dtype is not int or _are_integers(numbers, -most, most), f"{name} takes integers"
        )


@dataclass(frozen=True)
class CaseReader:
    """For one law, which takes one type of change."""

    aim: Aim
    declaration: Declaration | None = None

    def from_json(self, data: Any) -> Case[Any]:
        own = [each.name for each in fields(self.aim.change_type)]
        optional = dict.fromkeys([*_OPTIONAL, *own])
        require(
            isinstance(data, dict) and set(_REQUIRED) <= set(data) <= {*_REQUIRED, *optional},
            f"it must have {', '.join(_REQUIRED)}, and may have {', '.join(optional)}",
        )
        rows = _rows(data)
        require(not self.aim.equal_lengths or len(set(rows.lengths)) == 1, "the rows must be equally long")
        _require_a_valid_layout(data, rows.lengths)
        fillers = {name: _values(data.get(name, {})) for name in ("refill", "wild")}
        read: dict[str, Any] = data | fillers
        change = self.aim.change_type(**{name: value for name, value in read.items() if name in own})
        _require_valid_parts(change, rows)
        if self.declaration:
            _require_a_declared_arrangement(self.declaration, rows, change)
            _require_declared(self.declaration, rows, **fillers)
        unread = {
            name: value for name, value in data.items() if name not in {*_REQUIRED, *_OF_THE_ROWS, *own}
        }
        return Case(rows, change, unread)
