"""`step` and `boost_` for a few rows on a CPU, one row at a time.

Here a plain loop beats array operations over the batch: `step` escapes their fixed cost for every token, and
`boost_` finishes each row of logits while it is in cache.
"""

from bisect import bisect_left

import numpy as np
import torch
from torch import Tensor

from . import records
from .arrays import NumpyOps
from .chains import find_slots
from .records import Tables

MAX_ROWS = 64


def step(tables: Tables, vocab_size: int, states: Tensor, tokens: Tensor, model_ids: Tensor) -> Tensor:
    begins, ends, fails = _columns(tables.states, records.ARC_BEGIN, records.ARC_END, records.FAIL)
    arc_tokens, targets = _columns(tables.arcs, records.TOKEN, records.TARGET)

    def follow(state: int, token: int, state_offset: int, arc_offset: int) -> int:
        while True:
            end = arc_offset + ends[state_offset + state]
            place = bisect_left(arc_tokens, token, arc_offset + begins[state_offset + state], end)
            if place < end and arc_tokens[place] == token:
                return targets[place]
            if state == 0:
                return 0
            state = fails[state_offset + state]

    results = []
    slots = find_slots(NumpyOps(), tables.slots, model_ids.numpy())
    for slot, state, row in zip(slots.tolist(), states.tolist(), tokens.tolist(), strict=True):
        if not 0 <= state < slot[records.STATE_COUNT]:
            results.append(-1)
            continue
        for token in row:
            if 0 <= token < vocab_size:
                state = follow(state, token, slot[records.STATE_OFFSET], slot[records.ARC_OFFSET])
        results.append(state)
    return states.new_tensor(results)


def boost_(tables: Tables, logits: Tensor, states: Tensor, model_ids: Tensor) -> None:
    """For [B, V] float32 logits, with no eos column."""
    begins, ends, fails = _columns(tables.states, records.ARC_BEGIN, records.ARC_END, records.FAIL)
    backs = tables.states.numpy().view(np.float32)[:, records.BACK]
    arcs = tables.arcs.numpy()
    arc_tokens, weights = arcs[:, records.TOKEN], arcs.view(np.float32)[:, records.WEIGHT]
    slots = find_slots(NumpyOps(), tables.slots, model_ids.numpy())
    floats = slots.view(np.float32)[:, [records.ALPHA, records.UNK_SCORE]]

    rows = zip(logits.detach().numpy(), states.tolist(), slots.tolist(), floats, strict=True)
    for row, state, slot, (alpha, unk_score) in rows:
        if not 0 <= state < slot[records.STATE_COUNT]:
            continue
        backoff, patches, arc_offset = np.float32(0.0), [], slot[records.ARC_OFFSET]
        while state >= 0:
            place = slot[records.STATE_OFFSET] + state
            if begins[place] < ends[place]:
                span = slice(arc_offset + begins[place], arc_offset + ends[place])
                columns = arc_tokens[span].astype(np.intp)
                patches.append((columns, row[columns] + (backoff + weights[span]) * alpha))
            backoff += backs[place]
            state = fails[place] if state else -1
        row += (backoff + unk_score) * alpha
        for columns, values in reversed(patches):
            row[columns] = values
    torch.autograd.graph.increment_version(logits)


def _columns(table: Tensor, *fields: int) -> list[memoryview]:
    """Views that give plain ints, which NumPy's own indexing is several times slower to do."""
    words = table.numpy().reshape(-1).data
    return [words[field :: table.shape[1]] for field in fields]
