"""Keeps ranks in step: each decision costs exactly one collective, whatever a rank's own data."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from .admission import AdmissionError, refusal

T = TypeVar("T")

_INT64_MAX = 2**63 - 1


class RankError(RuntimeError):
    """Another rank failed, left or cannot be reached, so this one stops too."""


class Vote(IntEnum):
    IDLE = 0
    WORKING = 1
    REFUSED = 2
    FAILED = 3


def resolve_group(group: Any) -> Any:
    """The group to agree with, or None to decide alone."""
    if group is None:
        return dist.group.WORLD if dist.is_available() and dist.is_initialized() else None
    return None if isinstance(group, str) else group


def _device(group: Any) -> str:
    return "cuda" if group.name().lower() == "nccl" else "cpu"


def exchange(group: Any, vote: Vote, figures: tuple[int, ...] = (0, 0, 0, 0)) -> list[list[int]]:
    """Every rank's vote and figures, by rank."""
    # Gloo fills the tensor from a thread of its own, which may not write to an inference tensor.
    with torch.inference_mode(False):
        table = torch.zeros(group.size(), 1 + len(figures), dtype=torch.int64)
        table[group.rank()] = torch.tensor([int(vote), *(min(figure, _INT64_MAX) for figure in figures)])
        table = table.to(_device(group))
        try:
            group.allreduce([table]).wait()
            return table.tolist()
        except RuntimeError as error:
            raise RankError(f"rank {group.rank()} lost contact with the other ranks: {error}") from error


def together(group: Any, decide: Callable[[], T], *, working: bool = True) -> tuple[T, bool]:
    """Run `decide`, and raise on every rank if it raised on any. Also returns whether any rank is working."""
    if group is None:
        return decide(), working
    try:
        result = decide()
    except AdmissionError as error:
        figures = (error.required_bytes, error.available_bytes, error.active_tokens, error.logical_tokens)
        exchange(group, Vote.REFUSED, figures)
        raise
    except Exception:
        exchange(group, Vote.FAILED)
        raise
    table = exchange(group, Vote.WORKING if working else Vote.IDLE)
    for rank, (vote, required_bytes, available_bytes, active_tokens, logical_tokens) in enumerate(table):
        if vote == Vote.FAILED:
            raise RankError(f"rank {rank} failed or left the loop; its own error gives the cause")
        if vote == Vote.REFUSED:
            raise refusal(f"rank {rank}", required_bytes, available_bytes, active_tokens, logical_tokens)
    return result, any(vote == Vote.WORKING for vote, *_ in table)


def greatest(groups: Sequence[Any], count: int, decide: Callable[[], list[int]]) -> list[int]:
    """The greatest of each of the `count` figures that `decide` gives, or an error on every rank.

    groups: one for each dimension of the ranks' mesh, at one collective each.
    """
    try:
        figures = decide()
    except Exception:
        _maximum(groups, [1] + [0] * count)
        raise
    failed, *figures = _maximum(groups, [0, *figures])
    if failed:
        raise RankError("another rank cannot run its part of this forward; its own error gives the cause")
    return figures


def _maximum(groups: Sequence[Any], figures: list[int]) -> list[int]:
    for group in groups:
        with torch.inference_mode(False):
            table = torch.tensor(figures, dtype=torch.int64, device=_device(group))
            try:
                dist.all_reduce(table, dist.ReduceOp.MAX, group)
                figures = table.tolist()
            except RuntimeError as error:
                raise RankError(f"rank {group.rank()} lost contact with the other ranks: {error}") from error
    return figures
