"""Reads a stored case. An edit to it, or to its target, must not make sound code look broken."""

import math
from dataclasses import dataclass, fields
from typing import Any

from .. import plain
from ..kit.inputs import Input, largest_value
from ..kit.sizes import MOST_TOKENS
from ..law import require
from .cases import Case, Padding, Rows, Values
from .declaration import Declaration

_REQUIRED = ("lengths", "rows", "filler")
_OPTIONAL = ("digits", "refill", "wild", "padding", "left", "gaps", "idle", "order", "cuts")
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
    return Rows(lengths, values, _values(data["filler"]), digits)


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


def _require_in_range(name: str, declared: Input, numbers: list[float]) -> None:
    inside = declared.low <= min(numbers) and max(numbers) <= declared.high and not math.isnan(sum(numbers))
    require(inside, f"{name} holds a value outside its range, {declared.low} to {declared.high}")
    require(declared.dtype is not int or all(type(n) is int for n in numbers), f"{name} takes integers")


def _require_declared(declaration: Declaration, rows: Rows, refill: Values, wild: Values) -> None:
    inputs = declaration.inputs
    listed = [(n, own) for n, own in zip(rows.lengths, rows.values, strict=True) if isinstance(own, dict)]
    require(min(rows.lengths) >= declaration.min_tokens, "a row is shorter than min_tokens")
    require(
        all(own.keys() == inputs.keys() for _, own in listed)
        and set(declaration.unpadded) <= rows.filler.keys()
        and {*rows.filler, *refill, *wild} <= inputs.keys(),
        f"this target takes the inputs {', '.join(inputs) or '(none)'}",
    )
    for length, own in listed:
        for name, declared in inputs.items():
            count = declared.size * (length if declared.per_token else 1)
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

    change_type: type[Padding]
    declaration: Declaration | None = None

    def from_json(self, data: Any) -> Case[Any]:
        require(
            isinstance(data, dict) and set(_REQUIRED) <= set(data) <= {*_REQUIRED, *_OPTIONAL},
            f"it must have {', '.join(_REQUIRED)}, and may have {', '.join(_OPTIONAL)}",
        )
        rows = _rows(data)
        _require_a_valid_layout(data, rows.lengths)
        fillers = {name: _values(data.get(name, {})) for name in ("refill", "wild")}
        if self.declaration:
            _require_declared(self.declaration, rows, **fillers)
        own = {each.name for each in fields(self.change_type)}
        read: dict[str, Any] = data | fillers
        change = self.change_type(**{name: value for name, value in read.items() if name in own})
        unread = {name: value for name, value in data.items() if name not in {*_REQUIRED, "digits", *own}}
        return Case(rows, change, unread)
