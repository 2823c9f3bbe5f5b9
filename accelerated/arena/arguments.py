"""Size limits, and checks that name the argument they refuse. None reads a tensor's values."""

import math
import numbers
import operator
from typing import Any

import torch
from torch import Tensor

MAX_VOCAB_SIZE = 2**24
MAX_PHRASE_TOKENS = 2**17
MAX_TREE_TOKENS = 2**25
MAX_MODELS = 2**20
MAX_RECORDS = 2**28  # States, and arcs. Keeps the index of every word inside int32.

_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # The least magnitude that rounds to infinity.
_NARROW_INTEGERS = (torch.int8, torch.int16, torch.int32)
_LOGIT_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def integer(name: str, value: Any, low: int, high: int) -> int:
    """`value` as an int in [low, high]. NumPy integers and one-element tensors count; bools do not."""
    try:
        if isinstance(value, bool) or (isinstance(value, Tensor) and value.dtype == torch.bool):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if not low <= number <= high:
        raise ValueError(f"{name} must be from {low:,} to {high:,}, got {number:,}")
    return number


def finite_real(name: str, value: Any) -> float:
    """`value` as a float that stays finite when rounded to float32."""
    if isinstance(value, Tensor) and value.numel() == 1:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, got {value!r}")
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    if not abs(number) < _FLOAT32_OVERFLOW:
        raise ValueError(f"{name} must be finite in float32, got {number!r}")
    return number


def index_vector(name: str, value: Any, device: torch.device, rows: int | None = None) -> Tensor:
    """[B] `value` as int64."""
    _require_tensor(name, value, device)
    if value.ndim != 1:
        raise ValueError(f"{name} must have shape [batch], got {list(value.shape)}")
    return _widen(name, value, rows)


def token_matrix(tokens: Any, device: torch.device, rows: int) -> Tensor:
    """[B] or [B, T] `tokens` as int64 [B, T]."""
    _require_tensor("tokens", tokens, device)
    if tokens.ndim not in (1, 2):
        raise ValueError(f"tokens must have shape [batch] or [batch, steps], got {list(tokens.shape)}")
    return _widen("tokens", tokens if tokens.ndim == 2 else tokens.unsqueeze(1), rows)


def _widen(name: str, value: Tensor, rows: int | None) -> Tensor:
    """With one integer width, each kernel is compiled only once."""
    if rows is not None and value.shape[0] != rows:
        raise ValueError(f"{name} has {value.shape[0]} rows, but states has {rows}")
    if value.dtype is torch.int64:
        return value
    if value.dtype not in _NARROW_INTEGERS:
        raise TypeError(f"{name} must be int8, int16, int32 or int64, got {value.dtype}")
    return value.long()


def check_logits(logits: Any, device: torch.device, rows: int, vocab_size: int) -> None:
    _require_tensor("logits", logits, device)
    if logits.dtype not in _LOGIT_DTYPES:
        raise TypeError(f"logits must be float32, float16 or bfloat16, got {logits.dtype}")
    if logits.ndim != 2 or logits.shape[0] != rows or logits.shape[1] < vocab_size:
        raise ValueError(f"logits must have shape [{rows}, {vocab_size} or more], got {list(logits.shape)}")
    if not logits.is_contiguous() and _overlaps(rows, vocab_size, *logits.stride()):
        raise ValueError(f"logits has elements that share memory (strides {logits.stride()}); clone it first")


def _overlaps(rows: int, columns: int, row_stride: int, column_stride: int) -> bool:
    if row_stride == 0 or column_stride == 0:
        return (row_stride == 0 and rows > 1) or (column_stride == 0 and columns > 1)
    common = math.gcd(row_stride, column_stride)
    return column_stride // common < rows and row_stride // common < columns


def _require_tensor(name: str, value: Any, device: torch.device) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    if value.layout is not torch.strided:
        raise TypeError(f"{name} must be a dense tensor, got {value.layout}")
    if value.device != device:
        raise ValueError(f"{name} is on {value.device}, but the arena is on {device}")
