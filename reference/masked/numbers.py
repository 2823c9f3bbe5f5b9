"""The numbers that a seed gives an input, one at a time. Stored cases need them never to change."""

import math
import zlib
from collections.abc import Iterator
from fractions import Fraction


def words(name: str, seed: int) -> Iterator[int]:
    """SplitMix64, started from the seed and the checksum of the input's name."""
    state = seed * 2**32 + zlib.crc32(name.encode())
    while True:
        word = state = (state + 0x9E3779B97F4A7C15) % 2**64
        word = (word ^ (word >> 30)) * 0xBF58476D1CE4E5B9 % 2**64
        word = (word ^ (word >> 27)) * 0x94D049BB133111EB % 2**64
        yield word ^ (word >> 31)


def integer(low: int, high: int, word: int) -> int:
    """Two of sixteen words give an end of the range."""
    rest, choice = divmod(word, 16)
    return {0: low, 1: high}.get(choice, low + rest % (high - low + 1))


def grid_point(low: float, high: float, digits: int, word: int) -> Fraction:
    """A multiple of a step that is `digits` places below the half range's first digit, or half of that."""
    first_digit = Fraction(10) ** int(f"{(high - low) / 2:.15e}".partition("e")[2])
    step = first_digit / 10**digits if digits else first_digit / 2
    first, last = math.ceil(Fraction(str(low)) / step), math.floor(Fraction(str(high)) / step)
    return (first + word % (last - first + 1)) * step
