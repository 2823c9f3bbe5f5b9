"""`softmax` in Triton: the forward reads a slice of logits once, and the backward reads and writes it once.

The matrix products stay with torch. So the logits are rounded as the model's own are, and nothing here
depends on a GPU's tensor cores. The conventions are those of `arena.kernels`. Every tensor is contiguous,
and every figure beside the logits is float32.
"""

# ruff: noqa: ANN001, ANN201, ANN202
# pyright: reportInvalidTypeForm=false, reportArgumentType=false, reportCallIssue=false

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..launching import Launcher, kernel
from . import softmax
from .softmax import Pairs, Slopes, Sums

_LEAST_EXPONENT = tl.constexpr(softmax.LEAST_EXPONENT)
_WIDE_LOAD_ELEMENTS = 8
# One warp to a program, so that a reduction needs no barrier. Both were tuned on an H100.
_COLUMNS = 1024
_PAIRS = 128


@triton.jit
def _tile(p_logits, row, first, width, STEP: tl.constexpr, COLUMNS: tl.constexpr):
    """Pointers to COLUMNS logits of a row, and which are inside it. STEP divides `first` and `width`."""
    offsets = tl.arange(0, COLUMNS)
    p_tile = p_logits + (row.to(tl.int64) * width + first) + offsets
    inside = offsets < (width - first) // STEP * STEP
    return (tl.multiple_of(p_tile, 16) if STEP > 1 else p_tile), inside


@triton.jit
def _exponents(logits, largest, inverse_temperature):
    """Not `tl.maximum`, which would turn NaN into the floor."""
    exponents = (logits - largest) * inverse_temperature
    return tl.where(exponents < _LEAST_EXPONENT, _LEAST_EXPONENT, exponents)


@kernel
def fold_kernel(
    p_logits, p_largest, p_totals, p_moments, p_inverse_temperatures, width: tl.int32,
    ENTROPY: tl.constexpr, STEP: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0)
    largest, inverse = tl.load(p_largest + row), tl.load(p_inverse_temperatures + row)
    total, moment = tl.load(p_totals + row), tl.load(p_moments + row)
    first = 0
    while first < width:
        p_tile, inside = _tile(p_logits, row, first, width, STEP, COLUMNS)
        logits = tl.load(p_tile, inside, -float("inf")).to(tl.float32)
        raised = tl.maximum(largest, tl.max(logits))
        shift, exponents = _exponents(largest, raised, inverse), _exponents(logits, raised, inverse)
        powers = tl.exp(exponents)
        if ENTROPY:
            moment = (moment + shift * total) * tl.exp(shift) + tl.sum(exponents * powers)
        total = total * tl.exp(shift) + tl.sum(powers)
        largest = raised
        first += COLUMNS
    tl.store(p_largest + row, largest)
    tl.store(p_totals + row, total)
    tl.store(p_moments + row, moment)


@kernel
def differentiate_kernel(
    p_logits, p_largest, p_inverse_temperatures, p_constant, p_linear, width: tl.int32, softcap: tl.float32,
    CAPPED: tl.constexpr, ENTROPY: tl.constexpr, STEP: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    tiles = (width + COLUMNS - 1) // COLUMNS
    row = tl.program_id(0) // tiles
    p_tile, inside = _tile(p_logits, row, tl.program_id(0) % tiles * COLUMNS, width, STEP, COLUMNS)
    logits = tl.load(p_tile, inside).to(tl.float32)
    exponents = _exponents(logits, tl.load(p_largest + row), tl.load(p_inverse_temperatures + row))
    factors = tl.load(p_constant + row)
    if ENTROPY:
        factors += tl.load(p_linear + row) * exponents
    gradients = tl.exp(exponents) * factors
    if CAPPED:
        tangents = logits / softcap
        gradients *= 1 - tangents * tangents
    tl.store(p_tile, gradients, inside)


@kernel
def pairs_kernel(
    p_logits, p_values, p_rows, p_tokens,
    num_pairs: tl.int64, num_rows: tl.int32, width: tl.int32, start: tl.int32,
    PLACE: tl.constexpr, PAIRS: tl.constexpr,
):  # fmt: skip
    pairs = tl.program_id(0).to(tl.int64) * PAIRS + tl.arange(0, PAIRS)
    rows = tl.load(p_rows + pairs, pairs < num_pairs, -1)
    columns = tl.load(p_tokens + pairs, pairs < num_pairs, -1) - start
    inside = (rows >= 0) & (rows < num_rows) & (columns >= 0) & (columns < width)
    p_places = p_logits + rows * width + columns
    if PLACE:
        tl.store(p_places, tl.load(p_values + pairs, inside), inside)
    else:
        tl.store(p_values + pairs, tl.load(p_places, inside), inside)


@cache
def _launcher(function: Any, **constants: int) -> Launcher:
    return Launcher(function, 1, **constants)


def _step(logits: Tensor) -> int:
    """More than 1 if every row starts on a multiple of 16 bytes, so that loads and stores can be wide."""
    aligned = logits.shape[1] % _WIDE_LOAD_ELEMENTS == 0 and logits.data_ptr() % 16 == 0
    return _WIDE_LOAD_ELEMENTS if aligned else 1


def workspace_widths(dtype: torch.dtype) -> int:
    """More than the Torch path's, in less memory than that takes: nothing is held beside the logits."""
    return 16 // dtype.itemsize


def fold_(sums: Sums, logits: Tensor, inverse_temperatures: Tensor, entropy: bool) -> None:
    rows, width = logits.shape
    launch = _launcher(fold_kernel, ENTROPY=entropy, STEP=_step(logits), COLUMNS=_COLUMNS)
    launch(rows, 1, (logits, *sums, inverse_temperatures), (width,))


def differentiate_(logits: Tensor, slopes: Slopes, softcap: float | None, entropy: bool) -> None:
    (rows, width), capped = logits.shape, softcap is not None
    launch = _launcher(
        differentiate_kernel, CAPPED=capped, ENTROPY=entropy, STEP=_step(logits), COLUMNS=_COLUMNS
    )
    launch(rows * -(-width // _COLUMNS), 1, (logits, *slopes), (width, float(softcap or 0)))


def pick_(values: Tensor, logits: Tensor, start: int, pairs: Pairs) -> None:
    _copy_pairs(values, logits, start, pairs, place=False)


def place_(values: Tensor, logits: Tensor, start: int, pairs: Pairs) -> None:
    _copy_pairs(values, logits, start, pairs, place=True)


def _copy_pairs(values: Tensor, logits: Tensor, start: int, pairs: Pairs, place: bool) -> None:
    if count := values.shape[0]:
        launch = _launcher(pairs_kernel, PLACE=place, PAIRS=_PAIRS)
        launch(-(-count // _PAIRS), 1, (logits, values, *pairs), (count, *logits.shape, start))
