"""Cuts a failing case down: to few, short rows of round numbers, and the least change."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import partial
from typing import Any

from .aims import filler_for
from .cases import Case, Padding, Rows, Values
from .declaration import Declaration

_SEEDS_FOR_ROUND_VALUES = range(2, 8)


def _with(case: Case[Any], rows: Rows | None = None, /, **fields: Any) -> Case[Any]:
    """With those of the fields that its change has."""
    own = {name: value for name, value in fields.items() if hasattr(case.change, name)}
    return Case(rows or case.rows, replace(case.change, **own))


def _keeping(case: Case[Any], kept: list[int]) -> Case[Any]:
    old = vars(case.change)

    def moved(position: int) -> int:
        return sum(row < position for row in kept)

    def of_the_kept(name: str) -> list[Any]:
        return [old[name][row] for row in kept] if old.get(name) else []

    return _with(
        case,
        case.rows.chosen(kept),
        left=of_the_kept("left"),
        gaps=of_the_kept("gaps"),
        before=of_the_kept("before"),
        idle=[moved(position) for position in old.get("idle", ())],
        order=[moved(row) for row in old.get("order", ()) if row in kept],
        kept=[moved(row) for row in old.get("kept", ()) if row in kept],
        cuts=sorted({moved(row) for row in old.get("cuts", ())} - {0, len(kept)}),
    )


def _fewer_rows(declaration: Declaration, case: Case[Any]) -> Iterator[Case[Any]]:
    """Whole groups go. A row that goes may leave its width behind as padding."""
    lengths, size = case.rows.lengths, case.rows.group_size
    groups = len(lengths) // size
    while groups := groups // 2:
        count = groups * size
        for start in range(len(lengths) - count, -1, -count):
            fewer = _keeping(case, [*range(start), *range(start + count, len(lengths))])
            yield fewer
            if lost := max(lengths) - max(fewer.rows.lengths):
                yield _with(fewer, padding=case.change.padding + lost)
    # Most of those leave the parts uneven. So the least even cut is tried on each run of groups.
    old = vars(case.change)
    micro_batch_size = size if old.get("micro_batch_size") else 0
    cuts = [micro_batch_size + size] if old.get("cuts") else []
    count = 2 * (cuts[0] if cuts else size)
    if (declaration.even_parts or (cuts and micro_batch_size)) and len(lengths) > count:
        for start in range(0, len(lengths) - count + 1, size):
            fewer = _keeping(case, list(range(start, start + count)))
            yield _with(fewer, cuts=cuts, micro_batch_size=micro_batch_size)


def _smaller_groups(case: Case[Any]) -> Iterator[Case[Any]]:
    size, count = case.rows.group_size, len(case.rows.lengths)
    if size <= 1:
        return
    for dropped in range(size):
        fewer = _keeping(case, [row for row in range(count) if row % size != dropped])
        micro_batch_size = getattr(case.change, "micro_batch_size", 0) // size * (size - 1)
        yield _with(fewer, replace(fewer.rows, group_size=size - 1), micro_batch_size=micro_batch_size)


def _lower(number: int, least: int) -> Iterator[int]:
    """The boldest first."""
    step = number - least
    while step > 0:
        yield number - step
        step //= 2


def _with_lengths(case: Case[Any], lengths: list[int]) -> Case[Any]:
    old_gaps = getattr(case.change, "gaps", [])
    gaps = [[min(token, n - 1) for token in own if n > 1] for own, n in zip(old_gaps, lengths, strict=False)]
    old_before = getattr(case.change, "before", [])
    before = [max(1, min(own, n - 1)) for own, n in zip(old_before, lengths, strict=False)]
    return _with(case, replace(case.rows, lengths=lengths), gaps=gaps, before=before)


def _each_lower(numbers: list[int], least: int) -> Iterator[list[int]]:
    if len(set(numbers)) > 1:
        yield [least] * len(numbers)
    for index, number in enumerate(numbers):
        yield from ([*numbers[:index], lower, *numbers[index + 1 :]] for lower in _lower(number, least))


def _less_along_other_axes_and_of_context(case: Case[Any], shortest: int) -> Iterator[Case[Any]]:
    rows = case.rows
    for axis, lengths in rows.other_lengths.items():
        for shorter in _each_lower(lengths, shortest):
            yield _with(case, replace(rows, other_lengths={**rows.other_lengths, axis: shorter}))
    yield from (_with(case, replace(rows, prompts=prompts)) for prompts in _each_lower(rows.prompts, 1))
    if rows.unscored:
        yield _with(case, replace(rows, unscored=[]))


def _shorter_rows(case: Case[Any], shortest: int) -> Iterator[Case[Any]]:
    """Rows that get shorter may leave their width behind as padding."""
    lengths = case.rows.lengths
    for most in _lower(max(lengths), shortest):
        yield (cut := _with_lengths(case, [min(length, most) for length in lengths]))
        if most == shortest:
            yield _with(cut, padding=case.change.padding + max(lengths) - most)
    for least in _lower(min(lengths), shortest):
        yield _with_lengths(case, [length - min(lengths) + least for length in lengths])
    for row, length in enumerate(lengths):
        for shorter in _lower(length, shortest):
            yield _with_lengths(case, [*lengths[:row], shorter, *lengths[row + 1 :]])


def _shorter_last_chunk(case: Case[Any], shortest: int) -> Iterator[Case[Any]]:
    """A stream's cuts count from its end. They stay where they are if its rows lose as many tokens."""
    *kept, last = getattr(case.change, "tail", None) or [0]
    for size in _lower(last, 0):
        lengths = [length - (last - size) for length in case.rows.lengths]
        if min(lengths) >= shortest:
            yield _with(_with_lengths(case, lengths), tail=[*kept, size] if size else kept)


