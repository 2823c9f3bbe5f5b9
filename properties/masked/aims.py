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
    Deal,
    Future,
    Gaps,
    IdlePart,
    IdleRows,
    LeftPadding,
    MaskedPlaces,
    Neighbours,
    Order,
    Padding,
    Parts,
    Redraw,
    Refill,
    Values,
    WildRefill,
)
from .declaration import MAX_RANKS, Declaration

T = TypeVar("T")

_PADDING = [1, 2, 3] * 8 + [5, 8, 16, 33, 65]
_FILLER_LENGTH = 13
MAX_REDRAW = 1_000_000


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
    group_size: int = 1

    @property
    def groups(self) -> int:
        return len(self.lengths) // self.group_size

    def rows_of(self, group: int) -> list[int]:
        return list(range(group * self.group_size, (group + 1) * self.group_size))

    def shuffled(self, items: list[int]) -> list[int]:
        return self.random.sample(items, len(items)) if len(items) > 1 else items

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
        """Rows of different lengths have a masked place already, so they get one column less."""
        padding = self.padding(self.room)
        if len(set(self.lengths)) > 1:
            padding -= 1
        return max(0, padding)


def _more_padding(drawing: Drawing) -> Padding:
    return Padding(drawing.padding(drawing.room))


def _company(drawing: Drawing) -> Padding:
    return Padding(drawing.little_padding())


def _idle_rows(drawing: Drawing) -> IdleRows:
    random, size = drawing.random, drawing.group_size
    return IdleRows(
        idle=[size * random.randint(0, drawing.groups) for _ in range(random.choice([1, 1, 2, 3]))]
    )


def _order(drawing: Drawing) -> Order:
    rows = list(range(len(drawing.lengths)))
    groups = drawing.shuffled(list(range(drawing.groups)))
    order = [row for group in groups for row in drawing.shuffled(drawing.rows_of(group))]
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


def _sizes_of_a_part(drawing: Drawing) -> list[int]:
    """In rows. Each leaves some for another part, if there are several groups."""
    groups, even = drawing.groups, drawing.declaration.even_parts
    return [drawing.group_size * n for n in range(1, max(groups, 2)) if not (even and groups % n)]


