"""Sorts rows so that shared prefixes are neighbours, and lays them out as a prefix tree in flat tensors."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import torch

from .accounting import Load, ModelShape, Outputs, Request, Row, Tally, padded
from .intake import KEY_DTYPE

PLAN_FORMAT = 1


@dataclass(frozen=True, eq=False)
class PackedGroup:
    """The requests of one checkpoint and grad mode, as one forward. All tensors are int64, on the CPU.

    tokens, positions, parents: [packed_tokens]. Rows are in depth-first order, so a subtree is contiguous.
    A parent is the row of the previous token: -1 at a root and in the padding, which comes last.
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


def common_tokens(left: bytes, right: bytes) -> int:
    """The length of the prefix that two keys share."""
    count = min(len(left), len(right)) // KEY_DTYPE.itemsize
    # Equality does not depend on byte order, and native words compare without a conversion.
    differs = np.frombuffer(left, np.int64, count) != np.frombuffer(right, np.int64, count)
    first = int(differs.argmax())
    return first if differs[first] else count


class Run(NamedTuple):
    """Rows in canonical order, each with the number of leading tokens it shares with the row before it.

    In sorted order no earlier row shares more than the neighbour does, so these counts are exact for
    every slice: one sort prices every chunk of every split.
    """

    rows: list[Row]
    shared: list[int]

    def cut(self, start: int, stop: int) -> "Run":
        return Run(self.rows[start:stop], [0, *self.shared[start + 1 : stop]])

    def load(self, tp: int) -> Load:
        tally = Tally(tp)
        for row, shared in zip(self.rows, self.shared, strict=True):
            tally.add(row, shared)
        return tally.load()


def _canonical(row: Row) -> tuple[bool, str, bool, bytes, Outputs]:
    checkpoint, grad_enabled = row.group
    return checkpoint is not None, checkpoint or "", grad_enabled, row.key, row.outputs


def sort_rows(rows: Sequence[Row]) -> Run:
    ordered = sorted(rows, key=_canonical)
    shared = [
        common_tokens(before.key, row.key) if before.group == row.group else 0
        for before, row in pairwise(ordered)
    ]
    return Run(ordered, [0, *shared] if ordered else [])


def build_plan(run: Run, inactive: Sequence[int], lengths: Sequence[int], shape: ModelShape, tp: int) -> Plan:
    """Pack a run. `inactive` lists the requests that ride along, and `lengths` covers the whole call."""
    members = groupby(zip(run.rows, run.shared, strict=True), key=lambda member: member[0].group)
    groups = tuple(_pack_group(list(group), tp) for _, group in members)
    indices = tuple(sorted([*(row.index for row in run.rows), *inactive]))
    return Plan(groups, indices, sum(lengths[index] for index in indices), run.load(tp), (shape, tp))


def _pack_group(members: list[tuple[Row, int]], tp: int) -> PackedGroup:
    used = sum(row.length - shared for row, shared in members)
    width = padded(used, tp)
    counting = np.arange(max(row.length for row, _ in members), dtype=np.int64)
    tokens = np.empty(width, np.int64)
    positions = np.empty(width, np.int64)
    parents = np.arange(-1, width - 1, dtype=np.int64)
    tokens[used:] = positions[used:] = 0
    parents[used:] = -1
    paths = np.empty(sum(row.length for row, _ in members), np.int64)
    placed: list[tuple[Row, np.ndarray]] = []
    start = offset = 0
    previous = paths
    for row, shared in members:
        path = paths[offset : offset + row.length]
        path[:shared] = previous[:shared]
        stop = start + row.length - shared
        if stop > start:
            depths = counting[shared : row.length]
            tokens[start:stop] = np.frombuffer(row.key, KEY_DTYPE)[shared:]
            positions[start:stop] = depths
            parents[start] = path[shared - 1] if shared else -1
            np.add(depths, start - shared, out=path[shared:])
        placed.append((row, path))
        previous, start, offset = path, stop, offset + row.length
    placed.sort(key=lambda entry: entry[0].index)
    checkpoint, grad_enabled = members[0][0].group
    return PackedGroup(
        checkpoint=checkpoint,
        grad_enabled=grad_enabled,
        request_indices=tuple(row.index for row, _ in placed),
        packed_tokens=width,
        tokens=torch.from_numpy(tokens),
        positions=torch.from_numpy(positions),
        parents=torch.from_numpy(parents),
        rows=tuple(torch.from_numpy(path) for _, path in placed),
        requests=tuple(row.request for row, _ in placed),
        _outputs=tuple(row.outputs for row, _ in placed),
    )
