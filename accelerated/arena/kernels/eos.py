"""Scores the `eos_id` column, one program for each row.

It is a kernel of its own because NeMo's rule needs the largest score of the whole row, which no tile knows.
"""

# ruff: noqa: ANN001, ANN201, ANN202

import triton
import triton.language as tl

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
    add_rounded,
    kernel,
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
    node, offered, backoff = state, tl.full((), 0, tl.int64), tl.full((), 0, tl.float32)
    while node >= 0:
        p_node = p_states + node * STATE_WORDS
        offered += tl.load(p_node + ARC_END) - tl.load(p_node + ARC_BEGIN)
        backoff += tl.load(p_node + BACK).to(tl.float32, bitcast=True)
        node = tl.where(node == 0, -1, tl.load(p_node + FAIL))

    # With fewer arcs on the chain than tokens, some token takes the default and only the arcs' tokens need
    # looking up. Otherwise every token is looked up, in one pass, which is no more work.
    sparse = offered < vocab_size
    lanes, zeros = tl.arange(0, LANES), tl.full((LANES,), 0, tl.int32)
    best = tl.full((LANES,), 0, tl.float32) + tl.where(sparse, tl.maximum(backoff + unk_score, 0.0), 0.0)
    node = tl.where(sparse, state, 0)
    while node >= 0:
        p_node = p_states + node * STATE_WORDS
        begin = tl.where(sparse, tl.load(p_node + ARC_BEGIN), 0)
        end = tl.where(sparse, tl.load(p_node + ARC_END), vocab_size)
        while begin < end:
            places = begin + lanes
            inside = places < end
            tokens = tl.where(
                sparse,
                tl.load(p_arcs + places * ARC_WORDS + TOKEN, places < tl.where(sparse, end, 0), 0),
                places,
            )
            _, scores = look_up(p_states + zeros, p_arcs + zeros, state + zeros, tokens, inside, unk_score, 1)
            best = tl.where(inside, tl.maximum(best, scores), best)
            begin += LANES
        node = tl.where(node == 0, -1, tl.load(p_node + FAIL))
    return tl.max(best)
