"""Reads an output back from an arrangement's batches, in the order of the case's rows and tokens."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..kit.outputs import Array, as_array, common_dtype, end_to_end
from .arrangements import Arrangement
from .frames import Frame
from .kinds import SCALARS
from .protocol import RowList


class Places(NamedTuple):
    """Those of one kind that are compared."""

    indices: np.ndarray
    """Among the batches set end to end."""
    rows: np.ndarray
    tokens: np.ndarray


def places_of(kind: str, frames: Sequence[Frame], arrangement: Arrangement) -> Places:
    def joined(values: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([f.shaped(kind, own).ravel() for f, own in zip(frames, values, strict=True)])

    grids = [frame.grid_of(kind) for frame in frames]
    rows, tokens = joined([g.rows[:, None] for g in grids]), joined([g.tokens for g in grids])
    watched = np.flatnonzero(joined([frame.watched(kind, arrangement.watched) for frame in frames]))
    index = watched[np.lexsort((tokens[watched], rows[watched]))]
    return Places(index, rows[index], tokens[index])


def _whole(parts: np.ndarray, arrangement: Arrangement) -> np.ndarray:
    """From a scalar of each part."""
    if arrangement.ranks == "same":
        return parts[np.minimum(np.arange(arrangement.compared_ranks), len(parts) - 1)]
    with np.errstate(all="ignore"):
        total = parts.sum(0, np.float64 if parts.dtype.kind == "f" else np.int64)
        return np.asarray(total / len(parts) if arrangement.ranks == "mean" else total)


def _ragged(parts: Sequence[Any], frames: Sequence[Frame], arrangement: Arrangement) -> Array | None:
    pairs = zip(parts, frames, strict=True)
    if not all(isinstance(part, RowList) and len(part) == len(frame.grid.rows) for part, frame in pairs):
        return None
    entries = [entry for part in parts for entry in part]
    arrays = [entries[index] for index in places_of("row", frames, arrangement).indices]
    return None if any(array is None for array in arrays) else end_to_end(arrays)


def read_back(kind: str, parts: Sequence[Any], frames: Sequence[Frame], arrangement: Arrangement) -> Any:
    """None if the parts are not of one kind and shape."""
    if any(isinstance(part, RowList) for part in parts):
        return _ragged(parts, frames, arrangement)
    arrays = [array for array in map(as_array, parts) if array is not None]
    if arrays and kind in SCALARS and arrangement.ranks != "same":
        # A weight that one part does not reach has None as its gradient there.
        zeros = Array(np.zeros_like(arrays[0].values), arrays[0].dtype)
        arrays += [zeros for part in parts if part is None]
    if len(arrays) < len(parts):
        return parts[0] if all(part == parts[0] for part in parts) else None
    shapes = {frame.own_shape(kind, a.values.shape) for a, frame in zip(arrays, frames, strict=True)}
    if len(shapes) > 1 or None in shapes:
        return None
    if kind in SCALARS:
        return Array(_whole(np.stack([array.values for array in arrays]), arrangement), common_dtype(arrays))
    flat = [frame.flat(kind, array.values) for array, frame in zip(arrays, frames, strict=True)]
    values = np.concatenate(flat) if len(flat) > 1 else flat[0]
    return Array(values[places_of(kind, frames, arrangement).indices], common_dtype(arrays))
