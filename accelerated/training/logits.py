"""Whole logits for the requests that ask for them, with one gradient of the output layer's weight for all.

Left to autograd, each request would have a gradient of its own, and adding two takes a third. That cost
follows the number and kinds of the outputs, not their size, so the planner could not learn it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .head import Head, add_product_


def whole_logits(head: Head, states: Sequence[Tensor]) -> tuple[Iterable[Tensor], Head]:
    """[n, V] for each [n, H] of `states`, and the head to score with, whose gradient is then added to.

    Score before taking the logits. Without gradients they are computed only then, because the
    scores' workspace on top of them would be the peak.
    """
    if not states or not torch.is_grad_enabled():
        return map(head.logits, states), head
    results: Any = _Logits.apply(head, head.weight, head.bias, *states)
    weight, *logits = results
    return logits, replace(head, weight=weight) if head.weight.requires_grad else head


class _Logits(torch.autograd.Function):
    """Hands the weight on, so that its backward is given the gradient that scoring has made for it."""

    @staticmethod
    def forward(
        ctx: Any, head: Head, weight: Tensor, bias: Tensor | None, *states: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(weight, bias, *states)
        ctx.head = head
        return weight.detach(), *map(head.logits, states)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_weight: Tensor | None, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:  # pyright: ignore[reportIncompatibleMethodOverride]
        weight, bias, *states = ctx.saved_tensors
        if d_weight is None and ctx.needs_input_grad[1]:
            d_weight = torch.zeros_like(weight)
        d_bias = torch.zeros_like(bias) if ctx.needs_input_grad[2] else None
        weight = weight.to(states[0].dtype)
        d_states: list[Tensor | None] = []
        for hidden, d_logits in zip(states, gradients, strict=True):
            if d_logits is None:
                d_states.append(None)
                continue
            d_product = _before_scale_and_cap(ctx.head, hidden, d_logits)
            d_states.append(d_product @ weight)
            if d_weight is not None:
                add_product_(d_weight, d_product.T, hidden)
            if d_bias is not None:
                d_bias += d_product.sum(dim=0)
        return None, d_weight, d_bias, *d_states


def _before_scale_and_cap(head: Head, hidden: Tensor, d_logits: Tensor) -> Tensor:
    if head.softcap is not None:
        # Computed again, because the caller may have changed the logits in place.
        tangents = head.logits(hidden).div_(head.softcap)
        d_logits = d_logits * (1 - tangents.square_())
    return d_logits if head.scale == 1 else d_logits * head.scale
