"""What a gate declares about an input, and the numbers that a seed gives it.

A stored case may hold only a seed. So `numbers_for` can never change what it gives, and owes nothing to a
library's generator. `reference/masked/numbers.py` is its oracle.
"""

import math
import zlib
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from functools import cache
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from ..law import require

_LARGEST = {"int": 2**63 - 1, "float": 3.4e38, "float16": 65504.0, "bfloat16": 3.38e38}
_GOLDEN = 0x9E3779B97F4A7C15
_MAX_STRIDE = 67


@dataclass(frozen=True)
class Input:
    low: float = -2.0
    high: float = 2.0
    _: KW_ONLY
    shape: tuple[int, ...] = ()
    dtype: Any = float
    """`float`, `torch.bfloat16`, `torch.float16`, or `int` for int64 values with both ends included."""
    pad: float | None = None
    """What the caller guarantees under the mask, or in an idle row. Without it, any value in range."""
    per_token: ClassVar[bool]

    def __post_init__(self) -> None:
        kind, ends = type(self).__name__, (self.low, self.high)
        require(
            self.dtype in (float, int) or str(self.dtype) in ("torch.bfloat16", "torch.float16"),
            f"{kind} takes dtype=float or dtype=int, or torch.bfloat16 or torch.float16, not {self.dtype!r}",
        )
        require(
            all(isinstance(end, Real) and abs(end) <= largest_value(self) for end in ends),
            f"{kind} takes low and high as numbers within ±{largest_value(self):.2g}, not {ends!r}",
        )
        require(self.low <= self.high, f"{kind} has low={self.low} above high={self.high}. Swap them")
        require(
            isinstance(self.shape, tuple | list) and all(type(n) is int and n > 0 for n in self.shape),
            f"{kind} takes shape as a tuple of positive integers, such as (4,), not {self.shape!r}",
        )
        require(isinstance(self.pad, Real | None), f"{kind} takes pad as one number, not {self.pad!r}")
        require(
            self.dtype is not int or all(float(n).is_integer() for n in (*ends, self.pad or 0)),
            f"{kind} with dtype=int takes whole numbers for low, high and pad",
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class PerToken(Input):
    """A [B, T, *shape] tensor of values from `low` to `high`."""

    _: KW_ONLY
    axis: str | tuple[str, ...] = "token"
    """Each axis has lengths and padding of its own. With several, the tensor is [B, H, W, *shape], say."""
    scored: bool = False
    """Whether it counts only where `loss_mask` is true, as labels and advantages do."""
    per_token = True

    def __post_init__(self) -> None:
        super().__post_init__()
        names = self.axes if isinstance(self.axis, str | tuple | list) else ()
        require(
            bool(names)
            and all(isinstance(name, str) and name.isidentifier() for name in names)
            and len(set(names)) == len(names),
            f"PerToken takes axis as a name, or a tuple of different names, not {self.axis!r}",
        )
        require(
            set(names).isdisjoint({"scalar", "metric", "row", "loss"}),
            f"PerToken cannot have axis={self.axis!r}, since that word has another meaning. Rename the axis",
        )
        require(type(self.scored) is bool, f"PerToken takes scored as True or False, not {self.scored!r}")
        require(not (self.scored and len(names) > 1), "PerToken with scored=True takes one axis")

    @property
    def axes(self) -> tuple[str, ...]:
        return (self.axis,) if isinstance(self.axis, str) else tuple(self.axis)


class PerRow(Input):
    """A [B, *shape] tensor of values from `low` to `high`."""

    per_token = False


def dtype_name(declared: Input) -> str:
    return getattr(declared.dtype, "__name__", None) or str(declared.dtype).removeprefix("torch.")


def largest_value(declared: Input) -> float:
    return _LARGEST[dtype_name(declared)]


def array_of(declared: Input, numbers: Any) -> np.ndarray:
    return np.asarray(numbers, dtype=np.int64 if declared.dtype is int else np.float64)


def stride_of(declared: Input) -> int:
    """How far apart two tokens start among a seed's numbers.

    Wide tokens overlap. So a row of logits costs one token's numbers, and is otherwise only copied.
    """
    return min(declared.size, _MAX_STRIDE)


def _words(name: str, seed: int, count: int) -> np.ndarray:
    """SplitMix64, whose words can all be worked out at once."""
    start = (seed << 32 | zlib.crc32(name.encode())) % 2**64
    words = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(_GOLDEN) + np.uint64(start)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def _integers(low: int, high: int, words: np.ndarray) -> np.ndarray:
    """One in eight is an end of the range, where special ids such as that of padding usually are."""
    offsets, choice = (words >> np.uint64(4)) % np.uint64(high - low + 1), words % np.uint64(16)
    inside = offsets.astype(np.int64) + low
    return np.where(choice == 0, low, np.where(choice == 1, high, inside))


@cache
def _grid(low: float, high: float, digits: int) -> tuple[int, int, int, int]:
    """The step as a multiple of a power of ten, the first point in steps, and the number of points."""
    exponent = int(f"{(high - low) / 2:.15e}".partition("e")[2]) - max(digits, 1)
    multiple = 1 if digits else 5
    step = multiple * Fraction(10) ** exponent
    first, last = math.ceil(Fraction(str(low)) / step), math.floor(Fraction(str(high)) / step)
    return multiple, exponent, first, last - first + 1


def _floats(low: float, high: float, digits: int, words: np.ndarray) -> np.ndarray:
    """On a decimal grid. With no `digits` it is coarse, so zeros and ties are common."""
    multiple, exponent, first, count = _grid(low, high, digits)
    steps = multiple * ((words % np.uint64(count)).astype(np.float64) + float(first))
    power = float(10 ** min(abs(exponent), 308))
    return np.clip(steps * power if exponent > 0 else steps / power, low, high)


def numbers_for(declared: Input, name: str, seed: int, digits: int, count: int) -> np.ndarray:
    """The first `count` numbers that the seed gives the input of that name."""
    if declared.low == declared.high:
        return array_of(declared, np.full(count, declared.low))
    words = _words(name, seed, count)
    if declared.dtype is int:
        return _integers(int(declared.low), int(declared.high), words)
    return _floats(float(declared.low), float(declared.high), digits, words)
