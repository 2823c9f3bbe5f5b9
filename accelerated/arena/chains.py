"""The failure chains of a batch, and the scores and next states that they imply.

A row is one default score, and the few arcs on its state's failure chain. All the chains are handled at
once, so the number of operations hardly depends on the batch or the vocabulary.
"""

from typing import NamedTuple

from torch import Tensor

from . import records
from .arrays import Array, Ops
from .records import EosRule, Tables


class SparseRows(NamedTuple):
    """Scores before alpha: a default for each row, and the cells that depart from it."""

    default_scores: Array  # [B]
    rows: Array  # [cells]
    tokens: Array  # [cells]
    scores: Array  # [cells]
    targets: Array  # [cells]


def find_slots(ops: Ops, slots: Tensor, model_ids: Array) -> Array:
    """[B, SLOT_WORDS]: each id's slot, or a free one for an id outside the table."""
    known = (model_ids >= 0) & (model_ids < slots.shape[0])
    return ops.rows(ops.view(slots), model_ids * known) * known[:, None]


class Chains:
    """Each row's chain as D levels, from the root to its state. Unused levels and dead rows have no arcs."""

    def __init__(self, ops: Ops, tables: Tables, vocab_size: int, states: Array, model_ids: Array) -> None:
        xp, state_table = ops.xp, ops.view(tables.states)
        self.ops, self.vocab_size, self.arc_table = ops, vocab_size, ops.view(tables.arcs)
        self.slots = slots = find_slots(ops, tables.slots, model_ids)
        self.live = (states >= 0) & (states < slots[:, records.STATE_COUNT])
        self.alphas = self._floats(slots, records.ALPHA)

        # A dead row follows a root, or the zeros of an empty table, so its chain ends at once.
        offsets = slots[:, records.STATE_OFFSET, None]
        self.states = states * self.live
        hops = [self.states[:, None]]
        while len(hops) == 1 or hops[-1][:, -1].any():
            hops.append(ops.rows(state_table, offsets + hops[-1][:, -1:])[:, 0, records.FAIL :])
        nodes = xp.fliplr(xp.concatenate(hops, axis=1))
        self.words = ops.rows(state_table, offsets + nodes)  # [B, D, STATE_WORDS]

        used = nodes != 0
        used[:, 0] = self.live  # A short chain repeats the root, which counts only at the first level.
        begins = self.words[..., records.ARC_BEGIN]
        self.arc_counts = (self.words[..., records.ARC_END] - begins) * used  # [B, D]
        self.arc_begins = begins + slots[:, records.ARC_OFFSET, None]  # [B, D]

    def sparse_rows(self, distinct: bool) -> SparseRows:
        """Of the levels that offer a cell the deepest wins. Unless `distinct`, losers may come before it."""
        ops, xp = self.ops, self.ops.xp
        batch_size, depth = self.arc_counts.shape
        # Not cumsum: Torch's adds in another order, or in float64.
        backs = self._floats(self.words, records.BACK)
        backoffs = xp.zeros_like(backs)
        for level in reversed(range(depth - 1)):
            backoffs[:, level] = backoffs[:, level + 1] + backs[:, level + 1]

        counts = self.arc_counts.reshape(-1)
        levels = ops.repeat(ops.arange(batch_size * depth), counts)
        order = ops.arange(len(levels))
        places = order + (self.arc_begins.reshape(-1) + counts - counts.cumsum(0))[levels]
        if distinct or not ops.last_write_wins:
            cells = levels // depth * self.vocab_size + self.arc_table[:, records.TOKEN][places]
            # Only the offered cells of this table are ever touched, which is much cheaper than a sort.
            last_offers = ops.empty_integers(batch_size * self.vocab_size)
            last_offers[cells] = order
            ops.maximum_at(last_offers, cells, order)
            wins = last_offers[cells] == order
            levels, places = levels[wins], places[wins]

        arcs = ops.rows(self.arc_table, places)
        return SparseRows(
            default_scores=backoffs[:, 0] + self._floats(self.slots, records.UNK_SCORE),
            rows=levels // depth,
            tokens=arcs[:, records.TOKEN],
            scores=backoffs.reshape(-1)[levels] + self._floats(arcs, records.WEIGHT),
            targets=ops.widen(arcs[:, records.TARGET]),
        )

    def eos_column(self, sparse: SparseRows) -> tuple[Array, Array]:
        """From distinct cells, [B] scores before alpha and [B] next states. Dead rows' mean nothing."""
        xp, rules = self.ops.xp, self.slots[:, records.EOS_RULE]
        has_default = xp.bincount(sparse.rows, minlength=len(rules)) < self.vocab_size
        best = xp.where(has_default & (sparse.default_scores > 0), sparse.default_scores, 0.0)
        self.ops.maximum_at(best, sparse.rows, sparse.scores)
        finals = self._floats(self.words[:, -1], records.FINAL)
        scores = xp.where(rules == EosRule.BEST_PLUS_FINAL.value, best + finals, finals)
        return scores, self.states * (rules != EosRule.FINAL_TO_ROOT.value)

    def next_states(self, tokens: Array) -> Array:
        """[B]: where each row's token leads, or -1 in a dead row."""
        xp, arc_tokens, wanted = self.ops.xp, self.arc_table[:, records.TOKEN], tokens[:, None]

        # A binary search at every level at once, for the last arc whose token is not above the wanted one.
        has_arcs = self.arc_counts > 0
        places = self.arc_begins * has_arcs
        lasts = (places + self.arc_counts - 1) * has_arcs
        for bit in reversed(range(max(int(self.arc_counts.max()) - 1, 0).bit_length())):
            probes = xp.minimum(places + (1 << bit), lasts)
            places = xp.where(arc_tokens[probes] <= wanted, probes, places)

        found = has_arcs & (arc_tokens[places] == wanted)
        deepest = (self.ops.arange(len(tokens)), (found * (self.ops.arange(found.shape[1]) + 1)).argmax(1))
        targets = self.arc_table[:, records.TARGET][places[deepest]] * found[deepest]
        is_token = (tokens >= 0) & (tokens < self.vocab_size)
        return xp.where(self.live, xp.where(is_token, targets, self.states), -1)

    def _floats(self, words: Array, field: int) -> Array:
        return words.view(self.ops.xp.float32)[..., field]
