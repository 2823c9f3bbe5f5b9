"""Decides whether two results differ by more than rounding. `docs/masked.md` gives the reasons."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from random import Random
from typing import NamedTuple

from hypothesis.errors import UnsatisfiedAssumption

from .protocol import Raised

_NUDGES = 16
_MARGIN = 16

Numbers = dict[str, Sequence[float]]
"""Flat, by the name of an output or a gradient."""


class Pair(NamedTuple):
    """Both have the same names, and as many numbers under each."""

    expected: Numbers
    actual: Numbers


class Gap(NamedTuple):
    name: str
    place: int
    size: float
    allowed: float


def _distance(one: float, other: float) -> float:
    """0.0 equals -0.0, and NaN equals NaN."""
    if one == other or (math.isnan(one) and math.isnan(other)):
        return 0.0
    return abs(one - other) if math.isfinite(one) and math.isfinite(other) else math.inf


def gaps_over(pair: Pair, rtol: float) -> list[Gap]:
    """The widest gap under each name, if it is over `rtol` times the largest expected value."""
    gaps = []
    for name, expected in pair.expected.items():
        if expected != pair.actual[name]:
            distances = list(map(_distance, expected, pair.actual[name]))
            allowed = rtol * max(map(abs, filter(math.isfinite, expected)), default=0.0)
            if (widest := max(distances)) > allowed:
                gaps.append(Gap(name, distances.index(widest), widest, allowed))
    return gaps


def beyond_rounding(gaps: list[Gap], pair: Pair, nudged: Callable[[Random], Pair]) -> list[Gap]:
    """Those gaps that are wider than `_MARGIN` times the most that a nudge of the inputs moves a result."""
    for seed in range(_NUDGES):
        if not gaps:
            break
        with suppress(Raised, UnsatisfiedAssumption):
            moved = nudged(Random(seed))
            for index, gap in enumerate(gaps):
                for before, after in zip(pair, moved, strict=True):
                    change = max(map(_distance, before[gap.name], after.get(gap.name, ())), default=0.0)
                    gaps[index] = gaps[index]._replace(allowed=max(gaps[index].allowed, _MARGIN * change))
            gaps = [gap for gap in gaps if gap.size > gap.allowed]
    return gaps
