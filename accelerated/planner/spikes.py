"""Finds measurements that like work never repeated: a first call's compilation, or an optimizer's state.

Such a cost can keep waves too narrow for the larger measurement that would expose it, so repeats at the
same size must be able to. Only counts are used, never the order of the measurements.
"""

from collections.abc import Sequence

import numpy as np

from .samples import ENOUGH_REPEATS, Point, Sample

# Like work is within this factor in every size.
_LIKE_SIZES = 2
# No less than the spread of costs within a cell, whose count would otherwise hide a spike.
_SPIKE_HEIGHT = 1.25


def find_spikes(samples: Sequence[Sample]) -> list[Sample]:
    """The samples that were measured once, and stand well above all of several measurements of like work.

    It takes three of those, because a forward's peak may be given apart from its backward's, and before it.
    """
    if not samples:
        return []
    sizes = np.array([sample.point for sample in samples], float).clip(min=0.25)  # so that 0 is like 0 alone
    costs = np.array([float(sample.cost_bytes) for sample in samples])
    repeats = np.array([sample.repeats for sample in samples])
    growth = np.ones((len(samples), len(samples)))  # [a, b]: the most that a size of a exceeds that of b
    for size in sizes.T:
        np.maximum(growth, size[:, None] / size, out=growth)
    like = (growth <= _LIKE_SIZES) & (growth.T <= _LIKE_SIZES)
    np.fill_diagonal(like, False)
    explained = (like * growth * costs).max(axis=1)
    spikes = (repeats == 1) & (like @ repeats >= ENOUGH_REPEATS) & (costs > _SPIKE_HEIGHT * explained)
    return [samples[index] for index in np.flatnonzero(spikes).tolist()]


def spike_bytes(spike: Sample, point: Point) -> float:
    """What a spike says of other work: smaller work pays in proportion, and larger work no more than it.

    The spike may be the first sign of a loss that has grown, so work just below it must not look cheap.
    """
    shares = [size / own for size, own in zip(point, spike.corner, strict=True) if own]
    return spike.cost_bytes * min(1, *shares)
