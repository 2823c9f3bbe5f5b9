"""Copies of what a pool shows, and how two of them differ."""

import math
from collections import deque
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any

_SCALARS = (bool, int, float, complex, str, bytes)
_MAX_SHOWN_LENGTH = 400


@dataclass(frozen=True)
class Array:
    """A copy of a tensor or a NumPy array."""

    dtype: str
    shape: tuple[int, ...]
    values: Any

    def __repr__(self) -> str:
        return f"{self.dtype}({self._text(self.values)})"

    def _text(self, values: Any) -> str:
        if isinstance(values, list):
            return f"[{', '.join(map(self._text, values))}]"
        # Nine digits tell any two float32 values apart.
        return f"{values:.9g}" if isinstance(values, float) and self.dtype != "float64" else repr(values)


def copy_of(value: Any) -> Any:
    """Plain data that shares nothing with `value`. Raises `TypeError` for what has no value to compare."""
    if value is None or type(value) in _SCALARS:
        return value
    if hasattr(value, "tolist"):
        if not hasattr(value, "shape") or issubclass(type(value), _SCALARS):
            return copy_of(value.tolist())
        dtype = str(getattr(value, "dtype", "array")).removeprefix("torch.")
        values = copy_of(value.tolist()) if dtype == "object" else value.tolist()
        return Array(dtype, tuple(value.shape), values)
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, bytearray):
        return bytes(value)
    if isinstance(value, Mapping):
        return {copy_of(key): copy_of(item) for key, item in value.items()}
    if isinstance(value, Set):
        return frozenset(map(copy_of, value))
    if isinstance(value, tuple):
        return tuple(map(copy_of, value))
    if isinstance(value, list | deque | range):
        return list(map(copy_of, value))
    raise TypeError(f"a {type(value).__name__}")


def show(view: Any) -> str:
    text, half = repr(view), _MAX_SHOWN_LENGTH // 2
    return text if len(text) <= _MAX_SHOWN_LENGTH else f"{text[:half]} ... {text[-half:]}"


def exact_text(view: Any) -> str:
    """Equal exactly when two copies are, whatever order their sets and dicts were filled in."""
    match view:
        case dict():
            return "{" + ", ".join(sorted(f"{exact_text(k)}: {exact_text(v)}" for k, v in view.items())) + "}"
        case frozenset():
            return "set(" + ", ".join(sorted(map(exact_text, view))) + ")"
        case list():
            return "[" + ", ".join(map(exact_text, view)) + "]"
        case tuple():
            return "(" + ", ".join(map(exact_text, view)) + ")"
    return repr(view)


def _same_number(one: Any, other: Any, rtol: float) -> bool:
    if one != one and other != other:
        return True
    inexact = (
        isinstance(one, float | int) and isinstance(other, float | int) and float in (type(one), type(other))
    )
    return inexact and math.isclose(one, other, rel_tol=rtol)


def difference(expected: Any, actual: Any, rtol: float, path: str = "") -> tuple[str, Any, Any] | None:
    """The first place at which two copies differ, and what each has there.

    Numbers are compared by value: a NaN equals a NaN, and -0.0 equals 0.0, since adding a neighbour's row
    of zeros turns one into the other. Only floats get the tolerance.
    """
    if expected == actual:
        return None
    if isinstance(expected, Array) and isinstance(actual, Array):
        if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
            return path, f"{expected.dtype}{list(expected.shape)}", f"{actual.dtype}{list(actual.shape)}"
        return difference(expected.values, actual.values, rtol, path)
    if isinstance(expected, dict) and isinstance(actual, dict) and expected.keys() == actual.keys():
        keys = list(expected)
    elif (
        isinstance(expected, list | tuple) and type(expected) is type(actual) and len(expected) == len(actual)
    ):
        keys = list(range(len(expected)))
    else:
        return None if _same_number(expected, actual, rtol) else (path, expected, actual)
    parts = (difference(expected[key], actual[key], rtol, f"{path}[{key!r}]") for key in keys)
    return next(filter(None, parts), None)
