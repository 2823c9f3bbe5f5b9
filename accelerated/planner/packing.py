"""Lays sorted rows out as a prefix tree in flat tensors."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import numpy as np
import torch

from .accounting import TOKEN_BYTES, Load, ModelShape, Outputs, Request, padded
from .intake import MAX_ACTIVE_TOKENS
from .ordering import Run

PLAN_FORMAT = 1


@dataclass(frozen=True, eq=False)
class PackedGroup:
    """The requests of one checkpoint and grad mode, as one forward. All tensors are int64, on the CPU.

    tokens, positions, parents: [packed_tokens]. Rows are in depth-first order, so a subtree is contiguous.
    A parent is the row of the previous token: -1 at a root and in the padding, which comes last.
    Without shared prefixes each request is a root, and the padding is what fills them all up to the longest.
    requests and rows are parallel to request_indices; rows[i][t] is the packed row of token t.
    """

    checkpoint: str | None
    grad_enabled: bool
    request_indices: tuple[int, ...]
    packed_tokens: int
    tokens: torch.Tensor = field(repr=False)
    positions: torch.Tensor = field(repr=False)
    parents: torch.Tensor = field(repr=False)
    rows: tuple[torch.Tensor, ...] = field(repr=False)
    requests: tuple[Request, ...] = field(repr=False)
    _outputs: tuple[Outputs, ...] = field(repr=False)


@dataclass(frozen=True, eq=False)
class Plan:
    """Requests, packed. `request_indices` names every one of them, inactive ones too, in input order."""

    groups: tuple[PackedGroup, ...]
    request_indices: tuple[int, ...]
    logical_tokens: int
    _load: Load = field(repr=False)
    _topology: tuple[ModelShape, int] = field(repr=False)

    @property
    def request_count(self) -> int:
        return len(self.request_indices)

    @property
    def packed_tokens(self) -> int:
        return self._load.packed_tokens

    @property
    def active_tokens(self) -> int:
        return self._load.active_tokens

    @property
    def output_bytes(self) -> int:
        return self._load.output_bytes

    def to_bytes(self) -> bytes:
        """What runs, as a JSON line and raw tensors. Order and inactive requests leave no trace."""
        groups = [
            {
                "checkpoint": group.checkpoint,
                "grad_enabled": group.grad_enabled,
                "packed_tokens": group.packed_tokens,
                "requests": sorted(
                    (int(rows[-1]), outputs.kind())
                    for rows, outputs in zip(group.rows, group._outputs, strict=True)
                ),
            }
            for group in self.groups
        ]
        header = {
            "format": PLAN_FORMAT,
            "active_tokens": self.active_tokens,
            "output_bytes": self.output_bytes,
            "groups": groups,
        }
        tensors = [
            tensor.numpy().astype("<i8").tobytes()
            for group in self.groups
            for tensor in (group.tokens, group.positions, group.parents)
        ]
        return b"".join([json.dumps(header, sort_keys=True, separators=(",", ":")).encode(), b"\n", *tensors])


def build_plans(
    runs: Sequence[Run], inactive: Sequence[int], lengths: Sequence[int], shape: ModelShape, tp: int
) -> tuple[Plan, ...]:
    """Pack each run. The `inactive` requests ride along with the first; `lengths` covers the whole call."""
    loads = [run.load(shape, tp) for run in runs]
    if not shape.share_prefixes and (tokens := sum(load.packed_tokens for load in loads)) > MAX_ACTIVE_TOKENS:
        raise ValueError(
            f"padded to their longest, the rows take {tokens:,} tokens, past the limit of "
            f"{MAX_ACTIVE_TOKENS:,}: plan rows of similar length together"
        )
    # Fresh pages cost more than filling them, and one large block gets huge pages where several would not.
    space = np.empty(sum(3 * load.packed_tokens + load.active_tokens for load in loads), np.int64)
    plans = []
    for run, load in zip(runs, loads, strict=True):
        groups = []
        for members in run.groups():
            group, space = _pack_group(members, shape, tp, space)
            groups.append(group)
        indices = tuple(sorted([row.index for row in run.rows] + ([] if plans else list(inactive))))
        logical_tokens = sum([lengths[index] for index in indices])
        plans.append(Plan(tuple(groups), indices, logical_tokens, load, (shape, tp)))
    return tuple(plans)


def _pack_group(run: Run, shape: ModelShape, tp: int, space: np.ndarray) -> tuple[PackedGroup, np.ndarray]:
    """Lay the group out at the start of `space`, and return what is left of that."""
    lengths = [row.length for row in run.rows]
    used = sum(lengths) - sum(run.shared)
    width = padded(used if shape.share_prefixes else len(lengths) * max(lengths), tp)
    tokens, positions, parents = space[: 3 * width].reshape(3, width)
    paths = space[3 * width : 3 * width + sum(lengths)]
    _fill(run, tokens, positions, parents, paths)
    tokens[used:] = positions[used:] = 0
    parents[used:] = -1
    # Not views of one tensor, because pickle would write its whole storage again for each.
    rows = [torch.from_numpy(paths[start:stop]) for start, stop in pairwise(accumulate(lengths, initial=0))]
    order = sorted(range(len(lengths)), key=[row.index for row in run.rows].__getitem__)
    members = [run.rows[place] for place in order]
    checkpoint, grad_enabled = members[0].group
    group = PackedGroup(
        checkpoint=checkpoint,
        grad_enabled=grad_enabled,
        request_indices=tuple([row.index for row in members]),
        packed_tokens=width,
        tokens=torch.from_numpy(tokens),
        positions=torch.from_numpy(positions),
        parents=torch.from_numpy(parents),
        rows=tuple([rows[place] for place in order]),
        requests=tuple([row.request for row in members]),
        _outputs=tuple([row.outputs for row in members]),
    )
    return group, space[3 * width + len(paths) :]


def _fill(
    run: Run, tokens: np.ndarray, positions: np.ndarray, parents: np.ndarray, paths: np.ndarray
) -> None:
    """Each row appends the tokens that its neighbour lacks, and copies the rest of its path from it."""
    torch.arange(-1, len(parents) - 1, device="cpu", out=torch.from_numpy(parents))
    # Slices go through memoryviews, which cost a fraction of NumPy's for each call.
    ids, depths, links, rows = tokens.data.cast("B"), positions.data, parents.data, paths.data
    counting = np.arange(max([row.length for row in run.rows]), dtype=np.int64).data
    start = offset = previous = 0
    for row, shared in zip(run.rows, run.shared, strict=True):
        stop, end = start + row.length - shared, offset + row.length
        rows[offset : offset + shared] = rows[previous : previous + shared]
        if stop > start:
            ids[start * TOKEN_BYTES : stop * TOKEN_BYTES] = memoryview(row.key)[shared * TOKEN_BYTES :]
            depths[start:stop] = counting[shared : row.length]
            # Within a stretch each parent is the row before, so the parents also number the rows.
            rows[offset + shared : end - 1] = links[start + 1 : stop]
            rows[end - 1] = stop - 1
            links[start] = rows[offset + shared - 1] if shared else -1
        start, previous, offset = stop, offset, end
