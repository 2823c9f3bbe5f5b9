"""Decides whether two values of an output differ, element by element. See `docs/verdicts.md`."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .finding import Way
from .outputs import Array, as_array, show, unit_of

ROUNDS = 8
"""How often both arrangements are run again, to measure rounding."""
MARGIN = 8
"""A gap may be this many times the largest change that those runs show."""
# In half precision, sums are kept in float32, so their error does not grow with their length.
_HALF_PRECISION_MARGIN = 3

# The last rounding of each value moves it by up to a unit, even where no operator of torch did it.
_UNITS_ALLOWED = 2
_MARGINAL = 4
_CHUNK_ELEMENTS = 1 << 22
_MAX_ELEMENTS_KEPT = 1 << 24

Key = TypeVar("Key", bound=Hashable)


class Tolerance(NamedTuple):
    rtol: float
    """Of each element."""
    exact: bool = False
    """Nothing is allowed, but 0.0 still equals -0.0, and NaN equals NaN."""


EXACTLY = Tolerance(0.0, exact=True)


class Unlike(NamedTuple):
    """Two values that have no elements to compare: their shapes differ, or they are not numbers."""

    way: Way
    expected: str
    actual: str


def _distances(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Infinite between a number and a NaN."""
    with np.errstate(all="ignore"):
        distances = np.abs(one.astype(np.float64) - other.astype(np.float64))
    same = (one == other) | ((one != one) & (other != other))
    if one.dtype.kind != "f" and other.dtype.kind != "f":
        distances = np.maximum(distances, 1)  # Large integers that differ may be the same float.
    return np.where(same, 0.0, np.where(np.isnan(distances), np.inf, distances))


def magnitudes(values: np.ndarray) -> np.ndarray:
    """0 for what is not finite."""
    return np.where(np.isfinite(values), np.abs(values.astype(np.float64)), 0.0)


