"""What the trial on a tiny tree runs, and how far rounding alone can move its logits."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch

from ..planner import ModelShape, PackedGroup, Planner, Request

# Two rows that share a prefix, so that the second one's place in the pack differs from its position.
_ROWS = ((3, 5, 7, 11, 13, 17, 19, 23), (3, 5, 29, 31, 37))
_ROUNDINGS_IN_A_LAYER = 16
_ROUNDINGS_IN_THE_HEAD = 4  # the product, the bias, a scale and a cap
_STANDARD_ERRORS = 4
# A missed mask or position gives errors of the order of 1, so no dtype may excuse more than this.
_MAX_TOLERANCE = 0.15


def tiny_group(shape: ModelShape, *, grad_enabled: bool, logits: bool) -> PackedGroup:
    requests = (
        Request([token % shape.vocab_size for token in row], logits=logits, hidden_states=True)
        for row in _ROWS
    )
    with torch.set_grad_enabled(grad_enabled):
        return Planner(shape).plan(requests).groups[0]


def tolerance(shape: ModelShape, dtypes: Iterable[torch.dtype], *, layers: bool) -> float:
    """The relative error allowed in logits, after the output layer alone or after all the layers too.

    Each result is rounded to the coarsest dtype, after a float32 sum of about H terms. Such errors are
    independent, so they add in squares. Even a float64 model takes its norms and softmax in float32.
    """
    float32_eps = torch.finfo(torch.float32).eps
    eps = max(float32_eps, *(torch.finfo(dtype).eps for dtype in dtypes))
    if "tf32" in (torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision):
        eps = max(eps, torch.finfo(torch.float16).eps)  # TF32 keeps as many digits.
    if torch.backends.mkldnn.matmul.fp32_precision == "bf16":
        eps = max(eps, torch.finfo(torch.bfloat16).eps)
    one_rounding = eps + math.sqrt(shape.hidden_size) * float32_eps
    roundings = _ROUNDINGS_IN_THE_HEAD + layers * shape.num_layers * _ROUNDINGS_IN_A_LAYER
    return min(_MAX_TOLERANCE, _STANDARD_ERRORS * math.sqrt(roundings) * one_rounding)


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """Infinite where the two cannot be compared."""
    if actual.shape != expected.shape:
        return math.inf
    distance = torch.dist(actual.float(), expected.to(actual.device).float())
    error = float(distance / expected.float().norm().to(actual.device)) if distance != 0 else 0.0
    return math.inf if math.isnan(error) else error


@contextmanager
def conditions(model: torch.nn.Module) -> Iterator[None]:
    """No dropout, no graph, and no compilation for sizes and modes that will not come again."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        for module, training in modes.items():
            module.training = training
