"""The sizes of a trainer's step, and the little that stands in for a model."""

import torch
import torch.distributed as dist
from torch import Tensor

from bystander.properties import Total

WIDTH, VOCAB, IGNORED = 2, 5, -100


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rows_with_padding(rows: int, total: Total) -> int:
    """The whole batch's size from one part's. Idle rows count, where the batch is not cut."""
    return rows if total.parts == 1 else total.rows


def accumulation_steps(rows: int, total: Total) -> float:
    """A trainer's micro-batches are all of one size, so each rank takes as many as fill the batch."""
    return rows_with_padding(rows, total) / rows / world_size()


def head(like: Tensor, seed: int = 0) -> Tensor:
    """The weight of an output layer, [VOCAB, WIDTH]."""
    return torch.randn(VOCAB, WIDTH, generator=torch.Generator().manual_seed(seed)).to(like)


def stacked(first: Tensor, second: Tensor, pad: float) -> Tensor:
    """Two [B, T, ...] tensors of different widths as one of 2B rows, as a collator stacks a pair's sides."""
    width = max(first.shape[1], second.shape[1])
    widened = [
        torch.cat([side, side.new_full((len(side), width - side.shape[1], *side.shape[2:]), pad)], dim=1)
        for side in (first, second)
    ]
    return torch.cat(widened)
