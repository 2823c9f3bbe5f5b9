"""A case of the masked family: some rows, and one change to the way in which they are handed over."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from .. import plain
from ..kit.inputs import Input, array_of, numbers_for, stride_of
from .kinds import axes_of, kind_of_input

Values = dict[str, list[float]]
"""Flat numbers, by input."""

_MAX_LISTED_NUMBERS = 500
_MAX_NAMED_ROWS = 10


@dataclass(frozen=True)
class Rows:
    lengths: list[int]
    values: list[Values | int]
    """Each row's numbers, or the seed that they follow from."""
    filler: Values
    """What the masked places hold, in turn. An input's `pad` takes its place."""
    digits: int = 0
    """How fine a seed's floats are."""
    axis: str = "token"
    """That of `lengths`, along which the case's change is made."""
    other_lengths: dict[str, list[int]] = field(default_factory=dict)
    """By axis."""
    group_size: int = 1
    prompts: list[int] = field(default_factory=list)
    """For each row, how many of its first tokens are context. The last one is scored all the same."""
    unscored: list[list[int]] = field(default_factory=list)
    """For each row, later tokens that are context too."""

    def lengths_along(self, axis: str) -> list[int]:
        return self.lengths if axis == self.axis else self.other_lengths[axis]

    def tokens(self, row: int, declared: Input) -> int:
        return math.prod(self.lengths_along(axis)[row] for axis in axes_of(kind_of_input(declared)))

    def numbers(self, row: int, name: str, declared: Input) -> tuple[np.ndarray, int]:
        """A row's numbers for one input, and how far apart its tokens start among them."""
        own, tokens = self.values[row], self.tokens(row, declared)
        if isinstance(own, dict):
            numbers, count = array_of(declared, own[name]), tokens * declared.size
            return numbers if len(numbers) == count else np.resize(numbers, count), declared.size
        stride = stride_of(declared)
        return numbers_for(declared, name, own, self.digits, declared.size + (tokens - 1) * stride), stride

    def chosen(self, rows: Sequence[int]) -> "Rows":
        def of(each_rows: list[Any]) -> list[Any]:
            return [each_rows[row] for row in rows] if each_rows else []

        return replace(
            self,
            lengths=of(self.lengths),
            values=of(self.values),
            other_lengths={axis: of(lengths) for axis, lengths in self.other_lengths.items()},
            prompts=of(self.prompts),
            unscored=of(self.unscored),
        )

    def with_lengths(self, lengths: Sequence[int], others: Mapping[str, int] | None = None) -> "Rows":
        """Rows and their tokens are cut off, or go on, and the last group is filled up.

        Along each other axis all are as long as `others` says, or else as the longest.
        """
        count = math.ceil(len(lengths) / self.group_size) * self.group_size
        others = others or {axis: max(own) for axis, own in self.other_lengths.items()}
        return replace(
            self.chosen([row % len(self.lengths) for row in range(count)]),
            lengths=[lengths[row % len(lengths)] for row in range(count)],
            other_lengths={axis: [length] * count for axis, length in others.items()},
        )

    def redrawn(self, round: int) -> "Rows":
        """The same sizes, with other values."""
        return replace(self, values=[1_000 * (round + 1) + row for row in range(len(self.lengths))], digits=3)

    def listed(self, inputs: Mapping[str, Input]) -> "Rows":
        """With the numbers themselves, if they are few, so that a person can read and edit the case."""
        count = sum(i.size * self.tokens(row, i) for i in inputs.values() for row in range(len(self.lengths)))
        is_seeded = any(isinstance(own, int) for own in self.values)
        if is_seeded and (count > _MAX_LISTED_NUMBERS or any(stride_of(i) < i.size for i in inputs.values())):
            return self
        values: list[Values | int] = [
            {name: self.numbers(row, name, each)[0].tolist() for name, each in inputs.items()}
            for row in range(len(self.lengths))
        ]
        return replace(self, values=values, digits=0)


# A change's fields have the names under which a case file stores them.


@dataclass(frozen=True)
class Padding:
    padding: int = 0
    """How much wider than its longest row the batch is."""
    is_for_diff: ClassVar[bool] = False


@dataclass(frozen=True)
class IdleRows(Padding):
    idle: list[int] = field(default_factory=list)
    """Where idle rows are put in, one after another."""


