"""Scoring with Torch operations, on any device. It reads sizes back, so a CUDA graph cannot capture it.

A row is one default score, and the few arcs on its state's failure chain. All the chains of a batch are
handled at once, so the number of operations hardly depends on the batch or the vocabulary.
"""

from bisect import bisect_left
from typing import NamedTuple

import torch
from torch import Tensor

from . import records
from .records import EosRule, Tables

# Up to about this many rows, a plain loop costs less than the fixed overhead of the tensor operations.
_SCALAR_STEP_ROWS = 128


class _Chains(NamedTuple):
    """Each row's failure chain as D levels, from its state to the root. Unused levels have no arcs."""

    live: Tensor  # [B]
    slots: Tensor  # [B, SLOT_WORDS]
    states: Tensor  # [B, D, STATE_WORDS]
    arc_begins: Tensor  # [B, D] Places in the arc table.
    arc_counts: Tensor  # [B, D]


class _Rows(NamedTuple):
    """Sparse rows, before alpha. A cell that several levels offer is repeated, with the deepest's values."""

    default_scores: Tensor  # [B]
    rows: Tensor  # [cells]
    tokens: Tensor  # [cells]
    scores: Tensor  # [cells]
    targets: Tensor  # [cells]
    is_deepest: Tensor  # [cells]


def advance(
    tables: Tables, vocab_size: int, states: Tensor, model_ids: Tensor, eos_id: int | None
) -> tuple[Tensor, Tensor]:
    chains = _follow_chains(tables, states, model_ids)
    sparse = _sparse_rows(tables, vocab_size, chains)
    alphas = _floats(chains.slots, records.ALPHA)
    shape = (len(states), vocab_size)

    scores = alphas.new_empty(shape)
    scores.copy_(torch.where(chains.live, sparse.default_scores * alphas, 0.0)[:, None])
    next_states = states.new_empty(shape)
    next_states.copy_((chains.live.long() - 1)[:, None])
    cells = torch.add(sparse.tokens, sparse.rows, alpha=vocab_size)
    scores.view(-1).scatter_(0, cells, sparse.scores * alphas.index_select(0, sparse.rows))
    next_states.view(-1).scatter_(0, cells, sparse.targets.long())

    if eos_id is not None:
        stays = chains.slots[:, records.EOS_RULE] != EosRule.FINAL_TO_ROOT
        scores[:, eos_id] = torch.where(chains.live, _eos_scores(vocab_size, chains, sparse) * alphas, 0.0)
        next_states[:, eos_id] = torch.where(chains.live, states * stays, -1)
    return scores, next_states


@torch.inference_mode()  # Lets it write to any tensor: one made in that mode, or one that requires grad.
def boost_(
    tables: Tables, vocab_size: int, logits: Tensor, states: Tensor, model_ids: Tensor, eos_id: int | None
) -> None:
    chains = _follow_chains(tables, states, model_ids)
    sparse = _sparse_rows(tables, vocab_size, chains)
    alphas = _floats(chains.slots, records.ALPHA)
    logits = logits[:, :vocab_size]

    # Cells that the dense addition must not decide are worked out first and written last, in this order.
    cells = (sparse.rows, sparse.tokens)
    patches: list[tuple[tuple[Tensor | slice | int, ...], Tensor]] = [
        (cells, logits[cells] + sparse.scores * alphas[sparse.rows])
    ]
    if eos_id is not None:
        patches.append(
            ((slice(None), eos_id), logits[:, eos_id] + _eos_scores(vocab_size, chains, sparse) * alphas)
        )
    dead_rows = (~chains.live).nonzero(as_tuple=True)
    patches.append((dead_rows, logits[dead_rows]))

    logits += (sparse.default_scores * alphas)[:, None]
    for index, values in patches:
        logits[index] = values.to(logits.dtype)


def step(tables: Tables, vocab_size: int, states: Tensor, tokens: Tensor, model_ids: Tensor) -> Tensor:
    if states.is_cpu and len(states) <= _SCALAR_STEP_ROWS:
        return _step_row_by_row(tables, vocab_size, states, tokens, model_ids)
    # Skipping a token is how a dead row gets its -1 when there are none.
    for column in tokens.unbind(1) or [torch.full_like(states, -1)]:
        states = _step_all_rows(tables, vocab_size, states, column, model_ids)
    return states


def _step_row_by_row(
    tables: Tables, vocab_size: int, states: Tensor, tokens: Tensor, model_ids: Tensor
) -> Tensor:
    state_words, arc_words = (table.numpy().reshape(-1).data for table in (tables.states, tables.arcs))
    begins, ends, fails = (
        state_words[field :: records.STATE_WORDS]
        for field in (records.ARC_BEGIN, records.ARC_END, records.FAIL)
    )
    arc_tokens, targets = (arc_words[field :: records.ARC_WORDS] for field in (records.TOKEN, records.TARGET))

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
    for slot, state, row in zip(
        find_slots(tables, model_ids).tolist(), states.tolist(), tokens.tolist(), strict=True
    ):
        if not 0 <= state < slot[records.STATE_COUNT]:
            results.append(-1)
            continue
        for token in row:
            if 0 <= token < vocab_size:
                state = follow(state, token, slot[records.STATE_OFFSET], slot[records.ARC_OFFSET])
        results.append(state)
    return states.new_tensor(results)


