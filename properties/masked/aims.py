"""What each law needs of its cases, and how its change is drawn."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple, TypeVar

from ..kit.inputs import Input, largest_value, numbers_for
from .cases import (
    AnyBatch,
    Cuts,
    Gaps,
    IdleRows,
    LeftPadding,
    MaskedPlaces,
    Order,
    Padding,
    Refill,
    Values,
    WildRefill,
)
from .declaration import Declaration

T = TypeVar("T")

_PADDING = [1, 2, 3] * 8 + [5, 8, 16, 33, 65]
_FILLER_LENGTH = 13


def filler_for(declaration: Declaration, names: Sequence[str], seed: int, digits: int) -> Values:
    """Never all zeros, which would hide a missing mask in any sum."""
    filler = {}
    for name in names:
        declared = declaration.inputs[name]
        numbers = numbers_for(declared, f"under {name}", seed, digits, _FILLER_LENGTH)
        if not numbers.any():
            numbers[0] = declared.high or declared.low
        filler[name] = numbers.tolist()
    return filler


def _wild_values(declared: Input) -> list[float]:
    """Large ones overflow an exponential, or outweigh a mask that is added as -1e9."""
    far = min(1000 * max(abs(declared.low), abs(declared.high), 1), largest_value(declared))
    if declared.dtype is int:
        return [int(far), -int(far)]
    huge = min(max(float(far), 1e30), largest_value(declared))
    return [math.nan, math.inf, -math.inf, float(far), -float(far), huge, -huge]


class Drawing(NamedTuple):
    """What the change of a case is drawn from."""

    random: Random
    declaration: Declaration
    lengths: list[int]
    digits: int
    room: int
    """How much wider than its longest row the batch may be."""

    def some(self, choices: Sequence[T]) -> list[T]:
        """At least one, in their order."""
        surely = self.random.randrange(len(choices)) if choices else None
        return [each for index, each in enumerate(choices) if self.random.random() < 0.5 or index == surely]

    def room_for(self, row: int) -> int:
        return max(self.lengths) + self.room - self.lengths[row]

    def padding(self, room: int) -> int:
        """Sometimes as much again as the longest row, so that whole blocks hold nothing else."""
        return min(room, max(self.lengths) if self.random.random() < 0.2 else self.random.choice(_PADDING))

    def little_padding(self) -> int:
        return min(self.room, self.random.randint(0, 2))

    def padding_for_a_masked_place(self) -> int:
        return max(0, self.padding(self.room) - (len(set(self.lengths)) > 1))


def _more_padding(drawing: Drawing) -> Padding:
    return Padding(drawing.padding(drawing.room))


def _company(drawing: Drawing) -> Padding:
    return Padding(drawing.little_padding())


def _idle_rows(drawing: Drawing) -> IdleRows:
    random = drawing.random
    return IdleRows(
        idle=[random.randint(0, len(drawing.lengths)) for _ in range(random.choice([1, 1, 2, 3]))]
    )


def _order(drawing: Drawing) -> Order:
    rows = list(range(len(drawing.lengths)))
    order = drawing.random.sample(rows, len(rows))
    return Order(drawing.little_padding(), rows[::-1] if order == rows else order)


def _left_padding(drawing: Drawing) -> LeftPadding:
    """Either all rows end in the last column, as prompts do, or some move to the right."""
    lengths, rows = drawing.lengths, range(len(drawing.lengths))
    if drawing.random.random() < (0.25 if drawing.room else 0.75):
        width = max(lengths) + drawing.padding_for_a_masked_place()
        return LeftPadding(left=[width - length for length in lengths])
    chosen = drawing.some([row for row in rows if drawing.room_for(row)])
    return LeftPadding(left=[drawing.padding(drawing.room_for(row)) if row in chosen else 0 for row in rows])


def _gaps(drawing: Drawing) -> Gaps:
    random, lengths = drawing.random, drawing.lengths
    gaps: list[list[int]] = [[] for _ in lengths]
    for row in drawing.some(
        [row for row, length in enumerate(lengths) if length > 1 and drawing.room_for(row)]
    ):
        count = min(random.randint(1, 3), drawing.room_for(row))
        gaps[row] = sorted(random.randint(1, lengths[row] - 1) for _ in range(count))
    return Gaps(gaps=gaps)


def _cuts(drawing: Drawing) -> Cuts:
    return Cuts(drawing.little_padding(), drawing.some(range(1, len(drawing.lengths))))


def _masked_places(drawing: Drawing) -> MaskedPlaces:
    """Of every kind that the declaration's laws allow. Each kind leaves the next what room is left."""

    def wanted(law: str) -> bool:
        return law in drawing.declaration.laws and drawing.random.random() < 0.5

    idle = _idle_rows(drawing).idle if wanted("idle-row-inert") else []
    gaps = _gaps(drawing).gaps if wanted("gaps-inert") else []
    spans = [length + len(gaps[row] if gaps else ()) for row, length in enumerate(drawing.lengths)]
    most = max(drawing.lengths) + drawing.room
    left = (
        _left_padding(drawing._replace(lengths=spans, room=most - max(spans))).left
        if wanted("left-padding-inert")
        else []
    )
    width = max(span + (left[row] if left else 0) for row, span in enumerate(spans))
    return MaskedPlaces(
        min(drawing.padding_for_a_masked_place(), most - width), gaps=gaps, left=left, idle=idle
    )


