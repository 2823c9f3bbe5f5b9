"""A policy-gradient loss that gives each sequence the same weight. It has a bug."""

import torch


def policy_loss(logprobs: torch.Tensor, advantages: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """`logprobs` and `mask` are [B, T], and `advantages` is [B]."""
    token_losses = torch.where(mask, -logprobs * advantages[:, None], 0)
    sequence_losses = token_losses.sum(1) / mask.sum(1).clamp(min=1)
    return sequence_losses.mean()
