"""Checks a caller's requests and copies their tokens to the host, once."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch

from .accounting import Call, GroupKey, ModelShape, Outputs, Row, is_active
from .checks import whole

MAX_REQUESTS = 1_000_000
MAX_ACTIVE_TOKENS = 2**27  # a plan takes up to 40 bytes of host memory a token

KEY_DTYPE = np.dtype(">i8")
_INTEGERS = frozenset(
    {torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.uint16, torch.uint32}
)

Array = torch.Tensor | np.ndarray


def is_request(value: Any) -> bool:
    return hasattr(value, "input_tokens")


def bounded(name: str, values: Iterable[Any]) -> list[Any]:
    """The values as a list. An endless iterator is refused, not drained."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise ValueError(f"{name} must be a sequence, got {type(values).__name__}")
    taken = list(islice(values, MAX_REQUESTS + 1))
    if len(taken) > MAX_REQUESTS:
        raise ValueError(f"{name} holds more than the limit of {MAX_REQUESTS:,} entries; pass them in parts")
    return taken


def read_call(
    requests: Iterable[Any], shape: ModelShape, name: Callable[[int], str] = "request {}".format
) -> Call:
    """`name` words a request's index for an error message."""
    grad_default = torch.is_grad_enabled()
    lengths: list[int] = []
    arrays: list[Array] = []
    checked: list[tuple[int, Any, GroupKey, Outputs]] = []
    active_tokens = 0
    for index, request in enumerate(bounded("requests", requests)):
        try:
            if not is_request(request):
                raise ValueError(f"expected a Request, got {type(request).__name__}")
            tokens = _array("input_tokens", request.input_tokens)
            lengths.append(math.prod(tokens.shape))
            if not is_active(request):
                continue
            _check_tokens(tokens, lengths[-1])
            outputs = _outputs(request, tuple(tokens.shape), lengths[-1], shape)
            checked.append((index, request, _group(request, grad_default), outputs))
            arrays.append(tokens)
            active_tokens += lengths[-1]
            if active_tokens > MAX_ACTIVE_TOKENS:
                raise ValueError(f"the call passes the limit of {MAX_ACTIVE_TOKENS:,} active tokens")
        except (ValueError, AttributeError) as error:
            raise ValueError(f"{name(index)}: {error}") from None
    rows = [
        Row(
            index,
            request,
            group,
            key,
            lengths[index],
            outputs,
            lengths[index] * outputs.bytes_per_token(shape),
        )
        for (index, request, group, outputs), key in zip(checked, _keys(arrays), strict=True)
    ]
    return Call(rows, lengths)


def _array(name: str, value: Any) -> Array:
    if isinstance(value, torch.Tensor | np.ndarray):
        return value
    if isinstance(value, str | bytes) or not isinstance(value, Sequence):
        raise ValueError(f"{name} must be a tensor, an array or a list of ids, got {type(value).__name__}")
    try:
        return np.asarray(value)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name} is not a rectangular list of ids ({error})") from None


def _check_integers(name: str, array: Array) -> None:
    if not (array.dtype in _INTEGERS if isinstance(array, torch.Tensor) else array.dtype.kind in "iu"):
        raise ValueError(f"{name} must hold integers, got {array.dtype}")


def _check_tokens(tokens: Array, length: int) -> None:
    if length == 0:
        raise ValueError("input_tokens is empty, but the request asks for an output")
    if tokens.ndim != 1 and length not in tokens.shape:
        raise ValueError(f"input_tokens must be one sequence, got shape {tuple(tokens.shape)}")
    _check_integers("input_tokens", tokens)
    if isinstance(tokens, torch.Tensor) and tokens.is_meta:
        raise ValueError("input_tokens is on the meta device and holds no ids")


def _outputs(request: Any, token_shape: tuple[int, ...], length: int, shape: ModelShape) -> Outputs:
    label_shape: tuple[int, ...] = ()
    if request.target_tokens is not None:
        labels = _array("target_tokens", request.target_tokens)
        given = tuple(labels.shape)
        leading = token_shape if given[: len(token_shape)] == token_shape else (length,)
        if given[: len(leading)] != leading or 0 in given:
            raise ValueError(
                f"target_tokens has shape {given}, but {length} tokens need ({length},) or ({length}, m)"
            )
        _check_integers("target_tokens", labels)
        label_shape = given[len(leading) :]
    top_k = 0 if request.top_k is None else whole("top_k", request.top_k, least=1, most=shape.vocab_size)
    return Outputs(
        request.target_tokens is not None,
        label_shape,
        top_k,
        bool(request.logits),
        bool(request.hidden_states),
    )


def _group(request: Any, grad_default: bool) -> GroupKey:
    checkpoint = request.checkpoint
    if checkpoint is not None and not isinstance(checkpoint, str):
        # ART marks "no choice made" with a sentinel of its own, which cannot be imported here.
        if type(checkpoint).__name__ != "_Unset":
            raise ValueError(f"checkpoint must be a string or None, got {checkpoint!r}")
        checkpoint = None
    return checkpoint, grad_default if request.no_grad is None else not request.no_grad


def _keys(arrays: list[Array]) -> list[bytes]:
    """Each array's ids as sortable bytes, with one transfer for each device instead of one for each row."""
    hosted: dict[int, np.ndarray] = {}
    remote: dict[torch.device, dict[int, torch.Tensor]] = {}
    for place, array in enumerate(arrays):
        if isinstance(array, np.ndarray):
            hosted[place] = array
        elif array.is_cpu:
            hosted[place] = array.numpy()
        else:
            remote.setdefault(array.device, {})[place] = array.reshape(-1).long()
    for tensors in remote.values():
        joined = torch.cat(list(tensors.values())).cpu().numpy()
        ends = np.cumsum([len(tensor) for tensor in tensors.values()])
        hosted.update(zip(tensors, np.split(joined, ends[:-1]), strict=True))
    return [hosted[place].astype(KEY_DTYPE).tobytes() for place in range(len(arrays))]
