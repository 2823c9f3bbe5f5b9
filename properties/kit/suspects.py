"""The line at which two runs part may only pass a fault on. An earlier line may have made it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .recording import Operation, Recording, Site
from .survival import Survival

_FILLS = re.compile(r"^(new_)?(ones|full)")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_COUNTS = ("sum", "count_nonzero")
# These hand on all of a mask, or a part of it.
_PASSING_ON = ("slice", "select", "clone", "_to_copy")
# An operand's maker is near if no more operators than this lie between.
_NEAR = 5


class Suspect(NamedTuple):
    site: Site
    why: str


def _before(site: Site, recording: Recording, most_steps: float = np.inf) -> Iterator[Operation]:
    """What the operations at the site follow from, the nearest first. A causal mask's ones are left out."""
    operations = recording.operations
    steps = {index: 0 for index, each in enumerate(operations) if each.site == site}
    waiting = list(steps)
    for index in waiting:
        operation = operations[index]
        yield operation
        if steps[index] < most_steps and not (operation.site and operation.site.operator.startswith("tri")):
            waiting += (new := [parent for parent in operation.parents if parent not in steps])
            steps |= dict.fromkeys(new, steps[index] + 1)


def _has_nan(operation: Operation) -> bool:
    return operation.values is not None and bool(operation.unit) and bool(np.isnan(operation.values).any())


def _is_a_mask_of_ones(operation: Operation, site: Site, widths: frozenset[int]) -> bool:
    """As a function makes for itself when it is given none."""
    values = operation.values
    if values is None or operation.unit or values.ndim not in (1, 2) or not _FILLS.search(site.operator):
        return False
    return values.shape[-1] in widths and bool((values == 1).all())


def _maker_of_a_counted_mask(parting: Operation, reference: Recording) -> Suspect | None:
    """A mask has only two values, so it survives even if it marks the wrong places. Its count does not."""
    operation, expected = parting, _COUNTS
    while operation.site and operation.site.operator in expected and len(operation.parents) == 1:
        operation, expected = reference.operations[operation.parents[0]], _PASSING_ON
    if operation is not parting and operation.site and operation.site.operator in _COMPARISONS:
        return Suspect(operation.site, "it makes a mask whose count differs")
    return None


def likelier_place(parting: Operation, survival: Survival, masked_widths: frozenset[int]) -> Suspect | None:
    assert parting.site is not None
    ones = first_nan = None
    for other in survival.others:
        gives_nan = not _has_nan(parting) and any(map(_has_nan, _before(parting.site, other, 0)))
        for each in _before(parting.site, other):
            if each.site and _is_a_mask_of_ones(each, each.site, masked_widths):
                ones = ones or Suspect(each.site, "it makes a mask in which every place is active")
            operands = (other.operations[parent] for parent in each.parents)
            if gives_nan and each.site and _has_nan(each) and not any(map(_has_nan, operands)):
                first_nan = first_nan or Suspect(each.site, "it gives the first NaN")
    found = ones or first_nan or _maker_of_a_counted_mask(parting, survival.reference)
    return found if found and found.site.stack != parting.site.stack else None


def makers_of_operands(parting: Operation, survival: Survival) -> Iterator[Suspect]:
    assert parting.site is not None
    own = [each.site for each in _before(parting.site, survival.reference, _NEAR) if each.site]
    own_lines = {each.site.stack[-1] for each in _before(parting.site, survival.reference) if each.site}
    for site in (each.site for other in survival.others for each in _before(parting.site, other, _NEAR)):
        if site and site.stack[-1] not in own_lines:
            yield Suspect(site, "only one of the runs takes an operand from here")
    for site in own:
        if site.operator in _COMPARISONS:
            yield Suspect(site, "it makes a mask for that line")
        elif site.operator == "arange":
            yield Suspect(site, "it counts places for that line")
    divisor = survival.reference.operations[parting.parents[-1]].site if parting.parents[1:] else None
    if parting.site.operator.startswith("div") and divisor and divisor in survival.added_up:
        yield Suspect(divisor, "each part has a divisor of its own")