@dataclass(frozen=True)
class Order(Padding):
    order: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class LeftPadding(Padding):
    left: list[int] = field(default_factory=list)
    """For each row, its padding on the left."""


@dataclass(frozen=True)
class Gaps(Padding):
    gaps: list[list[int]] = field(default_factory=list)
    """For each row, the tokens that get a masked place before them."""


@dataclass(frozen=True)
class Cuts(Padding):
    cuts: list[int] = field(default_factory=list)
    """The rows that start a new micro-batch."""


@dataclass(frozen=True)
class Deal(Cuts):
    """Each part goes to a rank."""


@dataclass(frozen=True)
class Parts(Cuts):
    """Micro-batches that we cut, those that the function cuts, or ranks."""

    micro_batch_size: int = 0
    """With 0, it is the batch's rows."""
    on_ranks: bool = False


@dataclass(frozen=True)
class IdlePart(Parts):
    idle_part: int = 0
    """How many parts come before it."""


@dataclass(frozen=True)
class Redraw(Padding):
    redraw: int = 0
    """The seed of the other values that some active tokens get."""


@dataclass(frozen=True)
class Neighbours(Redraw):
    kept: list[int] = field(default_factory=list)
    """The rows that keep their values."""


@dataclass(frozen=True)
class Future(Redraw):
    before: list[int] = field(default_factory=list)
    """For each row, how many of its first tokens keep their values."""


@dataclass(frozen=True)
class MaskedPlaces(IdleRows, LeftPadding, Gaps):
    """Of every kind at once."""


@dataclass(frozen=True)
class Refill(MaskedPlaces):
    refill: Values = field(default_factory=dict)
    """Another filler, in range, for some inputs."""


@dataclass(frozen=True)
class WildRefill(MaskedPlaces):
    wild: Values = field(default_factory=dict)
    """Another filler, out of range, for some inputs."""


@dataclass(frozen=True)
class AnyBatch(WildRefill, Parts):
    is_for_diff = True


def _span(lengths: list[int]) -> str:
    return f"{min(lengths)} to {max(lengths)}" if len(set(lengths)) > 1 else str(lengths[0])


Change = TypeVar("Change", bound=Padding, covariant=True)


@dataclass(frozen=True)
class Case(Generic[Change]):
    rows: Rows
    change: Change
    unread: dict[str, Any] = field(default_factory=dict)
    """Fields of the case's file that belong to the changes of other laws."""

    def lines(self) -> list[str]:
        lengths = self.rows.lengths
        *most, last = map(str, lengths)
        if len(lengths) > _MAX_NAMED_ROWS:
            head = f"{len(lengths)} rows take part, of {_span(lengths)} tokens"
        elif most:
            head = f"{len(lengths)} rows take part, of {', '.join(most)} and {last} tokens"
        else:
            head = f"1 row takes part, of {last} token{'' if last == '1' else 's'}"
        if self.rows.axis != "token":
            head += f" along {self.rows.axis}"
        for axis, others in self.rows.other_lengths.items():
            head += f"; {_span(others)} along {axis}"
        if self.rows.group_size > 1:
            head += f", in groups of {self.rows.group_size}"
        return [head, *self._whole_batch()] if self.change.is_for_diff else [head]

    def _whole_batch(self) -> list[str]:
        """A difference between two subjects comes with no table of its batch."""
        lines = [
            f"row {row}: " + ", ".join(f"{name} = {numbers}" for name, numbers in own.items())
            for row, own in enumerate(self.rows.values)
            if isinstance(own, dict)
        ]
        hidden = ("lengths", "rows", "filler", "digits", "wild")
        lines += [f"{name} = {value}" for name, value in self.to_json().items() if name not in hidden]
        return lines + [
            f"{name} holds {numbers} under the mask"
            for name, numbers in getattr(self.change, "wild", {}).items()
        ]

    def to_json(self) -> dict[str, Any]:
        rows = self.rows
        data: dict[str, Any] = {"lengths": rows.lengths, "rows": rows.values, "filler": rows.filler}
        usual = vars(Rows(rows.lengths, rows.values, rows.filler))
        data |= {name: value for name, value in vars(rows).items() if value != usual[name]}
        data |= {name: value for name, value in vars(self.change).items() if value}
        if "wild" in data:
            data["wild"] = {name: plain.to_json(numbers) for name, numbers in data["wild"].items()}
        return data | self.unread