def _refill(drawing: Drawing) -> Refill:
    """An idle row's values have a law of their own, so they are tried here only if there are no others."""
    declaration = drawing.declaration
    per_token = [name for name in declaration.unpadded if declaration.inputs[name].per_token]
    names, seed = drawing.some(per_token or declaration.unpadded), drawing.random.getrandbits(30)
    return Refill(
        drawing.padding_for_a_masked_place(),
        idle=[] if per_token else _idle_rows(drawing).idle,
        refill=filler_for(declaration, names, seed, drawing.digits),
    )


def _wild_refill(drawing: Drawing) -> WildRefill:
    inputs, random = drawing.declaration.inputs, drawing.random
    names = drawing.some(drawing.declaration.unpadded)
    wild = {name: random.choices(_wild_values(inputs[name]), k=random.randint(1, 2)) for name in names}
    change = WildRefill(**vars(_masked_places(drawing)), wild=wild)
    only_per_row = not any(inputs[name].per_token for name in names)
    return replace(change, idle=_idle_rows(drawing).idle) if only_per_row else change


def _any_batch(drawing: Drawing) -> AnyBatch:
    """Any one that some law of the declaration could call the function with."""
    laws, chance = drawing.declaration.laws, drawing.random.random
    if "split-adds-up" in laws and chance() < 0.25:
        draw = _cuts
    elif "wild-values-inert" in laws and chance() < 0.25:
        draw = _wild_refill
    else:
        draw = _masked_places if chance() < 0.5 else _company
    return AnyBatch(**vars(draw(drawing)))


class Aim(NamedTuple):
    change_type: type[Padding]
    draw: Callable[[Drawing], Padding]
    min_rows: int = 1
    first_row_tokens: int = 1
    widens: bool = False
    """Whether the change itself is to make the batch wider."""


REFILL = Aim(Refill, _refill)
MORE_PADDING = Aim(Padding, _more_padding, widens=True)
IDLE_ROWS = Aim(IdleRows, _idle_rows)
ORDER = Aim(Order, _order, min_rows=2)
MASKED_PLACES = Aim(MaskedPlaces, _masked_places)
WILD_REFILL = Aim(WildRefill, _wild_refill)
LEFT_PADDING = Aim(LeftPadding, _left_padding)
GAPS = Aim(Gaps, _gaps, first_row_tokens=2)
COMPANY = Aim(Padding, _company, min_rows=2)
CUTS = Aim(Cuts, _cuts, min_rows=2)
ANY_BATCH = Aim(AnyBatch, _any_batch)
