"""What a gate says about a function of a padded batch."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any, ClassVar

from ..law import require

LARGEST: dict[type, Any] = {float: 3.4e38, int: 2**63 - 1}
"""What float32 and int64 hold."""


@dataclass(frozen=True)
class Input:
    low: float = -2.0
    high: float = 2.0
    _: KW_ONLY
    shape: tuple[int, ...] = ()
    dtype: type = float
    """`float`, or `int` for int64 values from `low` to `high`, both included."""
    pad: float | None = None
    """What the caller guarantees under the mask, or in an idle row. Without it, any value in range."""
    per_token: ClassVar[bool]

    def __post_init__(self) -> None:
        kind, ends = type(self).__name__, (self.low, self.high)
        require(self.dtype in (float, int), f"{kind} takes dtype=float or dtype=int, not {self.dtype!r}")
        require(
            all(isinstance(end, Real) and abs(end) <= LARGEST[self.dtype] for end in ends),
            f"{kind} takes low and high as numbers within ±{LARGEST[self.dtype]:.2g}, not {ends!r}",
        )
        require(self.low <= self.high, f"{kind} has low={self.low} above high={self.high}. Swap them")
        require(
            isinstance(self.shape, tuple | list) and all(type(n) is int and n > 0 for n in self.shape),
            f"{kind} takes shape as a tuple of positive integers, such as (4,), not {self.shape!r}",
        )
        require(isinstance(self.pad, Real | None), f"{kind} takes pad as one number, not {self.pad!r}")
        require(
            self.dtype is float or all(float(n).is_integer() for n in (*ends, self.pad or 0)),
            f"{kind} with dtype=int takes whole numbers for low, high and pad",
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class PerToken(Input):
    """A [B, T, *shape] tensor of values from `low` to `high`."""

    per_token = True


class PerRow(Input):
    """A [B, *shape] tensor of values from `low` to `high`."""

    per_token = False


@dataclass(frozen=True)
class Declaration:
    """The arguments of `gate.masked`, once checked."""

    inputs: Mapping[str, Input] = field(default_factory=dict)
    output: str = "scalar"
    grad: tuple[str, ...] = ()
    laws: frozenset[str] = frozenset()
    """Those that are on, without `masked.`. Idle rows, left padding and gaps come only with their law."""
    min_tokens: int = 1
    exact: bool = True
    rtol: float = 1e-5
    kernels: bool = False

    @property
    def unpadded(self) -> list[str]:
        """The inputs that may hold anything in some masked place."""
        idle_rows = "idle-row-inert" in self.laws
        return [
            name for name, each in self.inputs.items() if each.pad is None and (each.per_token or idle_rows)
        ]
