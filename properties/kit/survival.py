"""Whether a tensor of the reference survives: whether its values occur at the same site in the other run.

That needs no knowledge of axes, so it copes with reshapes, packing and loops.
"""

from collections import defaultdict
from collections.abc import Sequence
from enum import Enum
from functools import cache

import numpy as np

from .recording import Operation, Recording, Site

# Values may differ by this power of their unit: 7e-5 in float32, and 4e-10 in float64. That is far above
# what rounding does in a deep model. It decides no verdict.
_TOLERANCE_POWER = 0.6
_UNITS_OF_CANCELLATION = 16
_MAX_COMPARED_VALUES = 20_000


def _usual_size(values: np.ndarray | None) -> float:
    if values is None or not values.size:
        return 0.0
    sizes = np.abs(_sample(values))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 0.0


def _sample(values: np.ndarray) -> np.ndarray:
    """The step is odd, so that it meets every column of a tensor whose width is a power of two."""
    return values.reshape(-1)[:: values.size // _MAX_COMPARED_VALUES | 1].astype(np.float64)


def _distances(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """From each value to the nearest of the ordered ones, in which NaN comes last."""
    if not ordered.size:
        return np.full(values.shape, np.inf)
    places = np.searchsorted(ordered, values)
    near = ordered[np.clip([places - 1, places], 0, len(ordered) - 1)]
    is_there = (near == values) | (np.isnan(near) & np.isnan(values))
    return np.where(is_there, 0, np.nan_to_num(np.abs(near - values), nan=np.inf)).min(axis=0)


def by_site(recordings: Sequence[Recording]) -> dict[Site, list[Operation]]:
    found = defaultdict(list)
    for operation in (each for recording in recordings for each in recording.operations):
        if operation.site:
            found[operation.site].append(operation)
    return dict(found)


class Parts(Enum):
    """What a value of the reference may be instead, where the other run is cut into parts."""

    NONE = "nothing"
    SUM = "the sum of theirs"
    SUM_OR_MEAN = "the sum or the mean of theirs"


class Survival:
    """`share` of a tensor's values must occur. It is below 1 if some of its places take no part."""

    def __init__(
        self, reference: Recording, others: Sequence[Recording], *, share: float, parts: Parts
    ) -> None:
        self.reference, self.others = reference, others
        self.theirs = by_site(others)
        self._own, self._share, self._parts = by_site([reference]), share, parts
        self._ordered, self._on_other_branches = cache(self._ordered_at), cache(self._sites_on_other_branches)
        self.is_skipped = cache(lambda site: self.condition_before(site) is not None)
        self._known: dict[int, bool] = {}
        self.added_up: set[Site] = set()
        """Those that survive only as the sum or the mean of their parts."""

    def _ordered_at(self, sites: tuple[Site, ...]) -> np.ndarray:
        arrays = [each.values for site in sites for each in self.theirs[site] if each.values is not None]
        return np.sort(np.concatenate([np.empty(0), *(each.reshape(-1) for each in arrays)]))

    def _sites_on_other_branches(self, module: str, operator: str | None) -> tuple[Site, ...]:
        only_theirs = self.theirs.keys() - self._own.keys()
        return tuple(
            site for site in only_theirs if site.module == module and operator in (None, site.operator)
        )

    def _allowance(self, operation: Operation, values: np.ndarray) -> np.ndarray:
        """A sum of terms that cancel is as uncertain as the terms."""
        operands = (self.reference.operations[parent] for parent in operation.parents)
        terms = min(filter(None, (_usual_size(each.values) for each in operands if each.unit)), default=0.0)
        sizes = np.nan_to_num(np.abs(values), posinf=0) + _usual_size(values)
        return operation.unit**_TOLERANCE_POWER * sizes + _UNITS_OF_CANCELLATION * operation.unit * terms

    def _parts_of(self, operation: Operation, site: Site) -> np.ndarray | None:
        """[parts, values], if the other run comes to the site once for each part, with the same shape."""
        own, theirs = self._own[site], self.theirs.get(site, [])
        if self._parts is Parts.NONE or len(theirs) % len(own) or len(theirs) <= len(own):
            return None
        turn = next(turn for turn, each in enumerate(own) if each is operation)
        parts = [each.values for each in theirs[turn :: len(own)] if each.values is not None]
        is_alike = all(np.shape(each) == np.shape(operation.values) for each in parts)  # pyright: ignore[reportArgumentType, reportCallIssue]
        return np.array(list(map(_sample, parts))) if is_alike else None

    def _has_its_values(self, operation: Operation, site: Site) -> bool:
        assert operation.values is not None
        values = _sample(operation.values)
        allowance, parts = self._allowance(operation, values), self._parts_of(operation, site)
        if parts is not None and operation.values.ndim == 0:
            # A figure of the whole batch, such as its maximum, is not kept by one part that has it.
            found = (np.abs(parts - values) <= allowance).all(axis=0)
        else:
            found = self._occur(values, site, allowance)
        if found.sum() >= self._share * found.size:
            return True
        wholes = [] if parts is None else [parts.sum(axis=0)]
        if parts is not None and self._parts is Parts.SUM_OR_MEAN and not site.is_backward:
            wholes.append(parts.mean(axis=0))
        if any((np.abs(whole - values) <= allowance).all() for whole in wholes):
            self.added_up.add(site)
            return True
        return False

    def _occur(self, values: np.ndarray, site: Site, allowance: np.ndarray) -> np.ndarray:
        """At the site, or else on a branch that only the other run takes."""
        found = _distances(values, self._ordered((site,) if site in self.theirs else ())) <= allowance
        if not found.all():
            operator = None if self.is_skipped(site) else site.operator
            found |= (
                _distances(values, self._ordered(self._on_other_branches(site.module, operator))) <= allowance
            )
        return found

    def condition_before(self, site: Site) -> tuple[int, int] | None:
        """If a call of the other run goes another way: which frame of the stack, and its last common line."""
        for depth, line in enumerate(site.stack):
            key = (line.file, line.function)
            own = [lines for lines in self.reference.calls.get(key, ()) if line.number in lines]
            is_always_run = len(own) == len(self.reference.calls.get(key, ()))
            for lines in (lines for other in self.others for lines in other.calls.get(key, ())):
                if own and line.number not in lines and (is_always_run or site not in self.theirs):
                    return depth, max((n for n in lines & own[0] if n < line.number), default=line.number)
        return None

    def is_comparable(self, operation: Operation) -> bool:
        """Torch may do one line's work with other operators, as it does attention with and without a mask."""
        site = operation.site
        if site is None or operation.values is None:
            return False
        if site not in self.theirs:
            return self.is_skipped(site)
        return all(each.values is not None for each in self.theirs[site])

    def survives(self, index: int) -> bool:
        """One that cannot be compared survives if its parents do."""
        waiting = [index]
        while waiting:
            operation = self.reference.operations[last := waiting.pop()]
            if last in self._known:
                continue
            if operation.site and self.is_comparable(operation):
                with np.errstate(all="ignore"):
                    self._known[last] = self._has_its_values(operation, operation.site)
            elif unknown := [parent for parent in operation.parents if parent not in self._known]:
                waiting += [last, *unknown]
            else:
                self._known[last] = all(self._known[parent] for parent in operation.parents)
        return self._known[index]
