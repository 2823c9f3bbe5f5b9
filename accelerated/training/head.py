"""The output layer, a slice of the vocabulary at a time, so that no [rows, vocabulary] table is held.

Slicing the vocabulary and not the rows keeps the workspace in proportion to the tokens, which is what the
planner can learn, and writes each row of the weight's gradient once.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear

# Logits held at once for each packed token, in hidden sizes. At 3 the head needs less than a layer does.
_WORKSPACE_WIDTHS = 3
_MIN_WORKSPACE_LOGITS = 2**20
_SLICE_MULTIPLE = 128


@dataclass(frozen=True)
class Head:
    """logits = softcap * tanh(scale * (hidden @ weight.T + bias) / softcap), or without the cap."""

    weight: torch.Tensor
    bias: torch.Tensor | None
    scale: float
    softcap: float | None
    packed_tokens: int

    def logits(self, hidden: torch.Tensor, part: slice | None = None) -> torch.Tensor:
        """[rows, hidden] to [rows, vocabulary], or to that part of it."""
        weight, bias = self.weight, self.bias
        if part is not None:
            weight, bias = weight[part], None if bias is None else bias[part]
        logits = linear(hidden, weight.to(hidden.dtype), None if bias is None else bias.to(hidden.dtype))
        if self.scale != 1:
            logits = logits * self.scale
        return logits if self.softcap is None else self.softcap * torch.tanh(logits / self.softcap)

    def slices(self, rows: int) -> Iterator[slice]:
        vocabulary, hidden_size = self.weight.shape
        workspace = max(_MIN_WORKSPACE_LOGITS, _WORKSPACE_WIDTHS * hidden_size * self.packed_tokens)
        step = max(1, workspace // (max(1, rows) * _SLICE_MULTIPLE)) * _SLICE_MULTIPLE
        return (slice(start, min(start + step, vocabulary)) for start in range(0, vocabulary, step))

    def logprobs(self, hidden: torch.Tensor, rows: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        """log p(tokens[i] | hidden[rows[i]]), in float32 or wider. A negative token scores 0."""
        return _Logprobs.apply(hidden, self.weight, self.bias, self, rows, tokens)  # pyright: ignore[reportReturnType]

    @torch.no_grad()
    def top_tokens(self, hidden: torch.Tensor, k: int) -> torch.Tensor:
        """[rows, k]: the likeliest tokens of each row, in no order."""
        values = hidden.new_empty(len(hidden), 0)
        tokens = torch.empty_like(values, dtype=torch.int64)
        for part in self.slices(len(hidden)):
            new_values, new_tokens = self.logits(hidden, part).topk(
                min(k, part.stop - part.start), sorted=False
            )
            values, places = torch.cat([values, new_values], dim=1).topk(min(k, part.stop), sorted=False)
            tokens = torch.cat([tokens, new_tokens + part.start], dim=1).gather(1, places)
        return tokens


def _locate(rows: torch.Tensor, tokens: torch.Tensor, part: slice) -> tuple[torch.Tensor, torch.Tensor]:
    """Where each pair lies in a slice's flattened logits, and whether it lies there at all."""
    columns = tokens.clamp(part.start, part.stop - 1)
    return torch.add(columns - part.start, rows, alpha=part.stop - part.start), columns == tokens


class _Logprobs(torch.autograd.Function):
    """Saves one log-sum-exp a row, and computes the logits again in the backward."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        head: Head,
        rows: torch.Tensor,
        tokens: torch.Tensor,
    ) -> torch.Tensor:
        wide = torch.promote_types(hidden.dtype, torch.float32)
        totals = hidden.new_full((len(hidden),), -torch.inf, dtype=wide)
        picked = hidden.new_zeros(len(tokens), dtype=wide)
        for part in head.slices(len(hidden)):
            logits = head.logits(hidden, part)
            places, inside = _locate(rows, tokens, part)
            picked = torch.where(inside, logits.view(-1)[places], picked)
            largest = logits.amax(dim=1, keepdim=True).to(wide).clamp_(min=torch.finfo(wide).min)
            totals = torch.logaddexp(totals, (logits - largest).exp_().sum(dim=1).log_() + largest[:, 0])
        # The weight and bias are saved so that autograd notices if they change before the backward.
        ctx.save_for_backward(hidden, rows, tokens, totals, weight, bias)
        ctx.head = head
        return torch.where(tokens >= 0, picked - totals[rows], 0)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:  # pyright: ignore[reportIncompatibleMethodOverride]
        hidden, rows, tokens, totals, weight, bias = ctx.saved_tensors
        head: Head = ctx.head
        upstream = torch.where(tokens >= 0, upstream * head.scale, 0)
        row_weights = torch.zeros_like(totals).index_add_(0, rows, -upstream)[:, None]
        d_hidden = torch.zeros_like(hidden, dtype=totals.dtype)
        d_weight = torch.empty_like(weight) if ctx.needs_input_grad[1] else None
        d_bias = torch.empty_like(bias) if ctx.needs_input_grad[2] else None
        for part in head.slices(len(hidden)):
            logits = head.logits(hidden, part)
            d_logits = (logits - totals[:, None]).exp_().mul_(row_weights)
            places, inside = _locate(rows, tokens, part)
            d_logits.view(-1).index_add_(0, places, upstream * inside)
            if head.softcap is not None:
                d_logits *= 1 - (logits / head.softcap).square_()
            d_logits = logits.copy_(d_logits)
            d_hidden += d_logits @ weight[part].to(hidden.dtype)
            if d_weight is not None:
                d_weight[part] = d_logits.T @ hidden
            if d_bias is not None:
                d_bias[part] = d_logits.sum(dim=0)
        return d_hidden.to(hidden.dtype), d_weight, d_bias, None, None, None
