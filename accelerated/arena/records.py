"""The int32 records that both backends read. A float32 field holds the float's bits.

State and arc numbers inside a record count from the start of their own model, so a model moves by a plain
copy and only its slot has to change.
"""

from enum import IntEnum
from typing import NamedTuple

from torch import Tensor

# One slot for each model id. A free slot is all zeros, so that no state is inside it.
STATE_COUNT, STATE_OFFSET, ARC_OFFSET, ROOT_ARC_COUNT, ALPHA, UNK_SCORE, ARC_COUNT, EOS_RULE = range(8)
SLOT_WORDS = 8

# FAIL is the first of FAIL_HOPS words: fail(u), fail(fail(u)) and so on. A small batch is bound by the
# latency of dependent loads, and these fetch a short failure chain in one round instead of one for each link.
#
# ROOT_BITS and ROOT_RANK are not about the state. In state n they index the root's arcs for the 32 tokens
# from 32 n: a bit for each that has an arc, and the number of arcs before them. Spread over the states,
# the index needs no table of its own, and its size follows the model's rather than the vocabulary's.
ARC_BEGIN, ARC_END, ROOT_BITS, ROOT_RANK, BACK, FINAL, FAIL = range(7)
FAIL_HOPS = 4
STATE_WORDS = FAIL + FAIL_HOPS

# A state's arcs are adjacent and sorted by token. The root's come first.
TOKEN, TARGET, WEIGHT = range(3)
ARC_WORDS = 3


class EosRule(IntEnum):
    """What the `eos_id` column scores, and where it leads. The values are part of the saved format."""

    FINAL_TO_ROOT = 0
    BEST_PLUS_FINAL = 1
    FINAL_IN_PLACE = 2


class Tables(NamedTuple):
    """An arena's records: [slots, SLOT_WORDS], [states, STATE_WORDS] and [arcs, ARC_WORDS]."""

    slots: Tensor
    states: Tensor
    arcs: Tensor
