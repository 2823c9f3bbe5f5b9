"""Adds one tile of a row's scores to its logits, in place.

Each logit must be added to exactly once. Arcs go first, deepest first, and each claims its column's bit in a
scratch bitmap. Then one dense pass adds the default to the columns that nobody claimed.
"""

# ruff: noqa: ANN001, ANN201, ANN202
# pyright: reportInvalidTypeForm=false, reportAssignmentType=false

import triton
import triton.language as tl

from ...launching import kernel
from .common import (
    ALIGN,
    ALPHA,
    ARC_BEGIN,
    ARC_END,
    ARC_WORDS,
    BACK,
    FAIL,
    STATE_WORDS,
    TOKEN,
    UNK_SCORE,
    WEIGHT,
    add_rounded,
    arcs_near,
    open_row,
)


@kernel
def boost_kernel(
    p_logits, p_claims, p_slots, p_states, p_arcs, p_model_ids, p_row_states,
    num_slots: tl.int32, id_stride: tl.int64, state_stride: tl.int64, vocab_size: tl.int32,
    row_stride: tl.int64, column_stride: tl.int64, eos_id: tl.int32,
    CONTIGUOUS: tl.constexpr, SPAN: tl.constexpr, BLOCK: tl.constexpr, ARCS: tl.constexpr,
):  # fmt: skip
    """`p_claims` has SPAN bits for each program. Column `eos_id`, unless it is -1, is left alone."""
    row = tl.program_id(0).to(tl.int64)
    model_id, state = tl.load(p_model_ids + row * id_stride), tl.load(p_row_states + row * state_stride)
    live, node, p_slot, p_states, p_arcs = open_row(p_slots, p_states, p_arcs, num_slots, model_id, state)
    if live:
        alpha = tl.load(p_slot + ALPHA).to(tl.float32, bitcast=True)
        unk_score = tl.load(p_slot + UNK_SCORE).to(tl.float32, bitcast=True)
        p_logits += row * row_stride
        origin = tl.program_id(1) * SPAN
        if CONTIGUOUS:
            stride: tl.constexpr = 1
            element = p_logits.to(tl.int64) // (p_logits.dtype.element_ty.primitive_bitwidth // 8)
            origin -= (element & (ALIGN - 1)).to(tl.int32)
        else:
            stride = column_stride.to(tl.int64)
        start, stop = tl.maximum(origin, 0), tl.minimum(origin + SPAN, vocab_size)
        p_claims += (row * tl.num_programs(1) + tl.program_id(1)) * (SPAN // 32)
        words, kept_bit = tl.arange(0, SPAN // 32), eos_id - origin
        tl.store(p_claims + words, tl.where(words == kept_bit >> 5, 1 << (kept_bit & 31), 0))

        backoff = tl.full((), 0, tl.float32)
        while node >= 0:
            p_node = p_states + node * STATE_WORDS
            begin, end = arcs_near(
                tl.load(p_node + ARC_BEGIN), tl.load(p_node + ARC_END), start, stop, vocab_size
            )
            back = tl.load(p_node + BACK).to(tl.float32, bitcast=True)
            node = tl.where(node == 0, -1, tl.load(p_node + FAIL))
            tl.debug_barrier()
            while begin < end:
                places = begin + tl.arange(0, ARCS)
                tokens = tl.load(p_arcs + places * ARC_WORDS + TOKEN, places < end, -1)
                weights = tl.load(p_arcs + places * ARC_WORDS + WEIGHT, places < end, 0)
                in_tile = (tokens >= start) & (tokens < stop)
                bits = 1 << ((tokens - origin) & 31)
                logits = tl.load(p_logits + tokens * stride, in_tile)
                claimed = tl.atomic_or(
                    p_claims + ((tokens - origin) >> 5), bits, in_tile, sem="relaxed", scope="cta"
                )
                scores = (backoff + weights.to(tl.float32, bitcast=True)) * alpha
                tl.store(
                    p_logits + tokens * stride, add_rounded(logits, scores), in_tile & ((claimed & bits) == 0)
                )
                begin += ARCS
            backoff += back
        tl.debug_barrier()
        _add_default(
            p_logits, stride, p_claims, (backoff + unk_score) * alpha, origin, stop, CONTIGUOUS, BLOCK
        )


@triton.jit
def _add_default(
    p_logits, stride, p_claims, score, origin, stop, CONTIGUOUS: tl.constexpr, BLOCK: tl.constexpr
):
    """Columns go in groups of 32, one for each word of claims. Atomics act on L2, so ".cg" skips L1."""
    bits = tl.arange(0, 32)[None, :]
    first_whole, end_whole = tl.where(origin < 0, 1, 0), (stop - origin) >> 5
    p_logits += origin * stride

    # The groups that the row's ends cut through go apart, so that all others can use wide loads and stores.
    if (origin < 0) | (((stop - origin) & 31) != 0):
        is_first = tl.arange(0, 2)[:, None] == 0
        words = tl.where(is_first, 0, end_whole)
        offsets = words * 32 + bits
        ragged = tl.where(is_first, first_whole - 1, end_whole - first_whole) >= 0
        ragged = ragged & (offsets >= -origin) & (offsets < stop - origin)
        free = ((tl.load(p_claims + (offsets >> 5), ragged, -1, cache_modifier=".cg") >> bits) & 1) == 0
        tl.store(
            p_logits + offsets * stride,
            add_rounded(tl.load(p_logits + offsets * stride, ragged), score),
            free,
        )

    # Adding -0.0 changes no number, and is cheaper than choosing between two 16-bit results. Triton would
    # read the literal as +0.0.
    nothing = tl.full((), 1 << 31, tl.uint32).to(tl.float32, bitcast=True)
    first = 0
    while first < end_whole:
        words_here = first + tl.arange(0, BLOCK // 32)[:, None]
        whole = (words_here >= first_whole) & (words_here < end_whole)
        p_block = p_logits + (words_here * 32 + bits) * stride
        if CONTIGUOUS:
            p_block = tl.multiple_of(p_block, [1, 16])
        logits = tl.load(p_block, whole)
        claimed = (tl.load(p_claims + words_here, whole, cache_modifier=".cg") & (1 << bits)) != 0
        tl.store(p_block, add_rounded(logits, tl.where(claimed, nothing, score)), whole)
        first += BLOCK // 32
