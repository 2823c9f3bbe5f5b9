"""What a whole phrase earns, and from that the strength of a form that the user did not write.

A phrase earns more the more tokens it has, and an unusual spelling has more. At one strength, ` london` in
three tokens would earn nearly seven times as much as ` London` in one. docs/arena.md states the rules.
"""

import math
from typing import NamedTuple

# Each weight is rounded to float32, by up to 2^-24 of itself, and so is each sum of them.
_ROUNDING_MARGIN = 2**-20


class Worth(NamedTuple):
    """The options of `BoostingTree.from_token_ids` that decide what a phrase earns."""

    scoring: str = "exact"
    depth_scaling: float = 2.0
    uniform_weights: bool = False

    def of(self, strength: float, length: int) -> float:
        """What a phrase of `length` tokens earns when it is alone in its tree."""
        if self.uniform_weights:
            return strength * length
        scaled, log_depths = 1 + (length - 1) * self.depth_scaling, math.lgamma(length + 1)
        return strength * scaled + log_depths if self.scoring == "nemo" else strength * (scaled + log_depths)

    def derived_strength(self, strength: float, length: int, usual_length: int) -> float | None:
        """The strength at which `length` tokens earn no more than `usual_length` tokens do at `strength`.

        With a negative strength, they lose no more. None if that would take the opposite sign.
        """
        sign, ceiling = math.copysign(1, strength), self.of(strength, usual_length)
        if sign * self.of(strength, length) <= sign * ceiling:
            return strength
        base = self.of(0, length)
        slope = self.of(1, length) - base
        if slope <= 0:
            return None
        matched = (ceiling - sign * abs(ceiling) * _ROUNDING_MARGIN - base) / slope
        return matched if matched * strength > 0 else None
