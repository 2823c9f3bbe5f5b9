"""Sums the first `lengths[row]` values of each row, in Triton. It has a bug."""

import torch
import triton
import triton.language as tl


@triton.jit
def row_sums_kernel(values, lengths, sums, width, BLOCK: tl.constexpr):  # noqa: ANN001, ANN201
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    length = tl.load(lengths + row)
    block = tl.load(values + row * width + columns)
    tl.store(sums + row, tl.sum(tl.where(columns < length, block, 0)))


def row_sums(values: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    rows, width = values.shape
    sums = values.new_empty(rows)
    row_sums_kernel[(rows,)](values, lengths, sums, width, BLOCK=triton.next_power_of_2(width))
    return sums
