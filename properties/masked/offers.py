"""What a function may ask to be told about its batch, by the name of a parameter."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .declaration import Declaration
from .frames import Frame
from .kinds import kind_along

Offer = Callable[[Frame], np.ndarray | int]


def _mask(kind: str, frame: Frame) -> np.ndarray:
    return frame.shaped(kind, frame.grid_of(kind).mask)


def _lengths(axis: str, frame: Frame) -> np.ndarray:
    return frame.grid_of(axis).mask.sum(1)


def _position_ids(axis: str, frame: Frame) -> np.ndarray:
    """A masked place has the position of the last token before it, or 0."""
    return frame.shaped(axis, np.maximum(np.maximum.accumulate(frame.grid_of(axis).tokens, axis=1), 0))


def _cu_seqlens(axis: str, frame: Frame) -> np.ndarray:
    return np.cumsum([0, *_lengths(axis, frame)], dtype=np.int32)


def _seq_idx(axis: str, frame: Frame) -> np.ndarray:
    return frame.shaped(axis, np.arange(len(frame.grid.rows), dtype=np.int32)[:, None])


def _loss_mask(axis: str, frame: Frame) -> np.ndarray:
    return frame.shaped(axis, frame.loss_mask(axis))


_WHEN_PADDED = {"mask": _mask, "lengths": _lengths, "position_ids": _position_ids}
_WHEN_PACKED = {
    "lengths": _lengths,
    "cu_seqlens": _cu_seqlens,
    "position_ids": _position_ids,
    "seq_idx": _seq_idx,
}


def name_along(axis: str, name: str) -> str:
    return name if axis == "token" else f"{axis}_{name}"


def offers(declaration: Declaration) -> dict[str, Offer]:
    found: dict[str, Offer] = {}
    for axis in declaration.axes:
        for name, offer in (_WHEN_PACKED if declaration.packed else _WHEN_PADDED).items():
            found[name_along(axis, name)] = partial(offer, axis)
    if not declaration.packed and kind_along(declaration.axes) in declaration.kinds.values():
        found.setdefault("mask", partial(_mask, kind_along(declaration.axes)))
    scored = declaration.scored_axes
    found |= {name_along(axis, "loss_mask"): partial(_loss_mask, axis) for axis in scored}
    if len(scored) == 1:
        found["loss_mask"] = partial(_loss_mask, scored[0])
    if declaration.groups:
        found["group_size"] = lambda frame: frame.group_size
        found["group_ids"] = lambda frame: np.arange(len(frame.grid.rows)) // frame.group_size
    return found
