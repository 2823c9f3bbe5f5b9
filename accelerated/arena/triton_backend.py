"""Scoring with the Triton kernels. Nothing here waits for the device, so a CUDA graph can capture it."""

from typing import Any

import torch
import triton
from torch import Tensor

from .kernels.advance import advance_kernel
from .kernels.boost import boost_kernel
from .kernels.common import ALIGN
from .kernels.eos import eos_kernel
from .kernels.step import step_kernel
from .records import Tables

INTERPRETED = not isinstance(advance_kernel, triton.JITFunction)


class _Launcher:
    """Launches a kernel with fixed constants. Triton's own dispatch takes longer than the kernel runs."""

    def __init__(self, kernel: Any, num_warps: int, **constants: int) -> None:
        self.kernel = kernel
        self.constants = constants
        # Fusing a multiplication and an addition would round once where the rules round twice.
        self.options = {"num_warps": num_warps, "enable_fp_fusion": False}
        self._values = [constants[name] for name in kernel.arg_names if name in constants]
        self._compiled: dict[tuple[int, torch.dtype], Any] = {}

    def __call__(self, grid: tuple[int, int, int], output: Tensor, *arguments: Tensor | int) -> None:
        """Only the dtype of `output` may differ from one call to the next."""
        if INTERPRETED:
            self.kernel[grid](output, *arguments, *self._values)
            return
        key = (output.get_device(), output.dtype)
        compiled = self._compiled.get(key)
        if compiled is not None and key[0] == torch.cuda.current_device():
            compiled[grid](output, *arguments, *self._values)
            return
        with torch.cuda.device(key[0]):
            self._compiled[key] = self.kernel[grid](output, *arguments, *self._values, **self.options)


_ALIGN: int = ALIGN.value
_ADVANCE_SPAN = 4096
_BOOST_SPAN = 8192
_ADVANCE = _Launcher(advance_kernel, 4, BLOCK=1024, HEAD=4, NODE_ARCS=128, ROOT_ARCS=128, LOOP_ARCS=512)
_BOOST = {unit: _Launcher(boost_kernel, 4, CONTIGUOUS=unit, BLOCK=2048, ARCS=128) for unit in (False, True)}
_EOS = {in_place: _Launcher(eos_kernel, 4, IN_PLACE=in_place, LANES=128) for in_place in (False, True)}
# The interpreter's time goes by the program, whatever its size.
_STEP = _Launcher(step_kernel, 1, ROWS=64 if INTERPRETED else 1, WAYS=32)


def advance(
    tables: Tables, vocab_size: int, states: Tensor, model_ids: Tensor, eos_id: int | None
) -> tuple[Tensor, Tensor]:
    rows = states.shape[0]
    scores = states.new_empty((rows, vocab_size), dtype=torch.float32)
    next_states = states.new_empty((rows, vocab_size))
    batch = _batch(tables, vocab_size, states, model_ids)
    tiles = _tiles(vocab_size, _ADVANCE_SPAN, aligned=vocab_size % _ALIGN == 0)
    _ADVANCE((rows, tiles, 1), scores, next_states, *batch, _ADVANCE_SPAN)
    if eos_id is not None:
        _EOS[False]((rows, 1, 1), scores, next_states, *batch, vocab_size, eos_id)
    return scores, next_states


def boost_(
    tables: Tables, vocab_size: int, logits: Tensor, states: Tensor, model_ids: Tensor, eos_id: int | None
) -> None:
    rows, tiles = states.shape[0], _tiles(vocab_size, _BOOST_SPAN, aligned=False)
    claims = states.new_empty(rows * tiles * _BOOST_SPAN // 32, dtype=torch.int32)
    batch = _batch(tables, vocab_size, states, model_ids)
    row_stride, column_stride = logits.stride()
    skipped = -1 if eos_id is None else eos_id
    _BOOST[column_stride == 1](
        (rows, tiles, 1), logits, claims, *batch, _BOOST_SPAN, row_stride, column_stride, skipped
    )
    if eos_id is not None:
        _EOS[True]((rows, 1, 1), logits, states, *batch, row_stride, eos_id * column_stride)
    torch.autograd.graph.increment_version(logits)


def step(tables: Tables, vocab_size: int, states: Tensor, tokens: Tensor, model_ids: Tensor) -> Tensor:
    rows, steps = tokens.shape
    next_states = states.new_empty(rows)
    batch = _batch(tables, vocab_size, states, model_ids)
    grid = (-(-rows // _STEP.constants["ROWS"]), 1, 1)
    _STEP(grid, next_states, tokens, *batch, rows, steps, *tokens.stride())
    return next_states


def _batch(tables: Tables, vocab_size: int, states: Tensor, model_ids: Tensor) -> tuple[Tensor | int, ...]:
    """The arguments that every kernel takes after its first two."""
    return (
        *tables,
        model_ids,
        states,
        tables.slots.shape[0],
        model_ids.stride(0),
        states.stride(0),
        vocab_size,
    )


def _tiles(vocab_size: int, span: int, aligned: bool) -> int:
    """Tiles in a row. Unless every row is aligned, the first tile may start up to ALIGN - 1 columns early."""
    return -(-(vocab_size + (0 if aligned else _ALIGN - 1)) // span)
