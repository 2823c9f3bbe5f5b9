"""The output layer, a slice of the vocabulary at a time, so that no [rows, vocabulary] table is held.

Slicing the vocabulary and not the rows keeps the workspace in proportion to the tokens, which is what the
planner can learn, and writes each row of the weight's gradient once.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear

from . import softmax
from .softmax import Pairs, Slopes, Sums

_MIN_WORKSPACE_LOGITS = 2**20
_SLICE_MULTIPLE = 128


class Distributions(NamedTuple):
    """[count] each. Distribution i is softmax(the logits of hidden[sources[i]] / temperatures[i])."""

    sources: Tensor
    temperatures: Tensor


@dataclass(frozen=True)
class Head:
    """logits = softcap * tanh(scale * (hidden @ weight.T + bias) / softcap), or without the cap."""

    weight: Tensor
    bias: Tensor | None
    scale: float
    softcap: float | None
    packed_tokens: int

    def logits(self, hidden: Tensor, part: slice | None = None) -> Tensor:
        """[rows, hidden] to [rows, vocabulary], or to that part of it. For use where no graph is kept."""
        weight, bias = self.weight, self.bias
        if part is not None:
            weight, bias = weight[part], None if bias is None else bias[part]
        logits = linear(hidden, weight.to(hidden.dtype), None if bias is None else bias.to(hidden.dtype))
        if self.scale != 1:
            logits.mul_(self.scale)
        if self.softcap is not None:
            logits.div_(self.softcap).tanh_().mul_(self.softcap)
        return logits

    def blocks(self, rows: int) -> Iterator[slice]:
        """One block, unless a shared prefix is scored at so many temperatures that it outgrows the pack."""
        return _cut(rows, self.packed_tokens)

    def slices(self, rows: int, widths: int) -> Iterator[slice]:
        """Parts of the vocabulary, with `widths` hidden sizes of logits for each packed token."""
        vocabulary, hidden_size = self.weight.shape
        workspace = max(_MIN_WORKSPACE_LOGITS, widths * hidden_size * self.packed_tokens)
        return _cut(vocabulary, max(1, workspace // (max(1, rows) * _SLICE_MULTIPLE)) * _SLICE_MULTIPLE)

    def score(
        self, hidden: Tensor, distributions: Distributions, pairs: Pairs, entropy: bool
    ) -> tuple[Tensor, Tensor | None]:
        """Each pair's log-probability and, if asked, each distribution's entropy, in float32 or wider.

        A pair's row is the number of a distribution. A negative token scores 0.
        """
        return _Scores.apply(hidden, self.weight, self.bias, self, distributions, pairs, entropy)  # pyright: ignore[reportReturnType]

    @torch.no_grad()
    def top_tokens(self, hidden: Tensor, k: int) -> Tensor:
        """[rows, k]: the likeliest tokens of each row at any temperature, in no order."""
        values = hidden.new_empty(len(hidden), 0)
        tokens = torch.empty_like(values, dtype=torch.int64)
        for part in self.slices(len(hidden), softmax.workspace_widths(hidden.dtype)):
            new_values, new_tokens = self.logits(hidden, part).topk(
                min(k, part.stop - part.start), sorted=False
            )
            values, places = torch.cat([values, new_values], dim=1).topk(min(k, part.stop), sorted=False)
            tokens = torch.cat([tokens, new_tokens + part.start], dim=1).gather(1, places)
        return tokens


def _cut(size: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, size)) for start in range(0, size, step))


def _backend(hidden: Tensor) -> Any:
    """The kernels on a GPU and in Triton's interpreter, and plain Torch elsewhere and for float64."""
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    if (hidden.is_cuda or interpreted) and hidden.dtype != torch.float64 and find_spec("triton"):
        from . import softmax_kernels  # Triton is optional, and slow to load.

        return softmax_kernels
    return softmax


