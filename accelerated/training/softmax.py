"""The softmax's work on one slice of logits, in plain Torch. `softmax_kernels` does the same in Triton.

With z = (logit - the row's largest) / temperature, three figures describe a row: its largest logit, the sum
of exp(z), and the sum of z * exp(z). Taking the largest off before dividing keeps any temperature finite.
"""

from typing import NamedTuple

import torch
from torch import Tensor

# exp gives 0 here even in float64. Without a floor, a logit of -inf would add 0 * -inf to the entropy.
LEAST_EXPONENT = -1000.0


class Sums(NamedTuple):
    """[rows] each, over the slices so far. `moments` is kept up only if entropy is wanted."""

    largest: Tensor
    totals: Tensor
    moments: Tensor


class Slopes(NamedTuple):
    """[rows] each. A logit's gradient is exp(z) * (constant + linear * z), unless a pair names it."""

    largest: Tensor
    inverse_temperatures: Tensor
    constant: Tensor
    linear: Tensor


class Pairs(NamedTuple):
    """[pairs] each, int64. A pair whose row or token is not in the slice at hand is left alone."""

    rows: Tensor
    tokens: Tensor


def workspace_widths(dtype: torch.dtype) -> int:
    """Logits held at once for each packed token, in hidden sizes. At 3 the head needs less than a layer."""
    return 3


def fold_(sums: Sums, logits: Tensor, inverse_temperatures: Tensor, entropy: bool) -> None:
    """Take [rows, width] logits into the sums."""
    largest = torch.maximum(sums.largest, logits.amax(dim=1))
    shift = _exponents(sums.largest, largest, inverse_temperatures)
    exponents = _exponents(logits, largest[:, None], inverse_temperatures[:, None])
    powers = exponents.exp() if entropy else exponents.exp_()
    if entropy:
        sums.moments.addcmul_(shift, sums.totals).mul_(shift.exp()).add_(exponents.mul_(powers).sum(dim=1))
    sums.totals.mul_(shift.exp()).add_(powers.sum(dim=1))
    sums.largest.copy_(largest)


def differentiate_(logits: Tensor, slopes: Slopes, softcap: float | None, entropy: bool) -> None:
    """Replace [rows, width] logits by their gradients, from before the cap."""
    logits.copy_(gradients(logits, Slopes(*(each[:, None] for each in slopes)), softcap, entropy))


def gradients(
    logits: Tensor, slopes: Slopes, softcap: float | None, entropy: bool, own: Tensor | None = None
) -> Tensor:
    """In the slopes' dtype. `own` is what reaches a logit directly, and not through its row's sums."""
    exponents = _exponents(logits, slopes.largest, slopes.inverse_temperatures)
    factors = torch.addcmul(slopes.constant, slopes.linear, exponents) if entropy else slopes.constant
    result = exponents.exp_().mul_(factors)
    if own is not None:
        result += own
    return result if softcap is None else result.mul_(1 - (logits.to(result.dtype) / softcap).square_())


def pick_(values: Tensor, logits: Tensor, start: int, pairs: Pairs) -> None:
    """Copy each pair's logit to `values`. The slice begins at token `start`."""
    places, inside = _locate(logits, start, pairs)
    values[inside] = logits.view(-1)[places].to(values.dtype)


def place_(values: Tensor, logits: Tensor, start: int, pairs: Pairs) -> None:
    """The other way round. Equal pairs must have equal values."""
    places, inside = _locate(logits, start, pairs)
    logits.view(-1)[places] = values[inside].to(logits.dtype)


def _exponents(logits: Tensor, largest: Tensor, inverse_temperatures: Tensor) -> Tensor:
    return (logits - largest).mul_(inverse_temperatures).clamp_(min=LEAST_EXPONENT)


def _locate(logits: Tensor, start: int, pairs: Pairs) -> tuple[Tensor, Tensor]:
    """The places in the flattened slice of the pairs that lie in it, and which pairs those are."""
    rows, columns = pairs.rows, pairs.tokens - start
    inside = (rows >= 0) & (rows < logits.shape[0]) & (columns >= 0) & (columns < logits.shape[1])
    return (rows * logits.shape[1] + columns)[inside], inside