class Gap:
    """The elements of an output that differ by more than is allowed so far. It is false once none is left."""

    def __init__(self, expected: Array, actual: Array, tolerance: Tolerance) -> None:
        self.shape = expected.values.shape
        self.unit = max(unit_of(expected.dtype), unit_of(actual.dtype))
        self._flat = (expected.values.reshape(-1), actual.values.reshape(-1))
        self._usual_share = max(tolerance.rtol, _UNITS_ALLOWED * self.unit) if self.unit else 0.0
        share = 0.0 if tolerance.exact else self._usual_share
        starts = range(0, max(1, expected.values.size), _CHUNK_ELEMENTS)
        chunks = [self._over(share, start, _MAX_ELEMENTS_KEPT // len(starts)) for start in starts]
        self._places, self._sizes, self._allowed = map(np.concatenate, zip(*chunks, strict=True))

    def _over(self, share: float, start: int, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of one chunk, since an output may take gigabytes. If too many differ, the widest gaps are kept."""
        expected, actual = (flat[start : start + _CHUNK_ELEMENTS] for flat in self._flat)
        places = np.flatnonzero(expected != actual)
        expected, actual = expected[places], actual[places]
        sizes, allowed = _distances(expected, actual), share * magnitudes(expected)
        kept = np.flatnonzero(sizes > allowed)
        if len(kept) > most:
            kept = kept[np.argpartition(sizes[kept], -most)[-most:]]
        return start + places[kept], sizes[kept], allowed[kept]

    def __bool__(self) -> bool:
        return len(self._places) > 0

    def allow(self, more: np.ndarray | float) -> None:
        allowed = np.maximum(self._allowed, more)
        left = self._sizes > allowed
        self._places, self._sizes, self._allowed = self._places[left], self._sizes[left], allowed[left]

    def keep_the_first(self, ranks: np.ndarray) -> None:
        """Only the elements whose index along the first dimension has the lowest rank."""
        own = ranks[self._places // math.prod(self.shape[1:])]
        self.allow(np.where(own == own.min(), 0.0, np.inf))

    def allow_for_change(self, side: int, moved: Any) -> None:
        """`moved` is the expected (0) or the actual (1) value again, after other rounding."""
        if (array := as_array(moved)) is not None and array.values.shape == self.shape:
            before, after = self._flat[side][self._places], array.values.reshape(-1)[self._places]
            margin = _HALF_PRECISION_MARGIN if self.unit > unit_of("float32") else MARGIN
            changes = _distances(before, after)
            # A run that gave no number says nothing of a gap between two numbers.
            self.allow(margin * np.where(np.isinf(changes) & np.isfinite(self._sizes), 0, changes))

    @property
    def differing(self) -> np.ndarray:
        """The magnitudes of the expected elements that differ."""
        return magnitudes(self._flat[0][self._places])

    def _is_nan(self) -> np.ndarray:
        actual = self._flat[1][self._places]
        return actual != actual

    @property
    def way(self) -> Way:
        return Way.NAN if self._is_nan().any() else Way.VALUE

    @property
    def place(self) -> tuple[int, ...]:
        """Of the first NaN, or else of the widest gap."""
        worst = np.argmax(self._is_nan() if self.way is Way.NAN else self._sizes)
        return tuple(map(int, np.unravel_index(self._places[worst], self.shape)))

    @property
    def values(self) -> tuple[Any, Any]:
        """The expected and the actual element at `place`."""
        expected, actual = (flat.reshape(self.shape)[self.place].item() for flat in self._flat)
        return expected, actual

    @property
    def marginal(self) -> bool:
        usual = np.maximum(self._allowed, self._usual_share * self.differing)
        return bool((self._sizes < _MARGINAL * usual).all())

    def extent(self) -> tuple[float, float]:
        """The widest gap, and the size of the result that it is relative to."""
        scale = self.differing.max(initial=0) or magnitudes(self._flat[0]).max(initial=0)
        return float(self._sizes.max(initial=0)), float(scale)


def leak_of(gaps: Iterable[Gap]) -> float:
    """Over several gaps of one output, so that a result that is near zero by chance does not swell it."""
    widest, scale = np.max([(0.0, 0.0), *(gap.extent() for gap in gaps)], axis=0)
    return float(widest / scale) if scale else math.inf if widest else 0.0


def _form(value: Any) -> str:
    array = as_array(value)
    return show(value) if array is None else array.form


def difference(expected: Any, actual: Any, tolerance: Tolerance) -> Gap | Unlike | None:
    """Before rounding is measured. An output that only one side has is None on the other."""
    if expected == actual:
        return None
    one, other = as_array(expected), as_array(actual)
    if (
        one is not None
        and other is not None
        and (one.values.shape, one.pieces) == (other.values.shape, other.pieces)
    ):
        return Gap(one, other, tolerance) or None
    if one is None and other is None and type(expected) is type(actual):
        return Unlike(Way.VALUE, show(expected), show(actual))
    return Unlike(Way.SHAPE, _form(expected), _form(actual))


Rerun = Callable[[int, Iterable[Key]], Iterable[tuple[Key, int, Any]]]
"""For a round and the keys still in doubt: each key, a side, and that side's value after other rounding."""


def beyond_rounding(gaps: Mapping[Key, Gap], rerun: Rerun[Key], rounds: int = ROUNDS) -> dict[Key, Gap]:
    """The gaps that rounding does not explain."""
    left = {key: gap for key, gap in gaps.items() if gap}
    for round in range(rounds):
        if not left:
            break
        for key, side, moved in rerun(round, list(left)):
            left[key].allow_for_change(side, moved)
            if not any(left.values()):
                break
        left = {key: gap for key, gap in left.items() if gap}
    return left


def repeats(first: Any, second: Any, rtol: float) -> bool:
    """Whether two runs of one call agree, but for the order of atomic sums.

    Results that move by themselves would pass for a fault, or for rounding that explains any fault.
    """
    found = difference(first, second, Tolerance(rtol))
    if isinstance(found, Gap):
        found.allow(max(rtol, MARGIN * found.unit) * found.differing.max() if found.unit else 0.0)
    return not found


def share_without_a_number(values: np.ndarray) -> float:
    """The share that is NaN. Infinities may be meant, so they count only where there is nothing else."""
    if values.dtype.kind != "f" or not values.size or np.isfinite(values.min()):
        return 0.0
    return float(np.isnan(values).mean()) if np.isfinite(values).any() else 1.0


def number_text(number: Any, digits: int) -> str:
    return str(int(number)) if isinstance(number, int) else f"{number + 0.0:.{digits}g}"


def digits_that_differ(expected: Any, actual: Any) -> int:
    """At least four, and one more than it takes to tell the two apart."""
    return next((n for n in range(4, 17) if number_text(expected, n - 1) != number_text(actual, n - 1)), 17)