class _Scores(torch.autograd.Function):
    """Saves three figures a distribution, and computes the logits again in the backward."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        head: Head,
        distributions: Distributions,
        pairs: Pairs,
        entropy: bool,
    ) -> tuple[Tensor, Tensor | None]:
        backend, wide = _backend(hidden), torch.promote_types(hidden.dtype, torch.float32)
        sources, inverses = distributions.sources, distributions.temperatures.reciprocal().to(wide)
        sums = hidden.new_zeros(3, len(sources), dtype=wide)
        largest, totals, moments = sums
        largest.fill_(torch.finfo(wide).min)
        picked = hidden.new_zeros(len(pairs.tokens), dtype=wide)
        for block in head.blocks(len(sources)):
            states, local = hidden[sources[block]], Pairs(pairs.rows - block.start, pairs.tokens)
            block_sums, block_inverses = Sums(*sums[:, block]), inverses[block]
            for part in head.slices(len(states), backend.workspace_widths(hidden.dtype)):
                logits = head.logits(states, part)
                backend.fold_(block_sums, logits, block_inverses, entropy)
                backend.pick_(picked, logits, part.start, local)
                del logits  # Or two slices would be alive while the next is computed.
        # The weight and bias are saved so that autograd notices if they change before the backward.
        ctx.save_for_backward(hidden, weight, bias, sources, inverses, sums, picked, *pairs)
        ctx.head = head
        rows, log_totals = pairs.rows, totals.log()
        logprobs = (picked - largest[rows]) * inverses[rows] - log_totals[rows]
        return torch.where(pairs.tokens >= 0, logprobs, 0), log_totals - moments / totals if entropy else None

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_logprobs: Tensor, d_entropies: Tensor | None) -> tuple[Tensor | None, ...]:  # pyright: ignore[reportIncompatibleMethodOverride]
        hidden, weight, bias, sources, inverses, sums, picked, rows, tokens = ctx.saved_tensors
        head: Head = ctx.head
        backend, entropy = _backend(hidden), d_entropies is not None
        own = torch.where(tokens >= 0, d_logprobs * inverses[rows] * head.scale, 0)
        slopes = _slopes(Sums(*sums), inverses, rows, own, d_entropies, head.scale)
        # A likely token's two terms nearly cancel, so they are added here, before they are rounded.
        own = _summed_over_equals(own, rows * len(weight) + tokens.clamp(min=0))
        d_picked = softmax.gradients(picked, Slopes(*slopes[:, rows]), head.softcap, entropy, own)

        d_hidden = torch.zeros_like(hidden)
        d_weight = torch.zeros_like(weight) if ctx.needs_input_grad[1] else None
        d_bias = torch.zeros_like(bias) if ctx.needs_input_grad[2] else None
        for block in head.blocks(len(sources)):
            states, local = hidden[sources[block]], Pairs(rows - block.start, tokens)
            d_states, block_slopes = torch.zeros_like(states, dtype=sums.dtype), Slopes(*slopes[:, block])
            for part in head.slices(len(states), backend.workspace_widths(hidden.dtype)):
                d_logits = head.logits(states, part)
                backend.differentiate_(d_logits, block_slopes, head.softcap, entropy)
                backend.place_(d_picked, d_logits, part.start, local)
                add_product_(d_states, d_logits, weight[part].to(hidden.dtype))
                if d_weight is not None:
                    add_product_(d_weight[part], d_logits.T, states)
                if d_bias is not None:
                    d_bias[part] += d_logits.sum(dim=0)
                del d_logits
            d_hidden.index_add_(0, sources[block], d_states.to(hidden.dtype))
        return d_hidden, d_weight, d_bias, None, None, None, None


def _slopes(
    sums: Sums, inverses: Tensor, rows: Tensor, own: Tensor, d_entropies: Tensor | None, scale: float
) -> Tensor:
    """[4, distributions], in the order of `Slopes`.

    With p = exp(z) / total, a log-probability falls by p for each unit of another token's z, and the entropy
    by p * (z - the mean of z).
    """
    linear = torch.zeros_like(inverses) if d_entropies is None else -d_entropies * inverses * scale
    constant = (-linear * sums.moments / sums.totals).index_add_(0, rows, -own)
    return torch.stack([sums.largest, inverses, constant / sums.totals, linear / sums.totals])


def _summed_over_equals(values: Tensor, keys: Tensor) -> Tensor:
    """For each value, the sum of all with its key. Unlike `unique`, this does not wait for the device."""
    firsts = torch.searchsorted(keys.sort().values, keys)
    return torch.zeros_like(values).index_add_(0, firsts, values)[firsts]


def add_product_(total: Tensor, left: Tensor, right: Tensor) -> None:
    """total += left @ right, where `total` may be wider."""
    if total.dtype == left.dtype:
        total.addmm_(left, right)
    elif total.is_cuda and total.dtype == torch.float32:
        torch.addmm(total, left, right, out_dtype=total.dtype, out=total)
    else:
        total += left @ right
