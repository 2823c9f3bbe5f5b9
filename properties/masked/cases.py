"""A case of the masked family: some rows, and the ways in which a law may lay them out."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

from ...reference.masked.layout import Layout, lay_out, with_idle_rows
from .. import plain
from ..law import require
from .declaration import LARGEST, Declaration, Input

Values = dict[str, list[float]]
"""Flat numbers, by input."""

_MAX_PADDING = 100_000


def _are_integers(values: object, least: int, most: int) -> bool:
    return isinstance(values, list) and all(type(n) is int and least <= n <= most for n in values)


def _numbers_from_json(data: Any) -> Values:
    require(isinstance(data, dict), f"expected a list of numbers for each input, not {data!r}")
    values = {name: plain.from_json(numbers) for name, numbers in data.items()}
    for name, numbers in values.items():
        valid = isinstance(numbers, list) and numbers and all(type(n) in (int, float) for n in numbers)
        require(bool(valid), f"{name} must be a list of numbers, not {numbers!r}")
    return values


def _require_in_range(name: str, declared: Input, numbers: list[float]) -> None:
    inside = declared.low <= min(numbers) and max(numbers) <= declared.high and not math.isnan(sum(numbers))
    require(inside, f"{name} holds a value outside its range, {declared.low} to {declared.high}")
    require(declared.dtype is float or all(type(n) is int for n in numbers), f"{name} takes integers")


@dataclass(frozen=True)
class Rows:
    """Each law reads the first three fields, and those of the others that its sentence is about."""

    lengths: list[int]
    rows: list[Values]
    filler: Values
    """What the masked places hold, in turn. An input's `pad` takes its place."""
    refill: Values = field(default_factory=dict)
    """Another filler, in range, for some inputs."""
    wild: Values = field(default_factory=dict)
    """Another filler, out of range, for some inputs."""
    padding: int = 0
    left: list[int] = field(default_factory=list)
    """For each row, its padding on the left."""
    gaps: list[list[int]] = field(default_factory=list)
    """For each row, the tokens that get a masked place before them."""
    idle: list[int] = field(default_factory=list)
    """Where idle rows are put in, one after another."""
    order: list[int] = field(default_factory=list)
    cuts: list[int] = field(default_factory=list)
    """The rows that start a new micro-batch."""
    declaration: ClassVar[Declaration | None] = None
    """Each target has a subclass, which refuses a stored case that its declaration rules out."""

    def loose_layout(self, laws: frozenset[str]) -> Layout:
        """With masked places wherever `laws` allow them."""
        holes: list[list[int]] = [[] for _ in self.lengths]
        for row, count in enumerate(self.left if "left-padding-inert" in laws else ()):
            holes[row] += [0] * count
        for row, tokens in enumerate(self.gaps if "gaps-inert" in laws else ()):
            holes[row] += tokens
        layout = lay_out(self.lengths, self.padding, holes)
        return with_idle_rows(layout, self.idle if "idle-row-inert" in laws else ())

    def lines(self) -> list[str]:
        *most, last = map(str, self.lengths)
        if most:
            return [f"{len(self.lengths)} rows take part, of {', '.join(most)} and {last} tokens"]
        return [f"1 row takes part, of {last} token{'' if last == '1' else 's'}"]

    def to_json(self) -> dict[str, Any]:
        data = {name: value for name, value in vars(self).items() if value or name == "filler"}
        if self.wild:
            data["wild"] = {name: plain.to_json(numbers) for name, numbers in self.wild.items()}
        return data

    @classmethod
    def from_json(cls, data: Any) -> Self:
        names = [each.name for each in fields(cls)]
        require(
            isinstance(data, dict) and set(names[:3]) <= set(data) <= set(names),
            f"it must have {', '.join(names[:3])}, and may have {', '.join(names[3:])}",
        )
        require(isinstance(data["rows"], list), "rows must be a list")
        read: dict[str, Any] = {"rows": [_numbers_from_json(row) for row in data["rows"]]}
        read |= {name: _numbers_from_json(data.get(name, {})) for name in ("filler", "refill", "wild")}
        case = cls(**data | read)
        case._require_valid_layouts()
        if cls.declaration:
            case._require_declared(cls.declaration)
        return case

    def _require_valid_layouts(self) -> None:
        count = len(self.rows)
        require(count > 0, "it has no rows")
        require(
            _are_integers(self.lengths, 1, _MAX_PADDING) and len(self.lengths) == count,
            "lengths must hold a positive number for each row",
        )
        require(_are_integers([self.padding], 0, _MAX_PADDING), f"padding must be from 0 to {_MAX_PADDING}")
        require(
            _are_integers(self.left, 0, _MAX_PADDING) and len(self.left) in (0, count),
            "left must hold a count for each row",
        )
        require(
            isinstance(self.gaps, list)
            and len(self.gaps) in (0, count)
            and all(_are_integers(gaps, 1, n - 1) for gaps, n in zip(self.gaps, self.lengths, strict=False)),
            "gaps must list, for each row, some of its tokens after the first",
        )
        require(_are_integers(self.idle, 0, count), f"idle must list positions from 0 to {count}")
        require(
            _are_integers(self.order, 0, count) and sorted(self.order) in ([], list(range(count))),
            "order must list each row once",
        )
        require(
            _are_integers(self.cuts, 1, count - 1) and self.cuts == sorted(set(self.cuts)),
            "cuts must list rows after the first, in rising order",
        )

    def _require_declared(self, declaration: Declaration) -> None:
        inputs = declaration.inputs
        require(min(self.lengths) >= declaration.min_tokens, "a row is shorter than min_tokens")
        require(
            all(row.keys() == inputs.keys() for row in self.rows)
            and set(declaration.unpadded) <= self.filler.keys()
            and {*self.filler, *self.refill, *self.wild} <= inputs.keys(),
            f"this target takes the inputs {', '.join(inputs) or '(none)'}",
        )
        for length, row in zip(self.lengths, self.rows, strict=True):
            for name, declared in inputs.items():
                count = declared.size * (length if declared.per_token else 1)
                require(len(row[name]) == count, f"{name} needs {count} numbers in a row of {length} tokens")
        for values in (*self.rows, self.filler, self.refill):
            for name, numbers in values.items():
                _require_in_range(name, inputs[name], numbers)
        for name, numbers in self.wild.items():
            fits = inputs[name].dtype is float or _are_integers(numbers, -LARGEST[int], LARGEST[int])
            require(fits, f"{name} takes integers")
