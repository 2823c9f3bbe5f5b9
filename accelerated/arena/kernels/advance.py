"""Writes one tile of a row's scores and next states: the default everywhere, then the arcs over it.

The deepest arc for a token must win, so levels of the failure chain are written from the root up, with a
barrier between them. The root and the first HEAD levels are fetched ahead, which is all of most chains.

With a small vocabulary, writing over the root's many arcs adds nearly half to the stores that reach L2. So
with INDEXED, which needs a vocabulary that is a multiple of ALIGN, they are gathered into the first write.
"""

# ruff: noqa: ANN001, ANN201, ANN202
# pyright: reportInvalidTypeForm=false, reportGeneralTypeIssues=false, reportArgumentType=false
# pyright: reportPossiblyUnboundVariable=false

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
    ROOT_ARC_COUNT,
    ROOT_BITS,
    ROOT_RANK,
    STATE_COUNT,
    STATE_WORDS,
    TARGET,
    TOKEN,
    UNK_SCORE,
    WEIGHT,
    arcs_near,
    open_row,
)


@kernel
def advance_kernel(
    p_scores, p_next, p_slots, p_states, p_arcs, p_model_ids, p_row_states,
    num_slots: tl.int32, id_stride: tl.int64, state_stride: tl.int64, vocab_size: tl.int32,
    INDEXED: tl.constexpr, TILE: tl.constexpr, HEAD: tl.constexpr, ARCS: tl.constexpr,
    LOOP_ARCS: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    model_id, state = tl.load(p_model_ids + row * id_stride), tl.load(p_row_states + row * state_stride)
    live, node, p_slot, p_states, p_arcs = open_row(p_slots, p_states, p_arcs, num_slots, model_id, state)
    # A dead row goes the same way as a live one, with no arcs and with +0 for every weight.
    alpha = tl.where(live, tl.load(p_slot + ALPHA), 0).to(tl.float32, bitcast=True)
    unk_score = tl.where(live, tl.load(p_slot + UNK_SCORE), 0)
    root_end = tl.where(live, tl.load(p_slot + ROOT_ARC_COUNT), 0)

    p_scores += row * vocab_size
    p_next += row * vocab_size
    origin = tl.program_id(1) * TILE
    if not INDEXED:
        origin -= (row * vocab_size & (ALIGN - 1)).to(tl.int32)
    start, stop = tl.maximum(origin, 0), tl.minimum(origin + TILE, vocab_size)
    tile = (p_scores, p_next, start, stop, alpha)

    p_hops = p_states + node * STATE_WORDS + FAIL
    spans = ()  # For each level of the head: its first arc, the end of its arcs, and its back weight.
    for level in tl.static_range(HEAD):
        p_node, used = p_states + node * STATE_WORDS, node != 0
        begin, end = tl.load(p_node + ARC_BEGIN, used, 0), tl.load(p_node + ARC_END, used, 0)
        spans += ((begin, end, tl.load(p_node + BACK, used, 0).to(tl.float32, bitcast=True)),)
        node = tl.load(p_hops + level, live, 0)

    targets, weights = tl.where(live, 0, -1), unk_score
    root_begin, root_end = arcs_near(0, root_end, start, stop, vocab_size)
    if INDEXED:
        count = tl.where(live, tl.load(p_slot + STATE_COUNT), 0)
        targets, weights = _gather_root(p_states, p_arcs, origin >> 5, count, targets, weights, TILE)
        root_end = tl.where(stop >> 5 <= count, 0, root_end)  # A small model may not index this far.
    else:
        root_arcs = _fetch(p_arcs, root_begin, root_end, ARCS)

    head = ()  # For each level: its first arcs, and the sum of the back weights of deeper levels.
    backoff = tl.full((), 0, tl.float32)
    for level in tl.static_range(HEAD):
        head += ((_fetch(p_arcs, spans[level][0], spans[level][1], ARCS), backoff),)
        backoff += spans[level][2]
    tail, tail_backoff = node, backoff
    while node != 0:
        backoff += tl.load(p_states + node * STATE_WORDS + BACK).to(tl.float32, bitcast=True)
        node = tl.load(p_states + node * STATE_WORDS + FAIL)

    scores = (backoff + weights.to(tl.float32, bitcast=True)) * alpha
    _store_tile(p_next, targets.to(tl.int64), origin, stop, INDEXED, TILE)
    _store_tile(p_scores, scores, origin, stop, INDEXED, TILE)
    tl.debug_barrier()
    if not INDEXED:
        _write(tile, root_arcs, backoff, True)
        root_begin += ARCS
    _write_range(tile, p_arcs, root_begin, root_end, backoff, LOOP_ARCS)
    if tail != 0:
        _write_tail(tile, p_states, p_arcs, tail, tail_backoff, vocab_size, ARCS)
    for level in tl.static_range(HEAD - 1, -1, -1):
        if spans[level][0] < spans[level][1]:
            tl.debug_barrier()
            _write(tile, head[level][0], head[level][1], True)
            _write_range(tile, p_arcs, spans[level][0] + ARCS, spans[level][1], head[level][1], LOOP_ARCS)


@triton.jit
def _store_tile(p_row, values, origin, stop, ALIGNED: tl.constexpr, TILE: tl.constexpr):
    offsets = tl.arange(0, TILE)
    if ALIGNED:
        tl.store(
            tl.multiple_of(p_row + origin + offsets, 16), values, offsets < tl.multiple_of(stop - origin, 32)
        )
    elif (origin >= 0) & (origin + TILE <= stop):
        tl.store(tl.multiple_of(p_row + origin + offsets, 16), values)
    else:
        tl.store(p_row + origin + offsets, values, (offsets >= -origin) & (offsets < stop - origin))


@triton.jit
def _gather_root(p_states, p_arcs, first, state_count, default_target, default_weight, TILE: tl.constexpr):
    """Each column's target and weight at the root, through the index in the states from `first` on."""
    groups = tl.arange(0, TILE // 32)[:, None]
    p_groups, indexed = p_states + first * STATE_WORDS + groups * STATE_WORDS, groups < state_count - first
    bits, rank = tl.load(p_groups + ROOT_BITS, indexed, 0), tl.load(p_groups + ROOT_RANK, indexed, 0)
    bits = bits.to(tl.uint32, bitcast=True)
    own = 1 << tl.arange(0, 32)[None, :].to(tl.uint32)
    count = bits & (own - 1)
    # The compiler turns these three lines into one popcount.
    count -= (count >> 1) & 0x55555555
    count = (count & 0x33333333) + ((count >> 2) & 0x33333333)
    count = (((count + (count >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24
    p_arc = tl.reshape(p_arcs + (rank + count.to(tl.int32)) * ARC_WORDS, (TILE,))
    has_arc = tl.reshape(bits & own != 0, (TILE,))
    return tl.load(p_arc + TARGET, has_arc, default_target), tl.load(p_arc + WEIGHT, has_arc, default_weight)


@triton.jit
def _fetch(p_arcs, begin, end, COUNT: tl.constexpr):
    """The tokens, targets and weights of COUNT arcs from `begin`. Past `end`, the token is in no tile."""
    places = begin + tl.arange(0, COUNT)
    p_places, inside = p_arcs + places * ARC_WORDS, places < end
    return (
        tl.load(p_places + TOKEN, inside, -1),
        tl.load(p_places + TARGET, inside, 0),
        tl.load(p_places + WEIGHT, inside, 0),
    )


@triton.jit
def _write(tile, arcs, backoff, allowed):
    p_scores, p_next, start, stop, alpha = tile
    tokens, targets, weights = arcs
    mask = allowed & (tokens >= start) & (tokens < stop)
    tl.store(p_scores + tokens, (backoff + weights.to(tl.float32, bitcast=True)) * alpha, mask)
    tl.store(p_next + tokens, targets.to(tl.int64), mask)


@triton.jit
def _write_range(tile, p_arcs, begin, end, backoff, COUNT: tl.constexpr):
    while begin < end:
        _write(tile, _fetch(p_arcs, begin, end, COUNT), backoff, True)
        begin += COUNT


@triton.jit
def _write_tail(tile, p_states, p_arcs, tail, tail_backoff, vocab_size, COUNT: tl.constexpr):
    """Write the levels between the head and the root, of which there may be thousands.

    A chain can only be walked deepest first. So one walk marks the cells of its arcs with state -1, and a
    second writes each cell that is still marked.
    """
    _, p_next, start, stop, _ = tile
    for walk in tl.static_range(2):
        node, backoff = tail, tail_backoff
        while node != 0:
            p_node = p_states + node * STATE_WORDS
            begin, end = arcs_near(
                tl.load(p_node + ARC_BEGIN), tl.load(p_node + ARC_END), start, stop, vocab_size
            )
            back, node = tl.load(p_node + BACK), tl.load(p_node + FAIL)
            tl.debug_barrier()
            while begin < end:
                arcs = _fetch(p_arcs, begin, end, COUNT)
                in_tile = (arcs[0] >= start) & (arcs[0] < stop)
                if walk == 0:
                    tl.store(p_next + arcs[0], -1, in_tile)
                else:
                    _write(tile, arcs, backoff, tl.load(p_next + arcs[0], in_tile, 0) == -1)
                begin += COUNT
            backoff += back.to(tl.float32, bitcast=True)
