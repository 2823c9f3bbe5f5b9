"""An upper bound on the bytes that one grad mode takes, fitted to measurements.

The bound is built from maxima and sums of terms with non-negative slopes, so it cannot fall as a share
grows, whatever was measured. Rounding keeps that: IEEE sums and products are monotone too.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .accounting import Share

TRUST_GROWTH = 4

# Bytes of memory for each byte of output: the output, its gradient and the loss's temporaries.
_OUTPUT_FACTORS = np.array([1, 1.125, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 10, 12])
_SLOPE_STEPS = np.linspace(1, 0, 33)
# Fits that waste at most this much more than the best are not told apart by the data.
_TIE = 1.01
# Flat costs vary by whole temporaries of the embedding's size, with the kinds of output asked for.
_FLAT_MARGIN = 1.2


class Prior(NamedTuple):
    """What is assumed where nothing was measured."""

    token_bytes: int
    output_factor: int
    one_time_bytes: int  # the most that a small measurement is suspected of paying only once


class Plane(NamedTuple):
    fixed_bytes: float
    token_bytes: float
    output_factor: float
    head_token_bytes: float = 0

    def at(self, tokens: Any, output_bytes: Any, head_tokens: Any) -> Any:
        """For numbers, or for arrays of them."""
        return (
            self.fixed_bytes
            + self.token_bytes * tokens
            + self.output_factor * output_bytes
            + self.head_token_bytes * head_tokens
        )


class Slopes(NamedTuple):
    """The cost of going past the largest measured value: `near` as far as trust reaches, then `far`."""

    seen: int
    near: float
    far: float

    def beyond(self, value: int) -> float:
        extra = max(0, value - self.seen)
        return max(self.near * min(extra, (TRUST_GROWTH - 1) * self.seen), self.far * extra)


def widest(shares: Sequence[Share]) -> Share:
    return Share(*map(max, zip(Share(0, 0, 0), *shares, strict=True)))


def within(share: Share, limit: Share, factor: int = 1) -> bool:
    return (
        share.live_tokens <= factor * limit.live_tokens
        and share.output_bytes <= factor * limit.output_bytes
        and share.head_tokens <= factor * limit.head_tokens
    )


class Envelope:
    def __init__(self, samples: Sequence[tuple[Share, float]], prior: Prior) -> None:
        self.seen = widest([share for share, _ in samples])
        self._planes = [Plane(0, 0, 0)]
        self._flat_bytes = 0.0
        self._tokens = Slopes(0, 0, prior.token_bytes)
        self._outputs = Slopes(0, 0, prior.output_factor)
        if samples:
            self._fit(samples, prior)

    def __call__(self, share: Share) -> float:
        if share.live_tokens == 0:
            return 0.0
        tokens, outputs, heads = map(min, share, self.seen)
        measured = max(plane.at(tokens, outputs, heads) for plane in self._planes)
        beyond = self._tokens.beyond(share.live_tokens) + self._outputs.beyond(share.output_bytes)
        return max(_FLAT_MARGIN * self._flat_bytes + share.output_bytes, measured + beyond)

    def trusts(self, share: Share) -> bool:
        return within(share, self.seen, TRUST_GROWTH)

    def _fit(self, samples: Sequence[tuple[Share, float]], prior: Prior) -> None:
        sizes = np.array([share for share, _ in samples], float)
        tokens, outputs, _ = sizes.T
        costs = np.maximum([float(cost) for _, cost in samples], outputs)
        # If twice the work was done in no more memory, the sample shows a flat cost and no slope.
        flat = (
            (tokens >= 2 * tokens[:, None]) & (outputs >= outputs[:, None]) & (costs <= costs[:, None])
        ).any(axis=1)
        # A cost charged to every wave, however small, must stay well under the budget that waves fill.
        allowance_bytes = min(prior.one_time_bytes, float(costs.max()) / 4)
        self._flat_bytes = min(allowance_bytes, float((costs - outputs)[flat].max(initial=0)))
        tokens, outputs, costs = tokens[~flat], outputs[~flat], costs[~flat]
        covering = _covering_planes(tokens, outputs, costs, max(allowance_bytes, float(costs.min())))
        bounds = np.max([plane.at(*sizes.T) for plane in covering], axis=0).clip(min=self._flat_bytes)
        intercepts = {0.0, covering[0].fixed_bytes, self._flat_bytes}
        self._planes = covering + [
            plane for fixed_bytes in intercepts for plane in _unrefuted_planes(sizes, bounds, fixed_bytes)
        ]

        # Past the largest sample its fixed part may really be slope, so trusted growth is proportional,
        # within reason. Further out, that guess would refuse work on the strength of one tiny call.
        seen, least = self.seen.live_tokens, covering[0].output_factor
        proportional = max(plane.at(seen, 0, 0) for plane in self._planes) / seen
        recurring = (costs - least * outputs - prior.one_time_bytes) / tokens
        far = max(min(proportional, prior.token_bytes), float(recurring[2 * tokens >= seen].max()))
        self._tokens = Slopes(seen, min(proportional, far + TRUST_GROWTH * prior.token_bytes), far)
        most = max(plane.output_factor for plane in self._planes)
        self._outputs = Slopes(self.seen.output_bytes, most, max(least, min(most, prior.output_factor)))


def _covering_planes(
    tokens: np.ndarray, outputs: np.ndarray, costs: np.ndarray, max_fixed_bytes: float
) -> list[Plane]:
    """The tightest planes that lie above every sample, with the lowest and the highest output factor.

    When outputs grew in step with tokens, the samples cannot say which of the two took the memory. Keeping
    both answers prices either kind of later work safely. A grid, unlike a solver, needs no tolerances and
    gives the same bits on every machine.
    """
    rest = np.maximum(costs - _OUTPUT_FACTORS[:, None] * outputs, 0)  # [factor, sample]
    large = 2 * tokens >= tokens.max()
    gentlest = (np.maximum(rest - max_fixed_bytes, 0) / tokens).max(axis=1, keepdims=True)
    steepest = np.maximum(gentlest, (rest[:, large] / tokens[large]).max(axis=1, keepdims=True))
    slopes = gentlest + (steepest - gentlest) * _SLOPE_STEPS  # [factor, slope]
    fixed = np.maximum((rest[:, None, :] - slopes[:, :, None] * tokens).max(axis=2), 0)
    # Between absolute waste, which ignores small waves, and relative waste, which they would rule.
    weights = 1 / np.sqrt(costs)
    one, mean_tokens, mean_outputs = np.cumsum([weights, weights * tokens, weights * outputs], axis=1)[:, -1]
    # The surcharge settles ties in favour of slope, the safe side for the larger waves to come.
    total = _TIE * fixed * one + slopes * mean_tokens + _OUTPUT_FACTORS[:, None] * mean_outputs
    steps = total.argmin(axis=1)
    best = total.min(axis=1)
    tied = np.flatnonzero(best <= _TIE * best.min())
    return [
        Plane(float(fixed[row, steps[row]]), float(slopes[row, steps[row]]), float(_OUTPUT_FACTORS[row]))
        for row in sorted({tied[0], tied[-1]})
    ]


def _unrefuted_planes(sizes: np.ndarray, bounds: np.ndarray, fixed_bytes: float) -> list[Plane]:
    """The steepest planes, in each direction, that stay under the bound at every sample.

    A peak is the highest of several phases, and a phase that was never the highest leaves no trace: large
    logits hide what the layers need. These planes are the most that such a phase can take. They change
    nothing where there are samples, and rule where there are none.
    """
    tokens, outputs, heads = sizes.T
    room = np.maximum(bounds - fixed_bytes, 0)
    most = min(float((room / outputs).min()), float(_OUTPUT_FACTORS[-1]))
    planes = []
    for factor in (0, most / 2, most):
        left = np.maximum(room - factor * outputs, 0)
        planes.append(Plane(fixed_bytes, float((left / tokens).min()), factor))
    if heads.any():
        planes.append(Plane(fixed_bytes, 0, 0, float((room[heads > 0] / heads[heads > 0]).min())))
    return planes
