"""An upper bound on the bytes that one grad mode takes, fitted to measurements.

The bound is built from maxima and sums of terms with non-negative slopes, so it cannot fall as a share
grows, whatever was measured. Rounding keeps that: IEEE sums and products are monotone too.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .accounting import Share
from .planes import Plane, covering_planes, unrefuted_planes

TRUST_GROWTH = 4

# Flat costs vary by whole temporaries of the embedding's size, with the kinds of output asked for.
_FLAT_MARGIN = 1.2


class Prior(NamedTuple):
    """What is assumed where nothing was measured."""

    token_bytes: int
    output_factor: int
    one_time_bytes: int  # the most that a small measurement is suspected of paying only once
    plausible_token_bytes: int  # a higher rate is believed only if work of two sizes shows it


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


def _believed(tokens: np.ndarray, costs: np.ndarray, plausible_token_bytes: float) -> np.ndarray:
    """Which samples show a rate: the plausible ones, or all if two of the others rise as steeply."""
    plausible = costs <= plausible_token_bytes * tokens
    tokens, costs = tokens[~plausible], costs[~plausible]
    doubled = tokens[:, None] >= 2 * tokens
    steep = costs[:, None] - costs > plausible_token_bytes * (tokens[:, None] - tokens)
    return plausible | (doubled & steep).any()


class Envelope:
    def __init__(self, samples: Sequence[tuple[Share, float]], prior: Prior) -> None:
        self.seen = widest([share for share, _ in samples])
        self._planes = [Plane(0, 0, 0)]
        self._flat_bytes = 0.0
        self._tokens = Slopes(0, 0, prior.token_bytes)
        self._outputs = Slopes(0, 0, prior.output_factor)
        self._heads = Slopes(0, 0, 0)
        self._seen_heads_bytes = 0.0
        if samples:
            self._fit(samples, prior)

    def __call__(self, share: Share) -> float:
        if share.live_tokens == 0:
            return 0.0
        tokens, outputs, heads = map(min, share, self.seen)
        measured = max(plane.at(tokens, outputs, heads) for plane in self._planes)
        beyond = self._tokens.beyond(share.live_tokens) + self._outputs.beyond(share.output_bytes)
        grown = min(measured + beyond, self._in_proportion(share))
        bound = max(_FLAT_MARGIN * self._flat_bytes + share.output_bytes, grown)
        if share.head_tokens <= heads:
            return bound
        # Larger work that skipped the output layer does not vouch for work that passes through it.
        return max(bound, self._seen_heads_bytes + self._heads.beyond(share.head_tokens))

    def trusts(self, share: Share) -> bool:
        return within(share, self.seen, TRUST_GROWTH)

    def _in_proportion(self, share: Share) -> float:
        """The cost if every byte grew with the work, which is the most that linear memory can do.

        The steepest slopes for tokens and for outputs may be two readings of the same bytes. Where both
        sizes grow, their sum counts those bytes twice, and this does not.
        """
        if self.seen.live_tokens == 0:
            return math.inf
        tokens, outputs, heads = share
        growth = max(1, tokens / self.seen.live_tokens, outputs / self.seen.output_bytes)
        heads = min(heads, self.seen.head_tokens)
        return max(
            plane.at(tokens, outputs, heads) + (growth - 1) * plane.fixed_bytes for plane in self._planes
        )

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
        covering = covering_planes(tokens, outputs, costs, max(allowance_bytes, float(costs.min())))
        bounds = np.max([plane.at(*sizes.T) for plane in covering], axis=0).clip(min=self._flat_bytes)
        intercepts = {0.0, covering[0].fixed_bytes, self._flat_bytes}
        self._planes = covering + [
            plane for fixed_bytes in intercepts for plane in unrefuted_planes(sizes, bounds, fixed_bytes)
        ]
        least = max(1, covering[0].output_factor)
        most = max(plane.output_factor for plane in self._planes)
        self._outputs = Slopes(self.seen.output_bytes, most, max(least, min(most, prior.output_factor)))
        recurring_bytes = costs - least * outputs - prior.one_time_bytes
        rates, large = recurring_bytes / tokens, 2 * tokens >= self.seen.live_tokens
        believed = _believed(tokens, recurring_bytes, prior.plausible_token_bytes)
        self._extend(float(rates[large].max()), float(rates[large & believed].max(initial=0)), prior)

    def _extend(self, recurring_token_bytes: float, believed_token_bytes: float, prior: Prior) -> None:
        """Past the largest sample its fixed part may really be slope, so trusted growth is proportional.

        Further out, and without a ceiling, that guess would refuse work on the strength of one tiny call.
        """
        tokens, _, heads = self.seen
        proportional = max(plane.at(tokens, 0, 0) for plane in self._planes) / tokens
        assumed = min(proportional, prior.token_bytes)
        ceiling = max(assumed, recurring_token_bytes) + TRUST_GROWTH * prior.token_bytes
        self._tokens = Slopes(tokens, min(proportional, ceiling), max(assumed, believed_token_bytes))
        if heads:
            self._seen_heads_bytes = max(plane.at(heads, 0, heads) for plane in self._planes)
            self._heads = Slopes(heads, min(self._seen_heads_bytes / heads, ceiling), 0)
