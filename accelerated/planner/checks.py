"""Checks of single numbers, shared by arguments and by loaded state."""

import math
from numbers import Integral, Real
from typing import Any

# Far above any memory, and far enough below the largest double that no product of prices overflows.
MAX_BYTES = 2**128


def whole(name: str, value: Any, *, least: int, most: int = MAX_BYTES) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise ValueError(f"{name} must be an integer, got {value!r}")
    number = int(value)
    if number < least:
        raise ValueError(f"{name} must be at least {least}, got {number}")
    if number > most:
        raise ValueError(f"{name} must be at most {most:,}, got {number:,}")
    return number


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be True or False, got {value!r}")
    return value


def amount(name: str, value: Any, *, most: float = MAX_BYTES) -> float:
    """A real number in 0..most. Integers stay exact."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ValueError(f"{name} must be a number, got {value!r}")
    number = int(value) if isinstance(value, Integral) else float(value)
    if not number >= 0:
        raise ValueError(f"{name} must be zero or more, got {number}")
    if number > most:
        raise ValueError(f"{name} must be at most {most:.3g}, got {number}")
    return number


def budget(available_bytes: Any) -> float:
    """Whole bytes, or infinity for no limit."""
    number = amount("available_bytes", available_bytes, most=math.inf)
    return number if number == math.inf else math.floor(number)


def fields(name: str, value: Any, keys: tuple[str, ...]) -> list[Any]:
    """The values of a mapping that has exactly these keys."""
    if not isinstance(value, dict) or set(value) != set(keys):
        raise ValueError(f"{name} must be a dict with the keys {', '.join(keys)}")
    return [value[key] for key in keys]


def listed(name: str, value: Any, length: int | None = None) -> list[Any]:
    if not isinstance(value, list | tuple) or length not in (None, len(value)):
        raise ValueError(f"{name} must be a list" + ("" if length is None else f" of {length} entries"))
    return list(value)
