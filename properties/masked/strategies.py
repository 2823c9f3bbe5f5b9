"""Draws cases for a declaration: many small ones at random, and one large one for each size that matters.

A small case follows from one seed that Hypothesis draws. Drawing each number would cost more than most
functions take to run, and `shrinking.py` cuts small and large cases down alike.
"""

import math
from dataclasses import replace
from random import Random
from typing import Any

from hypothesis import strategies as st

from ..kit import sizes
from .aims import Aim, Drawing, filler_for
from .cases import Case, Rows, Values
from .declaration import Declaration

# Mostly short. The rest end on or just past the block sizes of kernels.
_EXTRA_TOKENS = [0, 1, 2, 3, 4] * 16 + [5, 6, 7, 8] * 3 + [15, 16, 32, 64]
_DIGITS = [0, 1, 3, 6]
_FINE_DIGITS = 6
# A small case's rows and padding are each cut to this many numbers, but to no fewer than 8 tokens.
_MAX_ROW_NUMBERS = 2_000
# A batch gets no more rows than its law needs, once it has this many numbers.
_MAX_BATCH_NUMBERS = 1 << 22
_MANY_ROWS = (65, 72)
_MORE_WIDTHS = 8
# Such rows are often run one by one. So they come after rows of 257 tokens, and leave those their time.
_COST_OF_MANY_UNPADDED_ROWS = 1_100
_MAX_EXTRA_ON_OTHER_AXES = 8


def _short_length(declaration: Declaration, random: Random, longest: int) -> int:
    return min(declaration.min_tokens + random.choice(_EXTRA_TOKENS), longest)


def _in_groups(
    declaration: Declaration, aim: Aim, random: Random, lengths: list[int], size: int
) -> list[int]:
    """Short rows are added, until the groups are whole and can be dealt as the declaration wants."""
    groups = max(aim.min_groups, math.ceil(len(lengths) / size))
    while declaration.even_parts and declaration.ranks and groups > 1 and groups % 2 and groups % 3:
        groups += 1
    more = range(groups * size - len(lengths))
    return [*lengths, *(_short_length(declaration, random, max(lengths)) for _ in more)]


def _along_axes(declaration: Declaration, aim: Aim, random: Random, rows: Rows) -> Rows:
    """The case's lengths go to one axis, and rows are short along the others."""
    axes = aim.axes(declaration)
    own = random.choice(axes) if len(axes) > 1 else axes[0]
    longest = min(declaration.min_tokens + _MAX_EXTRA_ON_OTHER_AXES, declaration.max_tokens)
    others = [axis for axis in declaration.axes if axis != own]
    lengths = {axis: [_short_length(declaration, random, longest) for _ in rows.lengths] for axis in others}
    return replace(rows, axis=own, other_lengths=lengths)


def _with_context(declaration: Declaration, random: Random, rows: Rows) -> Rows:
    along = (rows.lengths_along(axis) for axis in declaration.scored_axes)
    longest = [max(own) for own in zip(*along, strict=True)]
    prompts = [random.randint(1, max(1, length - 1)) for length in longest]
    unscored = []
    if "gaps-inert" in declaration.laws:
        later = (range(prompt + 1, length) for prompt, length in zip(prompts, longest, strict=True))
        unscored = [sorted(random.sample(own, min(len(own), random.randint(0, 3)))) for own in later]
    return replace(rows, prompts=prompts, unscored=unscored)


def _group_size(declaration: Declaration, random: Random) -> int:
    return random.randint(*declaration.groups) if declaration.groups else 1


def _case(
    declaration: Declaration, aim: Aim, random: Random, lengths: list[int], digits: int, room: int, size: int
) -> Case[Any]:
    """`size` is that of a group."""
    most_rows = _MAX_BATCH_NUMBERS // (max(lengths) * declaration.numbers_per_token)
    lengths = _in_groups(declaration, aim, random, lengths[: max(2, most_rows)], size)
    lengths = [lengths[0]] * len(lengths) if aim.equal_lengths else lengths
    random.shuffle(lengths)
    # Rows with one seed begin alike, as the answers to one prompt do.
    seeds: list[Values | int] = [random.getrandbits(1 if random.random() < 0.125 else 30) for _ in lengths]
    filler = filler_for(declaration, declaration.unpadded, random.getrandbits(30), digits)
    rows = _along_axes(declaration, aim, random, Rows(lengths, seeds, filler, digits, group_size=size))
    rows = _with_context(declaration, random, rows).listed(declaration.inputs)
    room = 0 if declaration.packed else room
    return Case(rows, aim.draw(Drawing(random, declaration, lengths, digits, room, size)))


