"""Draws cases for a declaration.

Hypothesis draws the sizes, the layout and a seed for each row, and the numbers follow from the seed. Drawing
each number would cost more than most functions take to run. A case shrinks to few, short rows of round
numbers, and holds the numbers themselves, not the seeds.
"""

import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, NamedTuple

from hypothesis import strategies as st

from .cases import Rows, Values
from .declaration import LARGEST, Declaration, Input

# Mostly small. The rest end on or just past the block sizes of kernels.
_EXTRA_TOKENS = st.sampled_from(sorted([0, 1, 2, 3, 4] * 16 + [5, 6, 7, 8] * 3 + [15, 16, 32, 64]))
_PADDING = st.sampled_from(sorted([1, 2, 3] * 8 + [5, 8, 16, 33, 65]))
# Rows with one seed begin alike, as the answers to one prompt do.
_SEEDS = st.integers(0, 2**16).map(lambda seed: seed if seed > 2**13 else seed % 2)
_DIGITS = st.sampled_from([0, 1, 3, 6])
_FILLER_LENGTH = 13
# Seeds shrink to 0. With this added, they begin with neither 0 nor an end, which would read poorly.
_SEED_OFFSET = 3766
# Long rows are cut to this many numbers of the largest input, but to no fewer than 8 tokens.
_MAX_ROW_NUMBERS = 2_000


def _one_time_in(times: int) -> st.SearchStrategy[bool]:
    return st.integers(1, times).map(lambda drawn: drawn == times)


_HALF, _SOMETIMES, _SELDOM = st.booleans(), _one_time_in(4), _one_time_in(20)


def numbers_for(declared: Input, count: int, seed: int, digits: int) -> list[float]:
    """Floats lie on a decimal grid. With no `digits` it is coarse, so zeros and ties are common."""
    low, high, random = declared.low, declared.high, Random(_SEED_OFFSET + seed)
    if low == high:
        return [declared.dtype(low)] * count
    if declared.dtype is int:
        # Special ids, such as that of padding, are usually at an end of the range.
        ends = (int(low), int(high))
        return [random.choice(ends) if random.random() < 0.1 else random.randint(*ends) for _ in range(count)]
    exponent = math.floor(math.log10((high - low) / 2)) - max(digits, 1)
    step = (1 if digits else 5) * 10.0**exponent
    first, last = math.ceil(low / step), math.floor(high / step)
    steps = (first + int(random.random() * (last - first + 1)) for _ in range(count))
    return [float(min(high, max(low, round(index * step, -exponent)))) for index in steps]


def _filler(declared: Input, seed: int, digits: int) -> list[float]:
    """Never all zeros, which would hide a missing mask in any sum."""
    numbers = numbers_for(declared, _FILLER_LENGTH, seed, digits)
    return numbers if any(numbers) else [declared.dtype(declared.high or declared.low), *numbers[1:]]


def _wild_values(declared: Input) -> list[float]:
    """Large ones overflow an exponential, or outweigh a mask that is added as -1e9."""
    far = min(1000 * max(abs(declared.low), abs(declared.high), 1), LARGEST[declared.dtype])
    if declared.dtype is int:
        return [int(far), -int(far)]
    return [
        math.nan,
        math.inf,
        -math.inf,
        float(far),
        -float(far),
        max(float(far), 1e30),
        -max(float(far), 1e30),
    ]


def values_for(declaration: Declaration, length: int, seed: int, digits: int) -> Values:
    inputs = declaration.inputs
    return {
        name: numbers_for(each, each.size * (length if each.per_token else 1), seed * 100 + index, digits)
        for index, (name, each) in enumerate(inputs.items())
    }


def filler_for(declaration: Declaration, names: Sequence[str], seed: int, digits: int) -> Values:
    return {
        name: _filler(each, 10**8 + seed * 100 + index, digits)
        for index, (name, each) in enumerate(declaration.inputs.items())
        if name in names
    }


class Drawing(NamedTuple):
    """What the layout of a case is drawn from."""

    draw: st.DrawFn
    declaration: Declaration
    lengths: list[int]
    digits: int

    def some(self, choices: Sequence[Any]) -> list[Any]:
        """At least one, in their order. It shrinks to one, which points at the cause."""
        if len(choices) < 2:
            return list(choices)
        surely = self.draw(st.integers(0, len(choices) - 1))
        return [choice for index, choice in enumerate(choices) if self.draw(_HALF) or index == surely]

    def little_padding(self) -> int:
        return self.draw(st.integers(0, 2))

    def padding_for_a_masked_place(self) -> int:
        return self.draw(_PADDING) - (len(set(self.lengths)) > 1)


Changes = dict[str, Any]
"""Fields of `Rows`."""


