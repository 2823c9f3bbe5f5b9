"""Which packed rows may attend to which: a token sees its ancestors and itself."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.attention.flex_attention import BlockMask

from ..planner import PackedGroup

BLOCK_TOKENS = 128
DENSE_BLOCK_TOKENS = 256


class DenseBlock(NamedTuple):
    """What a block of consecutive rows attends to."""

    keys: slice
    """From their first ancestor on. To pick out the ancestors alone would copy them for the backward."""
    mask: torch.Tensor
    """[rows, keys] bool."""


def upload(values: torch.Tensor | np.ndarray, device: torch.device) -> torch.Tensor:
    """A copy on the device, made without waiting for the work queued there.

    Always a copy, because autograd cannot save the tensors of a plan that was made in inference mode.
    """
    on_host = torch.as_tensor(values, device="cpu")
    if device.type == "cuda":  # From memory that is not pinned, a large copy waits all the same.
        on_host = on_host.pin_memory()
    return on_host.to(device, non_blocking=True, copy=True)


def subtree_ends(positions: np.ndarray) -> np.ndarray:
    """For rows in depth-first order, the first row after each row's subtree. Positions are depths."""
    ends = np.full(len(positions), len(positions), np.int32)
    starts = np.flatnonzero(np.diff(positions, prepend=positions[0]) != 1).tolist()
    path: list[tuple[int, int]] = []  # the ranges of rows from the root to the latest row
    for start, stop in zip(starts, [*starts[1:], len(positions)], strict=True):
        while path:
            low, high = path.pop()
            kept = min(max(int(positions[start] - positions[low]), 0), high - low)
            ends[low + kept : high] = start
            if kept:
                path.append((low, low + kept))
                break
        path.append((start, stop))
    return ends


class Tree:
    """A group's attention masks. Row k is visible from row q when k <= q < ends[k], and within any window."""

    def __init__(self, group: PackedGroup, device: torch.device) -> None:
        self.length = group.packed_tokens
        # Whole blocks, and at least two, so that one compiled kernel serves every length.
        self.padded_length = max(2, -(-self.length // BLOCK_TOKENS)) * BLOCK_TOKENS
        self._positions = np.zeros(self.padded_length, np.int32)
        self._positions[: self.length] = group.positions.numpy()
        self._ends = subtree_ends(self._positions)
        self._device = device
        self._dense: dict[int | None, list[DenseBlock]] = {}
        self._blocks: dict[int | None, BlockMask] = {}

    def _rule(self, window: int | None) -> Callable[..., torch.Tensor]:
        ends = upload(self._ends, self._device)

        def ancestor(_batch: object, _head: object, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
            return (key <= query) & (query < ends[key])

        if window is None:
            return ancestor
        positions = upload(self._positions, self._device)
        oldest = positions - window

        def recent(_batch: object, _head: object, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
            return (key <= query) & (query < ends[key]) & (positions[key] > oldest[query])

        return recent

    def dense_blocks(self, window: int | None) -> list[DenseBlock]:
        """One for each `DENSE_BLOCK_TOKENS` rows. Most of a single mask would be False."""
        if window not in self._dense:
            rule, rows, blocks = self._rule(window), torch.arange(self.length, device=self._device), []
            for start in range(0, self.length, DENSE_BLOCK_TOKENS):
                stop = start + DENSE_BLOCK_TOKENS
                keys = slice(int(np.argmax(self._ends > start)), stop)
                blocks.append(DenseBlock(keys, rule(0, 0, rows[start:stop, None], rows[keys])))
            self._dense[window] = blocks
        return self._dense[window]

    def block_mask(self, window: int | None) -> BlockMask:
        """The same rule over `padded_length` rows, from each block's extremes: no [length, length] table."""
        if window not in self._blocks:
            ends = self._ends.reshape(-1, BLOCK_TOKENS)
            blocks = np.arange(len(ends))
            first_rows = blocks[:, None] * BLOCK_TOKENS
            some = (blocks <= blocks[:, None]) & (ends.max(axis=1) > first_rows)  # [query block, key block]
            every = (blocks < blocks[:, None]) & (ends.min(axis=1) >= first_rows + BLOCK_TOKENS)
            if window is not None:
                positions = self._positions.reshape(-1, BLOCK_TOKENS)
                lowest, highest = positions.min(axis=1), positions.max(axis=1)
                some &= lowest[:, None] - highest < window
                every &= highest[:, None] - lowest < window
            self._blocks[window] = BlockMask.from_kv_blocks(
                *self._listed(some & ~every),
                *self._listed(every),
                BLOCK_SIZE=BLOCK_TOKENS,
                mask_mod=self._rule(window),
                seq_lengths=(self.padded_length, self.padded_length),
            )
        return self._blocks[window]

    def _listed(self, chosen: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """For each query block, how many key blocks are chosen, and their numbers first."""
        counts = chosen.sum(axis=1, dtype=np.int32)
        numbers = np.argsort(~chosen, axis=1, kind="stable").astype(np.int32)
        return upload(counts, self._device)[None, None], upload(numbers, self._device)[None, None]
