"""The output layer for one row of hidden states: the whole softmax at once, and its textbook derivatives."""

import math
from collections.abc import Sequence
from typing import NamedTuple

Vector = Sequence[float]


class OutputLayer(NamedTuple):
    """logit = softcap * tanh(scale * (hidden . weight + bias) / softcap), or without the cap."""

    weight: Sequence[Vector]
    bias: Vector
    scale: float = 1.0
    softcap: float | None = None


class Distribution:
    """softmax(logits / temperature). A token whose bias is -inf is banned, unless there is a cap."""

    def __init__(self, layer: OutputLayer, hidden: Vector, temperature: float) -> None:
        sums = [_dot(hidden, row) + bias for row, bias in zip(layer.weight, layer.bias, strict=True)]
        logits = [layer.scale * value for value in sums]
        self._slopes = [layer.scale / temperature] * len(logits)
        if (cap := layer.softcap) is not None:
            self._slopes = [layer.scale / temperature / math.cosh(logit / cap) ** 2 for logit in logits]
            logits = [cap * math.tanh(logit / cap) for logit in logits]
        largest = max(logits)
        exponents = [(logit - largest) / temperature for logit in logits]
        log_total = math.log(math.fsum(map(math.exp, exponents)))
        self._logprobs = [exponent - log_total for exponent in exponents]
        self.entropy = -math.fsum(math.exp(each) * each for each in self._logprobs if each > -math.inf)

    def logprob(self, token: int) -> float:
        """A negative token is an ignored label."""
        return self._logprobs[token] if token >= 0 else 0.0

    def bias_gradient(self, labels: Sequence[tuple[int, float]], entropy_factor: float) -> list[float]:
        """Of the sum of factor * logprob(token) over `labels`, plus entropy_factor * entropy.

        The weight's gradient is its outer product with the hidden states, and theirs is it times the weight.
        """
        scored = [(token, factor) for token, factor in labels if token >= 0]
        all_factors = sum(factor for _, factor in scored)
        gradient = [
            -math.exp(each) * (all_factors + entropy_factor * (each + self.entropy))
            if each > -math.inf
            else 0.0
            for each in self._logprobs
        ]
        for token, factor in scored:
            gradient[token] += factor
        return [value * slope for value, slope in zip(gradient, self._slopes, strict=True)]


def _dot(left: Vector, right: Vector) -> float:
    return math.fsum(one * other for one, other in zip(left, right, strict=True))