def _cuts(drawing: Drawing, most_parts: int | None = None) -> Cuts:
    random, count, step = drawing.random, len(drawing.lengths), drawing.group_size
    padding = drawing.little_padding()
    if drawing.declaration.even_parts:
        sizes = [size for size in _sizes_of_a_part(drawing) if count // size <= (most_parts or count)]
        size = random.choice(sizes or [count])
        return Cuts(padding, list(range(size, count, size)))
    if most_parts is None:
        return Cuts(padding, drawing.some(range(step, count, step)))
    parts = min(random.randint(2, most_parts), drawing.groups)
    return Cuts(padding, sorted(random.sample(range(step, count, step), parts - 1)))


def _deal(drawing: Drawing) -> Deal:
    return Deal(**vars(_cuts(drawing, MAX_RANKS)))


def _micro_batches(drawing: Drawing) -> Parts:
    return Parts(drawing.little_padding(), micro_batch_size=drawing.random.choice(_sizes_of_a_part(drawing)))


def _micro_batches_perhaps_on_ranks(drawing: Drawing) -> Parts:
    """A misplaced `no_sync` needs both. The ranks get equal shares, since most trainers count on that."""
    counts = [n for n in range(2, MAX_RANKS + 1) if drawing.groups % n == 0 and drawing.groups > n]
    if not drawing.declaration.ranks or not counts or drawing.random.random() < 0.25:
        return _micro_batches(drawing)
    rows = len(drawing.lengths) // drawing.random.choice(counts)
    of_a_rank = _micro_batches(drawing._replace(lengths=drawing.lengths[:rows]))
    return replace(of_a_rank, cuts=list(range(rows, len(drawing.lengths), rows)), on_ranks=True)


def _ways_to_cut(drawing: Drawing, most_ranks: int) -> list[Callable[[], Parts]]:
    """Those that the declaration allows."""
    declaration = drawing.declaration
    ways: list[tuple[object, Callable[[], Parts]]] = [
        ("split-adds-up" in declaration.laws, lambda: Parts(**vars(_cuts(drawing)))),
        (declaration.cuts_micro_batches, lambda: _micro_batches(drawing)),
        (declaration.ranks, lambda: Parts(**vars(_cuts(drawing, most_ranks)), on_ranks=True)),
    ]
    return [way for is_allowed, way in ways if is_allowed]


def _idle_part(drawing: Drawing) -> IdlePart:
    """A function that is cut in no other way gets its whole batch, and an idle one."""
    parts = drawing.random.choice(_ways_to_cut(drawing, MAX_RANKS - 1) or [Parts])()
    size = parts.micro_batch_size
    count = len(drawing.lengths) // size if size else len(parts.cuts) + 1
    return IdlePart(**vars(parts), idle_part=drawing.random.randint(0, count))


def _redraw(drawing: Drawing) -> Redraw:
    return Redraw(drawing.little_padding(), drawing.random.randint(0, MAX_REDRAW))


def _neighbours(drawing: Drawing) -> Neighbours:
    """Mostly one group changes, so that all the others are compared."""
    groups = drawing.shuffled(list(range(drawing.groups)))
    kept = groups[1:] if drawing.random.random() < 0.5 else drawing.some(groups[1:])
    return Neighbours(
        **vars(_redraw(drawing)), kept=sorted(r for group in kept for r in drawing.rows_of(group))
    )


def later_tokens(drawing: Drawing) -> Future:
    """A row that has several tokens keeps some. To change only its last one shows the longest reach."""
    random = drawing.random
    before = [max(1, n - 1 if random.random() < 0.25 else random.randrange(n)) for n in drawing.lengths]
    return Future(**vars(_redraw(drawing)), before=before)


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
    for way in _ways_to_cut(drawing, MAX_RANKS):
        if chance() < 0.25:
            return AnyBatch(**vars(way()))
    if "wild-values-inert" in laws and chance() < 0.25:
        draw = _wild_refill
    else:
        draw = _masked_places if chance() < 0.5 else _company
    return AnyBatch(**vars(draw(drawing)))


class Aim(NamedTuple):
    change_type: type[Padding]
    draw: Callable[[Drawing], Padding]
    min_groups: int = 1
    """Without `groups`, each row is one."""
    first_row_tokens: int = 1
    widens: bool = False
    """Whether the change itself is to make the batch wider."""
    axes: Callable[[Declaration], Sequence[str]] = lambda declaration: declaration.axes
    """Those along which it can be made."""
    equal_lengths: bool = False


REFILL = Aim(Refill, _refill)
MORE_PADDING = Aim(Padding, _more_padding, widens=True)
IDLE_ROWS = Aim(IdleRows, _idle_rows)
ORDER = Aim(Order, _order, min_groups=2)
MASKED_PLACES = Aim(MaskedPlaces, _masked_places)
WILD_REFILL = Aim(WildRefill, _wild_refill)
LEFT_PADDING = Aim(LeftPadding, _left_padding)
GAPS = Aim(Gaps, _gaps, first_row_tokens=2)
COMPANY = Aim(Padding, _company, min_groups=2)
CUTS = Aim(Cuts, _cuts, min_groups=2)
NEIGHBOURS = Aim(Neighbours, _neighbours, min_groups=2)
FUTURE = Aim(Future, later_tokens, first_row_tokens=2, axes=lambda each: each.output_axes or each.axes)
CONTEXT = Aim(Redraw, _redraw, first_row_tokens=2, axes=lambda each: each.scored_axes or each.axes)
MICRO_BATCH_SIZE = Aim(Parts, _micro_batches_perhaps_on_ranks, min_groups=2)
DEAL = Aim(Deal, _deal, min_groups=2)
IDLE_PART = Aim(IdlePart, _idle_part)
ANY_BATCH = Aim(AnyBatch, _any_batch)
