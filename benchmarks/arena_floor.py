"""The floor for `advance`: a kernel that only writes the two outputs."""

# ruff: noqa: ANN001, ANN202

from functools import partial

import torch
import triton
import triton.language as tl

from .frame import graph_seconds


@triton.jit
def _write_outputs(p_scores, p_next, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(p_scores + offsets, 1.5, offsets < count)
    tl.store(p_next + offsets, 3, offsets < count)


def floor_seconds(rows: int, vocab_size: int) -> float:
    """The best of several block sizes, over flat and aligned memory."""
    count = rows * vocab_size
    outputs = [torch.empty(count, dtype=dtype, device="cuda") for dtype in (torch.float32, torch.int64)]
    return min(
        graph_seconds(partial(_write_outputs[(triton.cdiv(count, block),)], *outputs, count, block))
        for block in (512, 1024, 4096)
    )
