"""TRL's tensor utilities, in their Torch forms."""

import math
from typing import Any

import torch
from torch import Tensor

from bystander.harness.gates.any_release import call_with_all, part

from .trl_loading import utils


def selective_log_softmax(logits: Tensor, ids: Tensor, mask: Tensor) -> Tensor:
    return utils.selective_log_softmax(logits, ids)


def selective_log_softmax_and_entropy(logits: Tensor, ids: Tensor, mask: Tensor) -> Any:
    """With their sums, since it promises zeros under `row_mask`."""
    function = part("trl.trainer.utils:selective_log_softmax_and_entropy")
    logps, entropies = call_with_all(function, logits, ids, temperature=0.7, row_mask=mask)
    return logps, entropies, logps.sum(1), entropies.sum(1)


def entropy_from_logits(logits: Tensor, mask: Tensor) -> Tensor:
    return utils.entropy_from_logits(logits)


def flush_left(values: Tensor, mask: Tensor) -> list[Tensor]:
    flushed_mask, flushed = utils.flush_left(mask.long(), values)
    return [row[: int(length)] for row, length in zip(flushed, flushed_mask.sum(1), strict=True)]


def pad(side: str, values: Tensor, lengths: Tensor) -> list[Tensor]:
    """Each row's own places in the padded batch."""
    sizes = lengths.tolist()
    padded = utils.pad(list(values.split(sizes)), padding_side=side, pad_to_multiple_of=4)
    return [row[-size:] if side == "left" else row[:size] for row, size in zip(padded, sizes, strict=True)]


def nan_statistics(values: Tensor, mask: Tensor) -> dict[str, Tensor]:
    """The trainers mark with NaN what takes no part, such as a reward that does not apply."""
    marked = torch.where(mask, values, math.nan)
    return {name: getattr(utils, name)(marked) for name in ("nanstd", "nanmin", "nanmax")}
