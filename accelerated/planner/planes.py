"""Planes over packed tokens, output bytes and output-layer tokens, fitted to lie above measurements.

The search is over a grid: unlike a solver it needs no tolerances, and gives the same bits on every machine.
"""

from typing import Any, NamedTuple

import numpy as np

# Bytes of memory for each byte of output: the output, its gradient and the loss's temporaries.
_OUTPUT_FACTORS = np.array([0, 0.5, 1, 1.25, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 8, 10, 12])
# The same, for a peak that comes after the layers are done and is little but the outputs.
_OUTPUT_PHASE_FACTORS = (1.02, 1.04, 1.08, 1.16)
_SLOPE_STEPS = np.linspace(1, 0, 33)
# Fits that waste at most this much more than the best are not told apart by the data.
_TIE = 1.01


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


def covering_planes(
    tokens: np.ndarray, outputs: np.ndarray, costs: np.ndarray, max_fixed_bytes: float
) -> list[Plane]:
    """The tightest planes whose maximum lies above every sample."""
    # Each factor is worth a try only if it accounts for samples that the smaller ones do not.
    factors = {int((costs <= factor * outputs).sum()): factor for factor in reversed(_OUTPUT_PHASE_FACTORS)}
    fits = [_fit(tokens, outputs, costs, max_fixed_bytes, factor) for factor in factors.values()]
    return min(fits)[1]


def _fit(
    tokens: np.ndarray, outputs: np.ndarray, costs: np.ndarray, max_fixed_bytes: float, phase_factor: float
) -> tuple[float, list[Plane]]:
    """The weighted bytes of the best fit, and its planes: of the lowest and the highest tied output factor.

    When outputs grew in step with tokens, the samples cannot say which of the two took the memory. Keeping
    both answers prices either kind of later work safely.
    """
    phase = phase_factor * outputs
    by_outputs = _OUTPUT_FACTORS[:, None] * outputs  # [factor, sample]
    rest = np.where(costs > phase, np.maximum(costs - by_outputs, 0), 0)
    large = 2 * tokens >= tokens.max()
    gentlest = (np.maximum(rest - max_fixed_bytes, 0) / tokens).max(axis=1, keepdims=True)
    steepest = np.maximum(gentlest, (rest[:, large] / tokens[large]).max(axis=1, keepdims=True))
    slopes = gentlest + (steepest - gentlest) * _SLOPE_STEPS  # [factor, slope]
    by_tokens = slopes[:, :, None] * tokens  # [factor, slope, sample]
    fixed = np.maximum((rest[:, None, :] - by_tokens).max(axis=2), 0)
    # The surcharge settles ties in favour of slope, the safe side for the larger waves to come.
    fitted = np.maximum(_TIE * fixed[:, :, None] + by_tokens + by_outputs[:, None, :], phase)
    # The weights lie between absolute waste, which ignores small waves, and relative waste, which they rule.
    totals = (fitted / np.sqrt(costs)).sum(axis=2)
    steps, best = totals.argmin(axis=1), totals.min(axis=1)
    tied = np.flatnonzero(best <= _TIE * best.min())
    planes = [
        Plane(float(fixed[row, steps[row]]), float(slopes[row, steps[row]]), float(_OUTPUT_FACTORS[row]))
        for row in sorted({tied[0], tied[-1]})
    ]
    return float(best.min()), [*planes, Plane(0, 0, phase_factor)]


def unrefuted_planes(sizes: np.ndarray, bounds: np.ndarray, fixed_bytes: float) -> list[Plane]:
    """The steepest planes, in each direction, that stay under the bound at every sample. sizes: [sample, 3].

    A peak is the highest of several phases, and a phase that was never the highest leaves no trace: large
    logits hide what the layers need. These planes are the most that such a phase can take. They change
    nothing where there are samples, and rule where there are none.
    """
    tokens, outputs, heads = sizes.T
    room = np.maximum(bounds - fixed_bytes, 0)
    most = min(float((room / outputs).min()), float(_OUTPUT_FACTORS[-1]))
    planes = []
    for factor in (0, 0.5 * most, 0.9 * most, most):
        left = np.maximum(room - factor * outputs, 0)
        planes.append(Plane(fixed_bytes, float((left / tokens).min()), factor))
    if heads.any():
        planes.append(Plane(fixed_bytes, 0, 0, float((room[heads > 0] / heads[heads > 0]).min())))
    return planes
