"""The laws of the output layer. `code` is a copy of `accelerated`."""

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bystander.harness import Unsupported
from bystander.properties import Violation
from bystander.reference import Distribution, OutputLayer

from .head_cases import LARGEST_WEIGHT, Ask, Call, labels_of, layer_of

# Beside the sum over the vocabulary: the temperature's reciprocal and product, a GPU's approximate exp and
# log, and rescaling the sums when the largest logit rises. None costs more than a few float32 roundings.
_OTHER_ROUNDINGS = 32
# In the layer's own dtype: a logit's gradient (the interpreter cuts it, which counts twice), the cap's slope
# (four), its product, and the sums over two blocks and two distributions. A rounding is half of eps.
_GRADIENT_ROUNDINGS = 12


class _Scored(NamedTuple):
    logprobs: Tensor
    entropies: Any  # None unless the call asks for them.
    leaves: dict[str, Tensor]


def _score(code: Any, device: str, call: Call, layer: OutputLayer) -> _Scored:
    if find_spec(f"{code.__name__}.training.softmax") is None:
        raise Unsupported("its output layer takes no temperature")
    head = import_module(f"{code.__name__}.training.head")

    class NarrowHead(head.Head):
        """The real slices hold a million logits or more."""

        def slices(self, *_sizes: int) -> Iterator[slice]:
            size, width = call["vocab_size"], call["slice_width"]
            return (slice(start, min(start + width, size)) for start in range(0, size, width))

    def column(values: list[Any], dtype: torch.dtype) -> Tensor:
        return torch.tensor(values, dtype=dtype, device=device)

    given = {"hidden": call["hidden"], "weight": layer.weight, "bias": layer.bias}
    leaves = {
        name: column(each, getattr(torch, call["dtype"])).requires_grad_() for name, each in given.items()
    }
    asks = call["asks"]
    distributions = head.Distributions(
        column([ask["row"] for ask in asks], torch.int64),
        column([ask["temperature"] for ask in asks], torch.float64),
    )
    pairs = head.Pairs(
        column([number for number, ask in enumerate(asks) for _ in labels_of(ask)], torch.int64),
        column([token for ask in asks for token, _ in labels_of(ask)], torch.int64),
    )
    subject = NarrowHead(leaves["weight"], leaves["bias"], layer.scale, layer.softcap, call["block_rows"])
    logprobs, entropies = subject.score(leaves["hidden"], distributions, pairs, call["entropy"])
    return _Scored(logprobs, entropies, leaves)


def _expect_near(what: str, *, expected: Any, actual: Tensor, tolerance: Any) -> None:
    """Infinities must be equal, and NaN is near nothing."""
    want, got = torch.as_tensor(expected, dtype=torch.float64), actual.detach().cpu().double()
    if want.shape != got.shape:
        raise Violation(f"shape of {what}", expected=str(list(want.shape)), actual=str(list(got.shape)))
    allowed = torch.where(want.isfinite(), torch.as_tensor(tolerance, dtype=torch.float64), 0)
    for place in (~((got == want) | ((got - want).abs() <= allowed))).nonzero()[:1].tolist():
        at = tuple(place)
        within = f"{want[at].item()!r} to within {allowed[at].item():.2g}"
        raise Violation(f"{what} at {place}", expected=within, actual=repr(got[at].item()))


def _drift(call: Call) -> float:
    """The most by which rounding moves a probability, relatively. A cap rounds each logit by its eps."""
    terms = call["vocab_size"] + sum(len(labels_of(ask)) for ask in call["asks"]) + _OTHER_ROUNDINGS
    logit_error = (call["softcap"] or 0) * torch.finfo(getattr(torch, call["dtype"])).eps
    coldest = min(ask["temperature"] for ask in call["asks"])
    return terms * torch.finfo(torch.float32).eps + 2 * logit_error / coldest


def matches_oracle(code: Any, device: str, call: Call) -> None:
    layer, asks = layer_of(call), call["asks"]
    oracles = [Distribution(layer, call["hidden"][ask["row"]], ask["temperature"]) for ask in asks]
    scored = _score(code, device, call, layer)
    labelled = [
        (oracle, *label) for oracle, ask in zip(oracles, asks, strict=True) for label in labels_of(ask)
    ]
    outputs = {"log-probabilities": (scored.logprobs, [each.logprob(token) for each, token, _ in labelled])}
    factors = [[factor for _, _, factor in labelled]]
    if call["entropy"]:
        outputs["entropies"] = (scored.entropies, [oracle.entropy for oracle in oracles])
        factors.append([ask["entropy_factor"] for ask in asks])
    for what, (actual, expected) in outputs.items():
        # A drift of d in every probability moves an entropy H by at most 2 H d.
        tolerance = [_drift(call) * (1 + 2 * abs(value)) for value in expected]
        _expect_near(what, expected=expected, actual=actual, tolerance=tolerance)

    size = _size_of_gradients(call, layer, oracles)
    loss_scale = _loss_scale(call, size)
    upstream = [loss_scale * torch.tensor(each, device=device) for each in factors]
    torch.autograd.backward([actual for actual, _ in outputs.values()], upstream)
    rounding = _GRADIENT_ROUNDINGS * torch.finfo(getattr(torch, call["dtype"])).eps / 2
    gradients, tolerance = _expected_gradients(call, layer, oracles), (2 * _drift(call) + rounding) * size
    for name, leaf in scored.leaves.items():
        actual = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad.double() / loss_scale
        _expect_near(f"the gradient of {name}", expected=gradients[name], actual=actual, tolerance=tolerance)


def _entropy_factor(call: Call, ask: Ask) -> float:
    return ask["entropy_factor"] if call["entropy"] else 0


def _size_of_gradients(call: Call, layer: OutputLayer, oracles: list[Distribution]) -> float:
    """A bound on the summed sizes of the terms in any one gradient."""
    size = 0.0
    for ask, oracle in zip(call["asks"], oracles, strict=True):
        factors = sum(abs(factor) for token, factor in labels_of(ask) if token >= 0)
        factors += abs(_entropy_factor(call, ask)) * (1 + oracle.entropy)
        size += 2 * factors * layer.scale / ask["temperature"]
    return size * LARGEST_WEIGHT


def _loss_scale(call: Call, size: float) -> float:
    """A power of two that keeps every gradient within the dtype's range, as training in float16 does."""
    scale = 1.0
    while scale * size > torch.finfo(getattr(torch, call["dtype"])).max:
        scale /= 2
    return scale


def _expected_gradients(call: Call, layer: OutputLayer, oracles: list[Distribution]) -> dict[str, Tensor]:
    hidden, weight = (torch.tensor(each, dtype=torch.float64) for each in (call["hidden"], layer.weight))
    by_row = torch.zeros(len(hidden), len(weight), dtype=torch.float64)
    for ask, oracle in zip(call["asks"], oracles, strict=True):
        by_row[ask["row"]] += hidden.new_tensor(
            oracle.bias_gradient(labels_of(ask), _entropy_factor(call, ask))
        )
    return {"hidden": by_row @ weight, "weight": by_row.T @ hidden, "bias": by_row.sum(dim=0)}


def neighbours_inert(code: Any, device: str, call: Call) -> None:
    """`call` is a `sandwich`: its first and last distributions differ only in what lies beside them."""
    logprobs, entropies, _ = _score(code, device, call, layer_of(call))
    for what, values in (("log-probabilities", logprobs), ("entropy", entropies)):
        before, _, after = values.detach().cpu().chunk(3)
        _expect_near(f"{what} before the neighbour", expected=after, actual=before, tolerance=0)
