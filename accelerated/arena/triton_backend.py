"""Scoring with the Triton kernels. Nothing here waits for the device, so a CUDA graph can capture it."""

import torch
import triton
from torch import Tensor

from ..launching import Launcher
from .kernels.advance import advance_kernel
from .kernels.boost import boost_kernel
from .kernels.common import ALIGN
from .kernels.eos import eos_kernel
from .kernels.step import step_kernel
from .records import Tables

INTERPRETED = not isinstance(advance_kernel, triton.JITFunction)

# Sizes were tuned on an H100 with the arena_gpu benchmark's workload.
_ALIGN: int = ALIGN.value
_ADVANCE_TILE = 1024
_BOOST_SPAN = 8192  # Few enough programs that a large batch is resident at once, and waits for arcs once.
_MAX_INDEXED_VOCAB_SIZE = 4096
_STEP_ROWS = 64 if INTERPRETED else 1  # The interpreter's time goes by the program, whatever its size.

_ADVANCE = {
    indexed: Launcher(advance_kernel, 4, INDEXED=indexed, TILE=_ADVANCE_TILE, HEAD=4, ARCS=128, LOOP_ARCS=512)
    for indexed in (False, True)
}
_BOOST = {
    unit: Launcher(boost_kernel, 4, CONTIGUOUS=unit, SPAN=_BOOST_SPAN, BLOCK=2048, ARCS=256)
    for unit in (False, True)
}
_EOS = {in_place: Launcher(eos_kernel, 4, IN_PLACE=in_place, LANES=128) for in_place in (False, True)}
_STEP = Launcher(step_kernel, 1, ROWS=_STEP_ROWS, WAYS=64)


def advance(
    tables: Tables, vocab_size: int, states: Tensor, model_ids: Tensor, eos_id: int | None
) -> tuple[Tensor, Tensor]:
    rows, aligned = states.shape[0], vocab_size % _ALIGN == 0
    scores = states.new_empty(rows, vocab_size, dtype=torch.float32)
    next_states = states.new_empty(rows, vocab_size)
    tensors, sizes = _batch(scores, next_states, tables, vocab_size, states, model_ids)
    launch = _ADVANCE[aligned and vocab_size <= _MAX_INDEXED_VOCAB_SIZE]
    launch(rows, _tiles(vocab_size, _ADVANCE_TILE, aligned), tensors, sizes)
    if eos_id is not None:
        _EOS[False](rows, 1, tensors, (*sizes, vocab_size, eos_id))
    return scores, next_states


def boost_(
    tables: Tables, vocab_size: int, logits: Tensor, states: Tensor, model_ids: Tensor, eos_id: int | None
) -> None:
    rows, tiles = states.shape[0], _tiles(vocab_size, _BOOST_SPAN, aligned=False)
    claims = states.new_empty(rows * tiles * _BOOST_SPAN // 32, dtype=torch.int32)
    tensors, sizes = _batch(logits, claims, tables, vocab_size, states, model_ids)
    row_stride, column_stride = logits.stride()
    skipped = -1 if eos_id is None else eos_id
    _BOOST[column_stride == 1](rows, tiles, tensors, (*sizes, row_stride, column_stride, skipped))
    if eos_id is not None:
        _EOS[True](rows, 1, tensors, (*sizes, row_stride, eos_id * column_stride))
    torch.autograd.graph.increment_version(logits)


def step(tables: Tables, vocab_size: int, states: Tensor, tokens: Tensor, model_ids: Tensor) -> Tensor:
    rows, steps = tokens.shape
    next_states = states.new_empty(rows)
    tensors, sizes = _batch(next_states, tokens, tables, vocab_size, states, model_ids)
    _STEP(-(-rows // _STEP_ROWS), 1, tensors, (*sizes, rows, steps, *tokens.stride()))
    return next_states


def _batch(
    first: Tensor, second: Tensor, tables: Tables, vocab_size: int, states: Tensor, model_ids: Tensor
) -> tuple[tuple[Tensor, ...], tuple[int, ...]]:
    """A kernel's pointers, and the integers that all kernels take first."""
    sizes = (tables.slots.shape[0], model_ids.stride(0), states.stride(0), vocab_size)
    return (first, second, *tables, model_ids, states), sizes


def _tiles(vocab_size: int, span: int, aligned: bool) -> int:
    """Tiles in a row. Unless every row is aligned, the first tile may start up to ALIGN - 1 columns early."""
    return -(-(vocab_size + (0 if aligned else _ALIGN - 1)) // span)
