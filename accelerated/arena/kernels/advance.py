"""Writes one tile of a row's scores and next states: the default everywhere, then the arcs over it.

The deepest arc for a token must win, so levels of the failure chain are written from the root up, with a
barrier between them. The root and the first HEAD levels are fetched ahead, which is all of most chains.
"""

# ruff: noqa: ANN001, ANN201, ANN202

import triton
import triton.language as tl

from .common import (
    ALIGN,
    ALPHA,
    ARC_BEGIN,
    ARC_END,
    ARC_WORDS,
    BACK,
    FAIL,
    ROOT_ARC_COUNT,
    STATE_WORDS,
    TARGET,
    TOKEN,
    UNK_SCORE,
    WEIGHT,
    arcs_near,
    kernel,
    open_row,
)


@kernel
def advance_kernel(
    p_scores, p_next, p_slots, p_states, p_arcs, p_model_ids, p_row_states,
    num_slots: tl.int32, id_stride: tl.int64, state_stride: tl.int64, vocab_size: tl.int32, span: tl.int32,
    BLOCK: tl.constexpr, HEAD: tl.constexpr, NODE_ARCS: tl.constexpr, ROOT_ARCS: tl.constexpr,
    LOOP_ARCS: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    model_id, state = tl.load(p_model_ids + row * id_stride), tl.load(p_row_states + row * state_stride)
    live, node, p_slot, p_states, p_arcs = open_row(p_slots, p_states, p_arcs, num_slots, model_id, state)
    alpha = tl.load(p_slot + ALPHA).to(tl.float32, bitcast=True)
    unk_score = tl.load(p_slot + UNK_SCORE).to(tl.float32, bitcast=True)
    root_end = tl.where(live, tl.load(p_slot + ROOT_ARC_COUNT), 0)

    p_scores += row * vocab_size
    p_next += row * vocab_size
    origin = tl.program_id(1) * span - (row * vocab_size & (ALIGN - 1)).to(tl.int32)
    start, stop = tl.maximum(origin, 0), tl.minimum(origin + span, vocab_size)
    tile = (p_scores, p_next, start, stop, alpha)

    p_hops = p_states + node * STATE_WORDS + FAIL
    spans = ()
    for level in tl.static_range(HEAD):
        p_node, used = p_states + node * STATE_WORDS, node != 0
        spans += (
            (
                tl.load(p_node + ARC_BEGIN, used, 0),
                tl.load(p_node + ARC_END, used, 0),
                tl.load(p_node + BACK, used, 0),
            ),
        )
        node = tl.load(p_hops + level, live, 0)
    root_begin, root_end = arcs_near(0, root_end, start, stop, vocab_size)
    root_arcs = _fetch(p_arcs, root_begin, root_end, ROOT_ARCS)
    # EARLY
    head = ()
    backoff = tl.full((), 0, tl.float32)
    for level in tl.static_range(HEAD):
        head += ((_fetch(p_arcs, spans[level][0], spans[level][1], NODE_ARCS), backoff),)
        backoff += spans[level][2].to(tl.float32, bitcast=True)
    tail, tail_backoff = node, backoff
    while node != 0:
        backoff += tl.load(p_states + node * STATE_WORDS + BACK).to(tl.float32, bitcast=True)
        node = tl.load(p_states + node * STATE_WORDS + FAIL)

    _fill(p_next, tl.where(live, 0, -1).to(tl.int64), origin, stop, BLOCK)
    _fill(p_scores, tl.where(live, (backoff + unk_score) * alpha, 0.0), origin, stop, BLOCK)
    _write_level(tile, p_arcs, root_arcs, root_begin + ROOT_ARCS, root_end, backoff, LOOP_ARCS)
    if tail != 0:
        _write_tail(tile, p_states, p_arcs, tail, tail_backoff, vocab_size, NODE_ARCS)
    for level in tl.static_range(HEAD - 1, -1, -1):
        if spans[level][0] < spans[level][1]:
            _write_level(
                tile,
                p_arcs,
                head[level][0],
                spans[level][0] + NODE_ARCS,
                spans[level][1],
                head[level][1],
                LOOP_ARCS,
            )


@triton.jit
def _fill(p_row, value, origin, stop, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    while origin < stop:
        if (origin >= 0) & (origin + BLOCK <= stop):
            tl.store(tl.multiple_of(p_row + origin + offsets, 16), value)
        else:
            tl.store(p_row + origin + offsets, value, (offsets >= -origin) & (offsets < stop - origin))
        origin += BLOCK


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
def _write_level(tile, p_arcs, fetched, rest, end, backoff, LOOP_ARCS: tl.constexpr):
    """Write one state's arcs over what is there: those already fetched, and any from `rest` to `end`."""
    tl.debug_barrier()
    _write(tile, fetched, backoff, True)
    while rest < end:
        _write(tile, _fetch(p_arcs, rest, end, LOOP_ARCS), backoff, True)
        rest += LOOP_ARCS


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
