"""A Hypothesis backend, on its documented interface, that draws every case afresh and evenly.

Hypothesis's own spends five cases in six on mutations that keep the set-up of the last one. With a hundred
cases a law, that missed planted faults on some seeds. A family's strategies do their own aiming.
"""

import math
import random
import sys
from typing import Any

from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, PrimitiveProvider

NAME = "bystander"
generator = random.Random()

_ROUND_FLOATS = (0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -0.0, math.inf, -math.inf, math.nan)
_MAX_EXTRA_LENGTH = 8


class IndependentDraws(PrimitiveProvider):
    def draw_boolean(self, p: float = 0.5) -> bool:
        return generator.random() < p

    def draw_integer(
        self,
        min_value: int | None = None,
        max_value: int | None = None,
        *,
        weights: dict[int, float] | None = None,
        shrink_towards: int = 0,
    ) -> int:
        if weights and generator.random() < sum(weights.values()):
            return generator.choices(list(weights), list(weights.values()))[0]
        if min_value is not None and max_value is not None:
            return generator.randint(min_value, max_value)
        distance = generator.getrandbits(generator.choice([2, 4, 8, 16, 32, 64]))
        if min_value is not None:
            return min_value + distance
        return distance * generator.choice([1, -1]) if max_value is None else max_value - distance

    def draw_float(
        self,
        *,
        min_value: float = -math.inf,
        max_value: float = math.inf,
        allow_nan: bool = True,
        smallest_nonzero_magnitude: float,
    ) -> float:
        def allowed(value: float) -> bool:
            if math.isnan(value):
                return allow_nan
            ordered = [(end, math.copysign(1, end)) for end in (min_value, value, max_value)]  # -0.0 < 0.0
            return ordered == sorted(ordered) and not 0 < abs(value) < smallest_nonzero_magnitude

        if generator.random() < 0.2:
            value = generator.choice([min_value, max_value, *_ROUND_FLOATS])
        elif max_value - min_value < sys.float_info.max / 2:
            value = generator.uniform(min_value, max_value)
        else:
            nearest_to_zero = min(max(0.0, min_value), max_value)
            value = nearest_to_zero + generator.gauss() * 10 ** generator.randint(-3, 6)
        return next(filter(allowed, (value, -value, min_value)), max_value)

    def draw_string(self, intervals: Any, *, min_size: int = 0, max_size: int = sys.maxsize) -> str:
        reach = min(len(intervals), generator.choice([128, 128, sys.maxunicode]))
        length = _length(min_size, max_size) if reach else 0
        return "".join(chr(intervals[generator.randrange(reach)]) for _ in range(length))

    def draw_bytes(self, min_size: int = 0, max_size: int = sys.maxsize) -> bytes:
        return generator.randbytes(_length(min_size, max_size))


def _length(least: int, most: int) -> int:
    return generator.randint(least, min(most, least + _MAX_EXTRA_LENGTH))


AVAILABLE_PROVIDERS[NAME] = f"{__name__}.{IndependentDraws.__name__}"