def _step_all_rows(
    tables: Tables, vocab_size: int, states: Tensor, tokens: Tensor, model_ids: Tensor
) -> Tensor:
    chains = _follow_chains(tables, states, model_ids)
    arc_tokens, wanted = tables.arcs[:, records.TOKEN], tokens[:, None]

    # A binary search at every level at once, for the last arc whose token is not above the wanted one.
    has_arcs = chains.arc_counts > 0
    places = chains.arc_begins * has_arcs
    lasts = (places + chains.arc_counts - 1) * has_arcs
    for bit in reversed(range(max(int(chains.arc_counts.max()) - 1, 0).bit_length())):
        probes = torch.minimum(places + (1 << bit), lasts)
        places = torch.where(arc_tokens[probes] <= wanted, probes, places)

    found, level = (has_arcs & (arc_tokens[places] == wanted)).max(dim=1, keepdim=True)
    targets = (tables.arcs[:, records.TARGET][places.gather(1, level)] * found)[:, 0]
    is_token = (tokens >= 0) & (tokens < vocab_size)
    return torch.where(chains.live, torch.where(is_token, targets, states), -1)


def find_slots(tables: Tables, model_ids: Tensor) -> Tensor:
    """[B, SLOT_WORDS]: each id's slot, or a free one for an id outside the table."""
    inside = model_ids.clamp(0, len(tables.slots) - 1)
    return tables.slots.index_select(0, inside) * (inside == model_ids)[:, None]


def _floats(words: Tensor, field: int) -> Tensor:
    return words.view(torch.float32).select(-1, field)


def _follow_chains(tables: Tables, states: Tensor, model_ids: Tensor) -> _Chains:
    slots = find_slots(tables, model_ids)
    live = (states >= 0) & (states < slots[:, records.STATE_COUNT])
    offsets = slots[:, records.STATE_OFFSET]

    # A dead row follows a root, or the zeros of an empty table, so its chain ends at once.
    last = states * live
    hops = [last[:, None]]
    while len(hops) == 1 or last.any():
        hops.append(tables.states.index_select(0, offsets + last)[:, records.FAIL :])
        last = hops[-1][:, -1]
    nodes = torch.cat(hops, dim=1)
    words = tables.states.index_select(0, (nodes + offsets[:, None]).view(-1)).view(*nodes.shape, -1)

    used = nodes != 0
    used[:, -1] = live  # A short chain repeats the root, which counts only at the last level.
    begins = words.select(2, records.ARC_BEGIN).long()
    counts = (words.select(2, records.ARC_END) - begins) * used
    return _Chains(live, slots, words, begins + slots[:, records.ARC_OFFSET, None], counts)


def _sparse_rows(tables: Tables, vocab_size: int, chains: _Chains) -> _Rows:
    batch_size, depth = chains.arc_counts.shape
    # Not cumsum, which adds in float64 on a CPU and in another order on a GPU.
    backs = _floats(chains.states, records.BACK).unbind(1)
    backoffs = [torch.zeros_like(backs[0])]
    for back in backs[:-1]:
        backoffs.append(backoffs[-1] + back)

    counts = chains.arc_counts.view(-1)
    levels = torch.repeat_interleave(counts)
    order = torch.arange(len(levels), device=levels.device)
    shifts = chains.arc_begins.view(-1) + counts - counts.cumsum(0)
    arcs = tables.arcs.index_select(0, order + shifts.index_select(0, levels))
    scores = torch.stack(backoffs, dim=1).view(-1).index_select(0, levels) + _floats(arcs, records.WEIGHT)
    rows, tokens = levels.div(depth, rounding_mode="trunc"), arcs[:, records.TOKEN].long()

    # Only the listed cells of this table are ever touched, which is much cheaper than sorting them.
    cells = torch.add(tokens, rows, alpha=vocab_size)
    first_offers = order.new_empty(batch_size * vocab_size)
    deepest = first_offers.scatter_reduce_(0, cells, order, "amin", include_self=False).gather(0, cells)
    return _Rows(
        default_scores=backoffs[-1] + _floats(chains.slots, records.UNK_SCORE),
        rows=rows,
        tokens=tokens,
        scores=scores.gather(0, deepest),
        targets=arcs[:, records.TARGET].gather(0, deepest),
        is_deepest=deepest == order,
    )


def _eos_scores(vocab_size: int, chains: _Chains, sparse: _Rows) -> Tensor:
    """[B]: the eos column before alpha."""
    listed = sparse.rows.new_zeros(len(chains.live)).scatter_add_(0, sparse.rows, sparse.is_deepest.long())
    best = torch.where(listed < vocab_size, sparse.default_scores.clamp(min=0.0), 0.0)
    best.scatter_reduce_(0, sparse.rows, sparse.scores, "amax")
    finals = _floats(chains.states[:, 0], records.FINAL)
    return torch.where(chains.slots[:, records.EOS_RULE] == EosRule.BEST_PLUS_FINAL, best + finals, finals)
