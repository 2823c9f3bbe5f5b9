"""What the kernels share: the record layout, opening a row, and looking tokens up."""

# ruff: noqa: ANN001, ANN201
# pyright: reportCallIssue=false, reportOperatorIssue=false

import triton
import triton.language as tl
from triton import knobs

from .. import records

# A kernel can read a global only if it is a constexpr.
STATE_COUNT = tl.constexpr(records.STATE_COUNT)
STATE_OFFSET = tl.constexpr(records.STATE_OFFSET)
ARC_OFFSET = tl.constexpr(records.ARC_OFFSET)
ROOT_ARC_COUNT = tl.constexpr(records.ROOT_ARC_COUNT)
ALPHA = tl.constexpr(records.ALPHA)
UNK_SCORE = tl.constexpr(records.UNK_SCORE)
EOS_RULE = tl.constexpr(records.EOS_RULE)
SLOT_WORDS = tl.constexpr(records.SLOT_WORDS)
ARC_BEGIN = tl.constexpr(records.ARC_BEGIN)
ARC_END = tl.constexpr(records.ARC_END)
ROOT_BITS = tl.constexpr(records.ROOT_BITS)
ROOT_RANK = tl.constexpr(records.ROOT_RANK)
BACK = tl.constexpr(records.BACK)
FINAL = tl.constexpr(records.FINAL)
FAIL = tl.constexpr(records.FAIL)
STATE_WORDS = tl.constexpr(records.STATE_WORDS)
TOKEN = tl.constexpr(records.TOKEN)
TARGET = tl.constexpr(records.TARGET)
WEIGHT = tl.constexpr(records.WEIGHT)
ARC_WORDS = tl.constexpr(records.ARC_WORDS)

# Tiles start at an address that is a multiple of this many elements, whatever the length of a row. With an
# odd vocabulary, tiles that started at round columns could not use wide stores.
ALIGN = tl.constexpr(32)

_INTERPRETED = tl.constexpr(knobs.runtime.interpret)


@triton.jit
def open_row(p_slots, p_states, p_arcs, num_slots, model_id, state):
    """Whether a row is live, its state (0 if not), and pointers to its slot and its model's records."""
    known = (model_id >= 0) & (model_id < num_slots)
    p_slot = p_slots + tl.where(known, model_id, 0) * SLOT_WORDS
    live = known & (state >= 0) & (state < tl.load(p_slot + STATE_COUNT))
    p_states += tl.load(p_slot + STATE_OFFSET) * STATE_WORDS
    p_arcs += tl.load(p_slot + ARC_OFFSET) * ARC_WORDS
    return live, tl.where(live, state, 0).to(tl.int32), p_slot, p_states, p_arcs


@triton.jit
def arcs_near(begin, end, start, stop, vocab_size):
    """Narrow a state's arcs to those that can have a token in [start, stop), since tokens strictly rise.

    This is exact for a state with an arc for every token, such as an n-gram LM's root.
    """
    return tl.maximum(begin, end - (vocab_size - start)), tl.minimum(end, begin + stop)


@triton.jit
def look_up(p_states, p_arcs, nodes, tokens, active, unk_scores, WAYS: tl.constexpr):
    """For each active lane, the next state and the score before alpha of its token at its node."""
    targets = tl.full(nodes.shape, 0, tl.int32)
    backoffs = tl.full(nodes.shape, 0, tl.float32)
    weights = backoffs + unk_scores
    while tl.max(active.to(tl.int32)) > 0:
        p_nodes = p_states + nodes * STATE_WORDS
        low = tl.load(p_nodes + ARC_BEGIN, active, 0)
        end = tl.load(p_nodes + ARC_END, active, 0)
        backs = tl.load(p_nodes + BACK, active, 0).to(tl.float32, bitcast=True)
        fails = tl.load(p_nodes + FAIL, active, 0)

        # Find the first arc whose token is not below the lane's, with WAYS probes in each round.
        high = end
        while tl.max(high - low) > 0:
            gaps = (high - low) // (WAYS + 1) + 1
            probes = (low - 1)[:, None] + gaps[:, None] * tl.arange(1, WAYS + 1)[None, :]
            probed = tl.load(p_arcs[:, None] + probes * ARC_WORDS + TOKEN, probes < high[:, None], 0x7FFFFFFF)
            low += gaps * tl.sum((probed < tokens[:, None]).to(tl.int32), 1)
            high = tl.minimum(high, low + gaps - 1)

        p_found, inside = p_arcs + low * ARC_WORDS, low < end
        hit = inside & (tl.load(p_found + TOKEN, inside, 0) == tokens)
        targets = tl.where(hit, tl.load(p_found + TARGET, inside, 0), targets)
        weights = tl.where(hit, tl.load(p_found + WEIGHT, inside, 0).to(tl.float32, bitcast=True), weights)
        active = active & ~hit & (nodes != 0)
        backoffs += tl.where(active, backs, 0.0)
        nodes = fails
    return targets, backoffs + weights


@triton.jit
def add_rounded(logits, scores):
    """`logits + scores` in float32, rounded once to the type of `logits`."""
    if _INTERPRETED and logits.dtype == tl.bfloat16:
        # By hand, because the interpreter's own conversion does not round to nearest even.
        total = (logits.to(tl.int16, bitcast=True).to(tl.int32) << 16).to(tl.float32, bitcast=True) + scores
        bits = total.to(tl.int32, bitcast=True)
        rounded = tl.where(total != total, 0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)
        result = rounded.to(tl.int16).to(tl.bfloat16, bitcast=True)
    else:
        result = (logits.to(tl.float32) + scores).to(logits.dtype)
    return result
