"""What a planted mistake calls. Each function takes the meaning out of a value, and keeps its form."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _filled(values: Any, fill: Any) -> Any:
    if hasattr(values, "new_full"):
        return values.new_full(values.shape, fill)
    if isinstance(values, np.ndarray):
        return np.full_like(values, fill)
    if isinstance(values, list | tuple):
        return [_filled(each, fill) for each in values]
    if hasattr(values, "handle"):  # A tensor inside a Triton kernel.
        return values == values if fill else values != values
    return type(values)(fill) if isinstance(values, int | float) else values


def ones_like(mask: Any) -> Any:
    return _filled(mask, 1)


def zeros_like(mask: Any) -> Any:
    return _filled(mask, 0)


def forgotten(state: Any) -> Any:
    """Zeros, or None for an object such as a cache."""
    if isinstance(state, list | tuple):
        return type(state)(map(forgotten, state))
    return zeros_like(state) if hasattr(state, "shape") else None


def longest(lengths: Any) -> Any:
    if isinstance(lengths, list | tuple):
        return [max(lengths) for _ in lengths]
    return _filled(lengths, lengths.max().item()) if hasattr(lengths, "max") else lengths


def one_row(boundaries: Any) -> Any:
    """The first row then has every token."""
    if boundaries is None or hasattr(boundaries, "handle"):
        return boundaries
    joined = longest(boundaries)
    joined[0] = boundaries[0]
    return joined


def counting_on(positions: Any) -> Any:
    return None if positions is None else ones_like(positions).cumsum(-1) - 1


def nothing(value: Any) -> None:
    return None


def on_one_rank(collective: Any) -> Callable[..., Any]:
    return lambda value, *others, **options: value
