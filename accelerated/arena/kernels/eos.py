"""Scores the `eos_id` column, one program for each row.

It is a kernel of its own because NeMo's rule needs the largest score of the whole row, which no tile knows.
"""

# ruff: noqa: ANN001, ANN201, ANN202
# pyright: reportInvalidTypeForm=false, reportArgumentType=false

import triton
import triton.language as tl

from ...launching import kernel
from ..records import EosRule
from .common import (
    ALPHA,
    ARC_BEGIN,
    ARC_END,
    ARC_WORDS,
    BACK,
    EOS_RULE,
    FAIL,
    FINAL,
    STATE_WORDS,
    TOKEN,
    UNK_SCORE,
    WEIGHT,
    add_rounded,
    look_up,
    open_row,
)

FINAL_TO_ROOT = tl.constexpr(EosRule.FINAL_TO_ROOT.value)
BEST_PLUS_FINAL = tl.constexpr(EosRule.BEST_PLUS_FINAL.value)


@kernel
def eos_kernel(
    p_scores, p_next, p_slots, p_states, p_arcs, p_model_ids, p_row_states,
    num_slots: tl.int32, id_stride: tl.int64, state_stride: tl.int64, vocab_size: tl.int32,
    row_stride: tl.int64, eos_offset: tl.int64,
    IN_PLACE: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """With IN_PLACE, `p_scores` holds logits to add to, and `p_next` is not used."""
    row = tl.program_id(0).to(tl.int64)
    model_id, state = tl.load(p_model_ids + row * id_stride), tl.load(p_row_states + row * state_stride)
    live, node, p_slot, p_states, p_arcs = open_row(p_slots, p_states, p_arcs, num_slots, model_id, state)
    if live:
        rule = tl.load(p_slot + EOS_RULE)
        score = tl.load(p_states + node * STATE_WORDS + FINAL).to(tl.float32, bitcast=True)
        if rule == BEST_PLUS_FINAL:
            unk_score = tl.load(p_slot + UNK_SCORE).to(tl.float32, bitcast=True)
            score += _best_score(p_states, p_arcs, node, unk_score, vocab_size, LANES)
        score *= tl.load(p_slot + ALPHA).to(tl.float32, bitcast=True)
        cell = row * row_stride + eos_offset
        if IN_PLACE:
            tl.store(p_scores + cell, add_rounded(tl.load(p_scores + cell), score))
        else:
            tl.store(p_scores + cell, score)
            tl.store(p_next + cell, tl.where(rule == FINAL_TO_ROOT, 0, state))


@triton.jit
def _best_score(p_states, p_arcs, state, unk_score, vocab_size, LANES: tl.constexpr):
    """max(0, the row's largest score), before alpha."""
    lanes, zeros = tl.arange(0, LANES), tl.full((LANES,), 0, tl.int32)
    p_lane_states, p_lane_arcs, states = p_states + zeros, p_arcs + zeros, state + zeros
    best, backoff = tl.full((), 0, tl.float32), tl.full((), 0, tl.float32)
    node, offered = state, tl.full((), 0, tl.int64)
    while node >= 0:
        p_node = p_states + node * STATE_WORDS
        begin, end = tl.load(p_node + ARC_BEGIN), tl.load(p_node + ARC_END)
        back = tl.load(p_node + BACK).to(tl.float32, bitcast=True)
        fail = tl.where(node == 0, -1, tl.load(p_node + FAIL))
        deeper, offered = offered, offered + (end - begin)
        while begin < end:
            p_places, inside = p_arcs + (begin + lanes) * ARC_WORDS, begin + lanes < end
            tokens = tl.load(p_places + TOKEN, inside, 0)
            scores = backoff + tl.load(p_places + WEIGHT, inside, 0).to(tl.float32, bitcast=True)
            contends = inside & (scores > best)
            if deeper > 0:  # A deeper arc may have taken the token, so a contender's real score is looked up.
                _, scores = look_up(p_lane_states, p_lane_arcs, states, tokens, contends, unk_score, 1)
            best = tl.max(tl.where(contends & (scores > best), scores, best))
            begin += LANES
        backoff += back
        node = fail

    if backoff + unk_score > best:
        if offered < vocab_size:
            best = backoff + unk_score
        else:
            # Whether any token is left to take the default can only be found by trying them all.
            first = 0
            while first < vocab_size:
                columns = first + lanes
                valid = columns < vocab_size
                _, taken = look_up(p_lane_states, p_lane_arcs, states, columns, valid, unk_score, 1)
                best = tl.max(tl.where(valid & (taken > best), taken, best))
                first += LANES
    return best