def refilled(drawing: Drawing) -> Changes:
    """An idle row's values have a law of their own, so they are tried here only if there are no others."""
    declaration = drawing.declaration
    per_token = [name for name in declaration.unpadded if declaration.inputs[name].per_token]
    seed = 2**17 + drawing.draw(_SEEDS)
    refill = filler_for(declaration, drawing.some(per_token or declaration.unpadded), seed, drawing.digits)
    padding = drawing.padding_for_a_masked_place()
    return {"refill": refill, "padding": padding} | ({} if per_token else idle_rows(drawing))


def padded(drawing: Drawing) -> Changes:
    return {"padding": drawing.draw(_PADDING)}


def idle_rows(drawing: Drawing) -> Changes:
    positions = st.lists(st.integers(0, len(drawing.lengths)), min_size=1, max_size=3)
    return {"idle": [len(drawing.lengths) - position for position in drawing.draw(positions)]}


def reordered(drawing: Drawing) -> Changes:
    rows = list(range(len(drawing.lengths)))
    order = list(drawing.draw(st.permutations(rows)))
    return {"order": rows[::-1] if order == rows else order, "padding": drawing.little_padding()}


def left_padded(drawing: Drawing) -> Changes:
    """Either some rows move to the right, or all end in the last column, as prompts do."""
    lengths = drawing.lengths
    if drawing.draw(_SOMETIMES):
        width = max(lengths) + drawing.padding_for_a_masked_place()
        return {"left": [width - length for length in lengths]}
    chosen = drawing.some(range(len(lengths)))
    return {"left": [drawing.draw(_PADDING) if row in chosen else 0 for row in range(len(lengths))]}


def gapped(drawing: Drawing) -> Changes:
    gaps: list[list[int]] = [[] for _ in drawing.lengths]
    for row in drawing.some([row for row, length in enumerate(drawing.lengths) if length > 1]):
        tokens = st.lists(st.integers(1, drawing.lengths[row] - 1), min_size=1, max_size=3)
        gaps[row] = sorted(drawing.draw(tokens))
    return {"gaps": gaps}


def together(drawing: Drawing) -> Changes:
    return {"padding": drawing.little_padding()}


def split(drawing: Drawing) -> Changes:
    return {"cuts": drawing.some(range(1, len(drawing.lengths))), "padding": drawing.little_padding()}


def loose(drawing: Drawing) -> Changes:
    """Masked places of every kind that the declaration's laws allow."""
    changes: Changes = {"padding": drawing.padding_for_a_masked_place()}
    kinds = {"idle-row-inert": idle_rows, "left-padding-inert": left_padded, "gaps-inert": gapped}
    for law, kind in kinds.items():
        if law in drawing.declaration.laws and drawing.draw(_HALF):
            changes |= kind(drawing)
    return changes


def wild(drawing: Drawing) -> Changes:
    inputs, filler = drawing.declaration.inputs, {}
    for name in drawing.some(drawing.declaration.unpadded):
        values = _wild_values(inputs[name])
        indices = drawing.draw(st.lists(st.integers(0, len(values) - 1), min_size=1, max_size=2))
        filler[name] = [values[index] for index in indices]
    only_per_row = not any(inputs[name].per_token for name in filler)
    return loose(drawing) | {"wild": filler} | (idle_rows(drawing) if only_per_row else {})


def anything(drawing: Drawing) -> Changes:
    """Any one batch that some law of the declaration could call the function with."""
    laws = drawing.declaration.laws
    if "split-adds-up" in laws and drawing.draw(_SOMETIMES):
        return split(drawing)
    if "wild-values-inert" in laws and drawing.draw(_SOMETIMES):
        return wild(drawing)
    return loose(drawing) if drawing.draw(_HALF) else together(drawing)


class Aim(NamedTuple):
    """What a law needs of its cases."""

    changes: Callable[[Drawing], Changes]
    min_rows: int = 1
    first_row_tokens: int = 1


def cases(case_type: type[Rows], declaration: Declaration, aim: Aim) -> st.SearchStrategy[Rows]:
    shortest = declaration.min_tokens
    largest = max((each.size for each in declaration.inputs.values() if each.per_token), default=1)
    most_extra = max(7, _MAX_ROW_NUMBERS // largest)
    row = st.tuples(_EXTRA_TOKENS.map(lambda extra: shortest + min(extra, most_extra)), _SEEDS)
    few_rows, more_rows = st.lists(row, min_size=aim.min_rows, max_size=5), st.lists(row, max_size=14)

    @st.composite
    def case(draw: st.DrawFn) -> Rows:
        digits, filler_seed = draw(_DIGITS), draw(_SEEDS)
        drawn = draw(few_rows) + (draw(more_rows) if draw(_SELDOM) else [])
        lengths = [max(drawn[0][0], aim.first_row_tokens), *(length for length, _ in drawn[1:])]
        rows = [values_for(declaration, n, seed, digits) for n, (_, seed) in zip(lengths, drawn, strict=True)]
        filler = filler_for(declaration, declaration.unpadded, filler_seed, digits)
        return case_type(lengths, rows, filler, **aim.changes(Drawing(draw, declaration, lengths, digits)))

    return case()
