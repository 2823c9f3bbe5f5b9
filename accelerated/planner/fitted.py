"""The `fitted` pricing: an envelope for each grad mode, over a floor of everything ever observed.

Monotone, because it is a maximum of terms that are. Covering, because of the floor. The fit only decides
how tight it is, so no measurement, however wrong, can break either law.
"""

import math
from functools import lru_cache
from operator import ge
from typing import Any

from .accounting import Load, ModelShape, Share
from .checks import fields
from .envelope import TRUST_GROWTH, Envelope, Prior, widest, within
from .pricing import FREE, Cost
from .samples import Point, Sample, Samples
from .spikes import find_spikes, spike_bytes

MARGIN = 1.06

# Activations in units of one hidden vector a token. A gated-MLP decoder with a 5.4x MLP was measured at
# 20.4 without gradients, and at 32.4 a layer with them.
_FORWARD_WIDTHS = 24
_LAYER_WIDTHS = 36
_LIBRARY_WORKSPACE_BYTES = 64 * 2**20
# A token can plausibly take this many times its prior, and float32 logits, their softmax and a gradient.
_PLAUSIBLE_PRIORS = 4
_PLAUSIBLE_LOGIT_BYTES = 12


def _priors(shape: ModelShape) -> tuple[Prior, Prior]:
    """Without gradients, and with them."""
    width_bytes = shape.hidden_size * shape.dtype_bytes
    weight_bytes = (12 * shape.num_layers * shape.hidden_size + 2 * shape.vocab_size) * width_bytes
    weight_bytes += 3 * shape.num_layers * shape.num_experts * shape.expert_size * width_bytes
    # Each expert of a token holds its own input and output, and the four inner vectors of a gated MLP.
    # While they are computed, gpt-oss has two more.
    inner_bytes = shape.expert_size * shape.dtype_bytes
    expert_bytes = 2 * width_bytes + 4 * inner_bytes
    layer_bytes = _LAYER_WIDTHS * width_bytes + shape.experts_per_token * expert_bytes
    forward_bytes = _FORWARD_WIDTHS * width_bytes + shape.experts_per_token * (expert_bytes + 2 * inner_bytes)
    if shape.recompute:
        graph_bytes = shape.num_layers * width_bytes + 2 * layer_bytes
    else:
        graph_bytes = shape.num_layers * layer_bytes

    def prior(token_bytes: int, output_factor: int, one_time_bytes: int) -> Prior:
        plausible_bytes = _PLAUSIBLE_PRIORS * token_bytes + _PLAUSIBLE_LOGIT_BYTES * shape.vocab_size
        return Prior(token_bytes, output_factor, one_time_bytes, plausible_bytes)

    return (
        prior(forward_bytes, 1, min(_LIBRARY_WORKSPACE_BYTES, weight_bytes // 8)),
        # The first backward after gradients were dropped allocates them again, beside their temporaries.
        prior(graph_bytes, 3, 2 * weight_bytes),
    )


def _outgrew(larger: Sample, sample: Sample) -> bool:
    doubled = all(size >= 2 * own for size, own in zip(larger.point, sample.point, strict=True))
    return doubled and larger.cost_bytes <= sample.cost_bytes


@lru_cache(maxsize=16)
def _fitted_envelope(samples: tuple[tuple[Share, float], ...], prior: Prior) -> Envelope:
    return Envelope(samples, prior)


def _envelope(samples: list[tuple[Share, float]], prior: Prior) -> Envelope:
    """An observation leaves the other grad mode's samples as they were, so their fit is kept."""
    return _fitted_envelope(tuple(samples), prior)


class Fit:
    """One quantity, peak or retained bytes, as a function of the two shares."""

    def __init__(self, samples: Samples, no_grad_prior: Prior, grad_prior: Prior) -> None:
        spikes = find_spikes(list(samples))
        # Once twice the work has run in no more memory, a spike is no more than a floor.
        self._spikes = [spike for spike in spikes if not any(_outgrew(other, spike) for other in samples)]
        # Samples come cheapest first, so of one plan's forward and backward peaks the higher is kept.
        every = list({sample.point: sample for sample in samples if sample not in self._spikes}.values())
        mixed = [sample for sample in every if sample.no_grad.live_tokens and sample.grad.live_tokens]
        self._no_grad = _envelope(
            [(sample.no_grad, sample.cost_bytes) for sample in every if not sample.grad.live_tokens],
            no_grad_prior,
        )
        grad_samples: list[tuple[Share, float]] = [
            (sample.grad, sample.cost_bytes) for sample in every if not sample.no_grad.live_tokens
        ]
        self._grad = _envelope(grad_samples, grad_prior)
        self._overlap = max(map(self._overlap_shown, mixed), default=1.0)
        # What the modes' own samples do not explain in a mixed one is put down to gradients.
        unexplained = [
            (sample.grad, sample.cost_bytes - self._beside_grad(sample.no_grad))
            for sample in mixed
            if not within(sample.grad, self._grad.seen)
            or sample.cost_bytes > self._bound(sample.no_grad, sample.grad)
        ]
        if unexplained:
            self._grad = _envelope(grad_samples + unexplained, grad_prior)
        self._mixed_no_grad = widest([sample.no_grad for sample in mixed])
        self._mixed_ratio = max((s.no_grad.live_tokens / s.grad.live_tokens for s in mixed), default=0.0)
        # The bound is monotone, so a sample that it covers at its corner can never raise an estimate.
        self._floors = [sample for sample in samples if sample.cost_bytes > self._with_margin(sample.corner)]

    def estimate(self, load: Load) -> int:
        point = load.no_grad + load.grad
        floor = max((s.cost_bytes for s in self._floors if all(map(ge, point, s.corner))), default=0)
        spiked = max((spike_bytes(spike, point) for spike in self._spikes), default=0)
        return max(floor, math.floor(spiked), self._with_margin(point))

    def trusts(self, load: Load) -> bool:
        # No-grad tokens that were only ever measured beside gradients are trusted in like company.
        return self._grad.trusts(load.grad) and (
            self._no_grad.trusts(load.no_grad)
            or (
                within(load.no_grad, self._mixed_no_grad, TRUST_GROWTH)
                and load.no_grad.live_tokens <= 2 * self._mixed_ratio * load.grad.live_tokens
            )
        )

    def out_of_reach(self, load: Load) -> bool:
        reach = widest([self._no_grad.seen, self._mixed_no_grad])
        return not (self._grad.trusts(load.grad) and within(load.no_grad, reach, TRUST_GROWTH))

    def _with_margin(self, point: Point) -> int:
        return math.ceil(MARGIN * self._bound(Share(*point[:3]), Share(*point[3:])))

    def _bound(self, no_grad: Share, grad: Share) -> float:
        if grad.live_tokens == 0:
            return self._no_grad(no_grad)
        return max(self._no_grad(no_grad), self._grad(grad) + self._beside_grad(no_grad))

    def _beside_grad(self, no_grad: Share) -> float:
        """What no-grad work adds to a gradient peak: from its outputs alone to all of its own peak."""
        return self._overlap * self._no_grad(no_grad) + (1 - self._overlap) * no_grad.output_bytes

    def _overlap_shown(self, sample: Sample) -> float:
        if not (within(sample.no_grad, self._no_grad.seen) and within(sample.grad, self._grad.seen)):
            return 0.0
        alone = self._no_grad(sample.no_grad)
        extra = sample.cost_bytes - self._grad(sample.grad) - sample.no_grad.output_bytes
        if extra <= 0 or sample.cost_bytes <= alone:
            return 0.0
        return extra / max(extra, alone - sample.no_grad.output_bytes)


class FittedPricing:
    def __init__(self, shape: ModelShape) -> None:
        self._no_grad_prior, self._grad_prior = _priors(shape)
        self._peaks = Samples()
        self._retained = Samples()
        self._fits: tuple[Fit, Fit] | None = None

    def _fitted(self) -> tuple[Fit, Fit]:
        if self._fits is None:
            self._fits = (
                Fit(self._peaks, self._no_grad_prior, self._grad_prior),
                # Without a graph, a forward leaves nothing behind but its outputs.
                Fit(self._retained, self._no_grad_prior._replace(token_bytes=0), self._grad_prior),
            )
        return self._fits

    def price(self, load: Load) -> Cost:
        if load.packed_tokens == 0:
            return FREE
        peaks, retained = self._fitted()
        required_bytes = peaks.estimate(load)
        known = load.grad.live_tokens == 0 or retained.trusts(load)
        retained_bytes = min(required_bytes, retained.estimate(load)) if known else required_bytes
        return Cost(required_bytes, retained_bytes, peaks.trusts(load))

    def observe(self, load: Load, peak_bytes: int, retained_bytes: int | None) -> None:
        point = load.no_grad + load.grad
        changed = self._peaks.add(Sample(peak_bytes, point, point))
        if retained_bytes is not None:
            changed |= self._retained.add(Sample(min(retained_bytes, peak_bytes), point, point))
        if changed:
            self._fits = None

    def rules_out(self, load: Load, available_bytes: float) -> bool:
        peaks, _ = self._fitted()
        return peaks.out_of_reach(load) or peaks.estimate(load) > available_bytes

    def dump(self) -> Any:
        return {"peaks": self._peaks.dump(), "retained": self._retained.dump()}

    def restore(self, learned: Any) -> None:
        peaks, retained = fields("learned", learned, ("peaks", "retained"))
        self._peaks, self._retained = Samples.read("peaks", peaks), Samples.read("retained", retained)
        self._fits = None
