"""Checks a caller's requests and copies their tokens to the host, once."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np
import torch

from .accounting import Call, GroupKey, ModelShape, Outputs, Row, is_active, wants_entropy
from .checks import amount, whole

MAX_REQUESTS = 1_000_000
MAX_ACTIVE_TOKENS = 2**27  # a plan takes up to 40 bytes of host memory a token
# Past these, sampling is greedy or uniform for all purposes, and gradients near float32's limits.
MIN_TEMPERATURE, MAX_TEMPERATURE = 1e-6, 1e6

_INTEGERS = frozenset(
    [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.uint16, torch.uint32]
    + [np.dtype(code).newbyteorder(order) for code in np.typecodes["AllInteger"] for order in ("<", ">")]
)
_ARRAYS = (torch.Tensor, np.ndarray)
_INT64 = np.dtype(np.int64)

Array = torch.Tensor | np.ndarray

# Most requests of a call ask for the same outputs, and looking those up is quicker than building them.
_shared_outputs = lru_cache(maxsize=1024)(Outputs)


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
    """`name` words a request's index for an error message. No token is copied until all is checked."""
    grad_default = torch.is_grad_enabled()
    lengths: list[int] = []
    arrays: list[Array] = []
    rows: list[Row] = []
    active_tokens = 0
    for index, request in enumerate(bounded("requests", requests)):
        try:
            tokens = request.input_tokens
            if not isinstance(tokens, _ARRAYS):
                tokens = _from_list("input_tokens", tokens)
            sizes = tokens.shape
            length = math.prod(sizes)
            lengths.append(length)
            if not is_active(request):
                continue
            if length == 0:
                raise ValueError("input_tokens is empty, but the request asks for an output")
            if length not in sizes:
                raise ValueError(f"input_tokens must be one sequence, got shape {tuple(sizes)}")
            if tokens.dtype not in _INTEGERS:
                raise ValueError(f"input_tokens must hold integers, got {tokens.dtype}")
            active_tokens += length
            if active_tokens > MAX_ACTIVE_TOKENS:
                raise ValueError(f"the call passes the limit of {MAX_ACTIVE_TOKENS:,} active tokens")
            outputs = _outputs(request, sizes, length, shape)
            temperature_of(request)
            rows.append(Row(index, request, _group(request, grad_default), outputs, length))
            arrays.append(tokens)
        except ValueError as error:
            raise ValueError(f"{name(index)}: {error}") from None
        except AttributeError as error:
            raise ValueError(f"{name(index)}: expected a Request, but {error}") from None
    for row, ids in zip(rows, _on_host(arrays), strict=True):
        row.key = (ids if ids.dtype is _INT64 else ids.astype(_INT64)).tobytes()
    return Call(rows, lengths)


def _from_list(name: str, value: Any) -> np.ndarray:
    if isinstance(value, str | bytes) or not isinstance(value, Sequence):
        raise ValueError(f"{name} must be a tensor, an array or a list of ids, got {type(value).__name__}")
    try:
        return np.asarray(value)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name} is not a rectangular list of ids ({error})") from None


def _outputs(request: Any, sizes: tuple[int, ...], length: int, shape: ModelShape) -> Outputs:
    labels = request.target_tokens
    label_shape: tuple[int, ...] = ()
    if labels is not None:
        if not isinstance(labels, _ARRAYS):
            labels = _from_list("target_tokens", labels)
        if labels.shape != sizes:
            label_shape = _label_shape(tuple(labels.shape), tuple(sizes), length)
        if labels.dtype not in _INTEGERS:
            raise ValueError(f"target_tokens must hold integers, got {labels.dtype}")
    top_k = 0 if request.top_k is None else whole("top_k", request.top_k, least=1, most=shape.vocab_size)
    logits, hidden_states = bool(request.logits), bool(request.hidden_states)
    return _shared_outputs(
        labels is not None, label_shape, top_k, logits, hidden_states, wants_entropy(request)
    )


def temperature_of(request: Any) -> float:
    """Checked. It takes no part in planning, so like the labels it is read again when the request runs."""
    temperature = getattr(request, "temperature", 1.0)
    if type(temperature) is not float:
        temperature = float(amount("temperature", temperature))
    if not MIN_TEMPERATURE <= temperature <= MAX_TEMPERATURE:
        raise ValueError(
            f"temperature must be from {MIN_TEMPERATURE:g} to {MAX_TEMPERATURE:g}, got {temperature}"
        )
    return temperature


def _label_shape(given: tuple[int, ...], sizes: tuple[int, ...], length: int) -> tuple[int, ...]:
    leading = sizes if given[: len(sizes)] == sizes else (length,)
    if given[: len(leading)] != leading or 0 in given:
        raise ValueError(
            f"target_tokens has shape {given}, but {length} tokens need ({length},) or ({length}, m)"
        )
    return given[len(leading) :]


def _group(request: Any, grad_default: bool) -> GroupKey:
    checkpoint = request.checkpoint
    if checkpoint is not None and not isinstance(checkpoint, str):
        # ART marks "no choice made" with a sentinel of its own, which cannot be imported here.
        if type(checkpoint).__name__ != "_Unset":
            raise ValueError(f"checkpoint must be a string or None, got {checkpoint!r}")
        checkpoint = None
    return checkpoint, grad_default if request.no_grad is None else not request.no_grad


def _on_host(arrays: list[Array]) -> list[np.ndarray]:
    """With one transfer for each device, not one for each row."""
    hosted: list[Any] = list(arrays)
    remote: dict[torch.device, dict[int, torch.Tensor]] = {}
    for place, array in enumerate(arrays):
        if isinstance(array, np.ndarray):
            continue
        if array.is_cpu:
            hosted[place] = array.numpy()
        else:
            remote.setdefault(array.device, {})[place] = array.reshape(-1).long()
    for tensors in remote.values():
        joined = torch.cat(list(tensors.values())).cpu()
        for place, ids in zip(tensors, joined.split([len(ids) for ids in tensors.values()]), strict=True):
            hosted[place] = ids.numpy()
    return hosted
