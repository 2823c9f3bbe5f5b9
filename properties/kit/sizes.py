"""The sizes at which faults wait."""

from random import Random

DEFAULT_MAX_TOKENS = 1_100
MOST_TOKENS = 131_072


def edges(largest: int) -> list[int]:
    """On, just below and just above each power of two."""
    powers = (2**exponent for exponent in range(1, largest.bit_length() + 1))
    return sorted({size for power in powers for size in (power - 1, power, power + 1) if size <= largest})


def between_edges(largest: int, random: Random) -> list[int]:
    """One size between each two powers of two, from 16 up, that is not near either."""
    powers = (2**exponent for exponent in range(4, largest.bit_length()))
    return [
        random.randint(power + 3, min(2 * power - 3, largest)) for power in powers if power + 3 <= largest
    ]
