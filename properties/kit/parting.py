"""Finds where two recorded runs part, and says how."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from . import suspects
from .comparing import digits_that_differ, number_text
from .finding import Cause
from .recording import Operation, Recording
from .survival import Parts, Survival

_MAX_RELATED = 3


class Runs(NamedTuple):
    """Of two arrangements, with a recording for each call."""

    references: Sequence[Recording]
    others: Sequence[Recording]
    titles: tuple[str, str]
    share: float = 1.0
    """Of the reference's places, those that take part."""
    masked_widths: frozenset[int] = frozenset()
    """Of the other run's batches in which some place takes no part."""
    has_parts: bool = False
    """Whether the other run is cut into micro-batches or dealt to ranks."""


def _is_zero(operation: Operation) -> bool:
    return operation.values is not None and not operation.values.any()


def _origins(survival: Survival, roots: Sequence[int]) -> list[int]:
    """Back from the output through all that did not survive, to those whose parents all did."""
    operations, origins = survival.reference.operations, []
    # An output of zeros may survive by accident, since masked places often hold zeros too.
    before = [parent for root in roots if _is_zero(operations[root]) for parent in operations[root].parents]
    lost = [index for index in dict.fromkeys([*roots, *before]) if not survival.survives(index)]
    seen = set(lost)
    for index in lost:
        parents = [parent for parent in operations[index].parents if not survival.survives(parent)]
        origins += [] if parents else [index]
        lost += [parent for parent in parents if parent not in seen]
        seen.update(parents)
    # A choice such as that of experts can survive by accident. What follows from it is no second origin.
    later = set(sorted(origins)[:1])
    for index in range(min(later, default=0), max(origins, default=0) + 1) if origins[1:] else ():
        if not later.isdisjoint(operations[index].parents):
            later.add(index)
    return sorted(origins)[:1] + sorted(set(origins) - later)


def _both(expected: float, actual: float, titles: tuple[str, str]) -> str:
    digits = digits_that_differ(expected, actual)
    return f"{number_text(expected, digits)} ({titles[0]}) and {number_text(actual, digits)} ({titles[1]})"


def _how(operation: Operation, theirs: Sequence[Operation], titles: tuple[str, str]) -> str:
    assert operation.site is not None
    name = operation.site.operator.partition(" ")[0].strip("_")
    name = "the tensor that it brings into torch" if name == "lift_fresh" else name
    if operation.site.is_backward:
        name = "the loss" if name == "backward" else f"the backward pass's {name}"
    numbers = [each.numbers for each in theirs if len(each.numbers) == len(operation.numbers)]
    if numbers and operation.numbers not in numbers:
        pairs = zip(operation.numbers, numbers[0], strict=True)
        return (
            f"{name} gets a Python number that is {_both(*next((a, b) for a, b in pairs if a != b), titles)}"
        )
    single = [
        each.values.item()
        for each in (operation, *theirs)
        if each.values is not None and each.values.size == 1
    ]
    if len(single) == 2 == 1 + len(theirs):
        return f"on fresh values, {name} gives {_both(*single, titles=titles)}"
    return f"{name} gives the first values that differ"


def _cause(survival: Survival, origins: Sequence[int], runs: Runs) -> Cause:
    operation, *later = (survival.reference.operations[origin] for origin in origins)
    site = operation.site
    assert site is not None
    how = _how(operation, survival.theirs.get(site, []), runs.titles)
    if earlier := suspects.likelier_place(operation, survival, runs.masked_widths):
        return Cause(earlier.site.stack, earlier.why, False, earlier.site.module, ((site.stack[-1], how),))
    if condition := survival.condition_before(site):
        depth, number = condition
        stack = (*site.stack[:depth], site.stack[depth]._replace(number=number))
        return Cause(stack, "the runs branch apart here", False, site.module, ((site.stack[-1], how),))
    rivals = [suspects.Suspect(each.site, "the runs part here too") for each in later[:1] if each.site]
    rivals = [
        each
        for each in (*suspects.makers_of_operands(operation, survival), *rivals)
        if each.site.stack != site.stack
    ]
    related = {each.site.stack[-1]: each.why for each in rivals if each.site.stack[-1] != site.stack[-1]}
    return Cause(site.stack, how, not rivals, site.module, tuple(related.items())[:_MAX_RELATED])


def _walk(runs: Runs, outputs: Sequence[str], parts: Parts) -> Cause | None:
    is_rank_by_rank = runs.has_parts and len(runs.references) == len(runs.others)
    for index, reference in enumerate(runs.references):
        others = [runs.others[index]] if is_rank_by_rank else runs.others
        survival = Survival(reference, others, share=runs.share, parts=parts)
        for output in outputs:
            if origins := _origins(survival, reference.outputs.get(output, ())):
                return _cause(survival, origins, runs)
    return None


def agreed(first: Cause, second: Cause | None) -> Cause:
    """A cause stays sure only if a second opinion names the same line."""
    if second and second.stack == first.stack:
        return replace(first, sure=first.sure and second.sure)
    rival = (
        {second.stack[-1]: "it is a second guess"} if second and second.stack[-1] != first.stack[-1] else {}
    )
    return replace(first, sure=False, related=tuple((rival | dict(first.related)).items()))


def where_they_part(runs: Runs, outputs: Sequence[str]) -> Cause | None:
    """For the first of the outputs that does not survive.

    A mean of parts is no fault if it is divided later, so one walk lets it pass and one does not.
    """
    if not runs.has_parts:
        return _walk(runs, outputs, Parts.NONE)
    lenient, strict = _walk(runs, outputs, Parts.SUM_OR_MEAN), _walk(runs, outputs, Parts.SUM)
    return agreed(lenient, strict) if lenient else strict
