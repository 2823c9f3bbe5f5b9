"""The trial on a tiny group: packed logits must be the model's own, as nearly as rounding allows."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Self

import torch
from torch.overrides import TorchFunctionMode

from ..planner import ModelShape, PackedGroup, Planner, Request
from .refusals import cannot_run, cannot_share

# Two rows that share a prefix, so that the second one's place in the pack differs from its position.
# Where nothing is shared, the second one is padded.
_ROWS = ((3, 5, 7, 11, 13, 17, 19, 23), (3, 5, 29, 31, 37))
_ROUNDINGS_IN_A_LAYER = 16
_ROUNDINGS_IN_THE_HEAD = 4  # the product, the bias, a scale and a cap
_STANDARD_ERRORS = 4
# A missed mask or position gives errors of the order of 1, so no dtype may excuse more than this.
_MAX_TOLERANCE = 0.15


class Result(NamedTuple):
    """The last row's logits from one packed forward: ours, and those of the model's own output layer."""

    packed: torch.Tensor
    own: torch.Tensor


class Trial:
    """Run the tiny group inside `with`, and then check the result against the last row run alone."""

    def __init__(self, name: str, root: Any, shape: ModelShape, device: torch.device) -> None:
        self._name, self._root, self._shape = name, root, shape
        self._last_row = torch.tensor([_ROWS[-1]], device=device) % shape.vocab_size
        self._precisions = _Precisions()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(_conditions(self._root))
            stack.enter_context(self._precisions)
            # First, so that a model which cannot run at all gives its own error.
            self._alone = self._root(input_ids=self._last_row, use_cache=False).logits[0]
            self._entered = stack.pop_all()
        return self

    def __exit__(self, *_error: object) -> None:
        self._entered.close()

    def check_output_layer(self, result: Result) -> None:
        allowed = tolerance(self._shape, self._precisions.dtypes, layers=False)
        if difference := _difference(result.packed, result.own, allowed):
            cause = "something changes them after the output layer's product"
            raise cannot_run(self._name, f"{difference}: {cause}")

    def check_layers(self, result: Result, cause: str, *, allow_16_bits: bool = True) -> None:
        dtypes = self._precisions.dtypes if allow_16_bits else [torch.float32]
        if difference := _difference(result.packed, self._alone, tolerance(self._shape, dtypes, layers=True)):
            refusal = cannot_share if self._shape.share_prefixes else cannot_run
            raise refusal(self._name, f"{difference}: {cause}")


def _difference(packed: torch.Tensor, expected: torch.Tensor, allowed: float) -> str | None:
    error = _relative_error(packed, expected)
    if error <= allowed:
        return None
    return (
        f"on a trial, its packed logits differ from its own by {error:.2g} of their size, where rounding "
        f"explains {allowed:.2g}"
    )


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
    backends: Any = torch.backends
    shortcuts = {backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision}
    if "tf32" in shortcuts:
        eps = max(eps, torch.finfo(torch.float16).eps)  # TF32 keeps as many digits.
    if "bf16" in shortcuts:
        eps = max(eps, torch.finfo(torch.bfloat16).eps)
    # A rounding errs evenly within eps / 2. Attention and routing magnify that, so layers are allowed eps.
    one_rounding = (eps if layers else eps / math.sqrt(12)) + math.sqrt(shape.hidden_size) * float32_eps
    roundings = _ROUNDINGS_IN_THE_HEAD + layers * shape.num_layers * _ROUNDINGS_IN_A_LAYER
    return min(_MAX_TOLERANCE, _STANDARD_ERRORS * math.sqrt(roundings) * one_rounding)


def _relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """Infinite where the two cannot be compared."""
    if actual.shape != expected.shape:
        return math.inf
    distance = torch.dist(actual.float(), expected.to(actual.device).float())
    error = float(distance / expected.float().norm().to(actual.device)) if distance != 0 else 0.0
    return math.inf if math.isnan(error) else error


class _Precisions(TorchFunctionMode):
    """Notes what is computed in. Under autocast, mixed precision or quantisation, no parameter says so."""

    def __init__(self) -> None:
        super().__init__()
        self.dtypes = {torch.float32}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.dtype.is_floating_point:
            # Types of 8 bits hold operands, and their products come out in 16.
            self.dtypes.add(result.dtype if result.dtype.itemsize > 1 else torch.bfloat16)
        return result


@contextmanager
def _conditions(model: torch.nn.Module) -> Iterator[None]:
    """No dropout, no graph, and no compilation for sizes and modes that will not come again."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        for module, training in modes.items():
            module.training = training