def small_case(declaration: Declaration, aim: Aim, random: Random) -> Case[Any]:
    most_extra = max(7, _MAX_ROW_NUMBERS // declaration.numbers_per_token)
    longest = min(declaration.min_tokens + most_extra, declaration.max_tokens - 1)
    count = random.randint(6, 19) if random.random() < 0.05 else random.randint(aim.min_groups, 5)
    size = _group_size(declaration, random)
    lengths = [_short_length(declaration, random, longest) for _ in range(count * size)]
    lengths[0] = max(lengths[0], aim.first_row_tokens)
    room = min(most_extra, declaration.max_tokens - max(lengths))
    return _case(declaration, aim, random, lengths, random.choice(_DIGITS), room, size)


def cases(declaration: Declaration, aim: Aim) -> st.SearchStrategy[Case[Any]]:
    return st.integers(0, 2**48).map(lambda seed: small_case(declaration, aim, Random(seed)))


def large_cases(
    declaration: Declaration, aim: Aim, random: Random, limit: int | None
) -> dict[str, Case[Any]]:
    """By name, the cheapest first. `limit` is the most tokens that the function has turned out to take."""
    shortest, most = declaration.min_tokens, min(declaration.max_tokens, limit or sizes.MOST_TOKENS)
    widest = most - 1 if aim.widens else most
    edges = [size for size in sizes.edges(widest) if size >= shortest]

    def case(width: int, others: list[int]) -> Case[Any]:
        """The batch is exactly as wide as its longest row, unless its law is to widen it."""
        room = min(most - width, width) if aim.widens else 0
        size = _group_size(declaration, random)
        return _case(declaration, aim, random, [width, *others], _FINE_DIGITS, room, size)

    def shorter_than(width: int, count: int) -> list[int]:
        return [
            random.randint(max(shortest, min(aim.first_row_tokens, width - 1)), width - 1)
            for _ in range(count)
        ]

    widths = {f"{width} tokens": width for width in (*edges, widest)}
    widths |= {f"between edges, {index}": w for index, w in enumerate(sizes.between_edges(widest, random))}
    # The cost of each, in tokens, and the case.
    found: dict[str, tuple[int, Case[Any]]] = {}
    for name, width in widths.items():
        if width > shortest:
            beside = [size for size in edges if width - 2 <= size < width]
            an_edge_below = random.choice([size for size in edges if size < width] or [shortest])
            found[name] = (4 * width, case(width, [*shorter_than(width, 1), *beside, an_edge_below]))
    # A fault of rounding may need one pair of length and width in a hundred, so these hold many pairs.
    # Without padding there are no such pairs, and these would use up the time of a model's long rows.
    is_padded = not declaration.packed and not aim.equal_lengths
    lows = (35, 65, 65, 65) if is_padded else ()
    for index, width in enumerate((shortest + 3, *(random.randint(low, 2 * low) for low in lows))):
        if shortest < width <= widest:
            count = random.randint(*_MANY_ROWS)
            cost = count * width // 2 if is_padded else _COST_OF_MANY_UNPADDED_ROWS
            found[f"many rows, {index}"] = (cost, case(width, shorter_than(width, count - 1)))
    # A quarter of these widths have no such pair at all.
    for width in random.sample(range(65, 200), _MORE_WIDTHS if is_padded else 0):
        if shortest < width <= widest:
            found[f"many lengths, {width}"] = (12 * width, case(width, shorter_than(width, 23)))
    return {name: case for name, (_, case) in sorted(found.items(), key=lambda item: item[1][0])}