def _less(value: Any) -> Iterator[Any]:
    """Of a number, of a list that may lose items, or of a filler."""
    if isinstance(value, int):
        yield from _lower(value, 0)
    elif isinstance(value, dict):
        for name, numbers in value.items():
            yield {other: each for other, each in value.items() if other != name}
            if len(numbers) > 1:
                yield from ({**value, name: [number]} for number in numbers[:2])
    else:
        yield from ([*value[:index], *value[index + 1 :]] for index in range(len(value)))


def _smaller_changes(case: Case[Padding]) -> Iterator[Case[Any]]:
    for each in fields(case.change):
        name, value = each.name, getattr(case.change, each.name)
        if isinstance(value, bool):
            options = [False] if value and name != "on_ranks" else []
        elif "least" in each.metadata:
            options = [*_less(value), *_each_lower(value, each.metadata["least"])]
        elif name in ("left", "gaps"):
            options = [[]] if value else []
            for row, own in enumerate(value):
                options += ([*value[:row], less, *value[row + 1 :]] for less in _less(own))
        elif name == "before":
            options = list(_each_lower(value, 1))
        elif name in ("order", "redraw"):
            options = []
        else:
            options = list(_less(value))
        yield from (_with(case, **{name: option}) for option in options)


def _with_round_values(declaration: Declaration, case: Case[Any]) -> Iterator[Case[Any]]:
    count = len(case.rows.lengths)
    for seed in _SEEDS_FOR_ROUND_VALUES:
        seeds: list[Values | int] = [seed + 100 * row for row in range(count)]
        filler = filler_for(declaration, declaration.unpadded, seed, 0)
        refill = filler_for(declaration, list(getattr(case.change, "refill", ())), seed + 1, 0)
        yield _with(case, replace(case.rows, values=seeds, filler=filler, digits=0), refill=refill)


def shrink(declaration: Declaration, case: Case[Any], still_fails: Callable[[Case[Any]], bool]) -> None:
    """The last case for which `still_fails` said yes is the smallest. It says no to one that is not valid."""

    def adopt_one_of(candidates: Iterator[Case[Any]]) -> bool:
        nonlocal case
        for candidate in candidates:
            candidate = replace(candidate, rows=candidate.rows.listed(declaration.inputs))
            if still_fails(candidate):
                case = candidate
                return True
        return False

    def cut_down() -> None:
        passes = (
            partial(_fewer_rows, declaration),
            _smaller_groups,
            partial(_shorter_rows, shortest=declaration.min_tokens),
            partial(_shorter_last_chunk, shortest=declaration.min_tokens),
            partial(_less_along_other_axes_and_of_context, shortest=declaration.min_tokens),
            _smaller_changes,
        )
        before = None
        while before is not case:
            before = case
            for smaller in passes:
                while adopt_one_of(smaller(case)):
                    pass

    cut_down()
    if adopt_one_of(_with_round_values(declaration, case)):
        cut_down()
