"""Faults in the trees, the store and the Torch backend."""

from .fault import Fault, Patch

FAULTS = (
    Fault(
        "negative-offsets",
        "arena.offsets-non-negative",
        "torch",
        "NeMo's fault: closing a hole at offset 0 shifts the free slots too.",
        [
            Patch(
                "arena/account.py",
                "searchsorted(self.slots[:, records.STATE_OFFSET])",
                'searchsorted(self.slots[:, records.STATE_OFFSET], "right")',
            )
        ],
    ),
    Fault(
        "stale-descriptor",
        "arena.free-slots-empty",
        "torch",
        "A removal clears only the state count.",
        [Patch("arena/store.py", "slots[model_id].zero_()", "slots[model_id, records.STATE_COUNT].zero_()")],
    ),
    Fault(
        "arc-offsets-not-shifted",
        "arena.extents-in-bounds",
        "torch",
        "Compaction moves the arcs and keeps their old offsets.",
        [Patch("arena/account.py", "records.ARC_OFFSET] -= shifts[:, 3]", "records.ARC_OFFSET] -= 0")],
    ),
    Fault(
        "holes-in-removal-order",
        "arena.layout-matches-oracle",
        "torch",
        "Holes are closed in order of removal, not of offset.",
        [Patch("arena/store.py", "sorted(account.holes)", "list(account.holes)")],
    ),
    Fault(
        "compaction-skips-arcs",
        "arena.survivors-unchanged",
        "torch",
        "Compaction slides the arcs by the states' holes.",
        [
            Patch(
                "arena/store.py",
                "[hole[2:] for hole in holes], account.arc_end",
                "[hole[:2] for hole in holes], account.arc_end",
            )
        ],
    ),
    Fault(
        "growth-loses-a-record",
        "arena.survivors-unchanged",
        "torch",
        "Growth copies one record too few.",
        [Patch("arena/store.py", "new[:rows] = old[:rows]", "new[:rows][:-1] = old[:rows][:-1]")],
    ),
    Fault(
        "id-never-freed",
        "arena.slot-reuse",
        "torch",
        "A removed id does not return to the free list.",
        [
            Patch(
                "arena/account.py",
                "heapq.heappush(self.free_ids, model_id)",
                "self.free_ids.append(len(self.slots))",
            )
        ],
    ),
    Fault(
        "has-models-sticks",
        "arena.has-models",
        "torch",
        "`has_models` looks at the end of the store, which a hole keeps above 0.",
        [
            Patch(
                "arena/arena.py",
                "return self._store.account.live_models > 0",
                "return self._store.account.state_end > 0",
            )
        ],
    ),
    Fault(
        "slot-growth-unreported",
        "arena.callbacks-on-move",
        "torch",
        "The slot table is left out of the addresses that are watched.",
        [Patch("arena/store.py", "in self._buffers.values() if", "in self.tables[1:] if")],
    ),
    Fault(
        "compaction-replaces-slots",
        "arena.callbacks-on-move",
        "torch",
        "Compaction swaps in a new slot table and tells nobody.",
        [
            Patch(
                "arena/store.py",
                "slots.copy_(torch.from_numpy(account.slots), non_blocking=True)",
                "self.slots = torch.tensor(account.slots, device=slots.device)",
            )
        ],
    ),
    Fault(
        "grows-before-compacting",
        "arena.reserve-holds",
        "torch",
        "Holes count as used, so churn outgrows the reserve.",
        [
            Patch(
                "arena/store.py",
                "account.live_states + num_states, account.live_arcs",
                "account.state_end + num_states, account.live_arcs",
            )
        ],
    ),
    Fault(
        "slot-count-baked-in",
        "arena.graph-replay-current",
        "cuda",
        "Kernels get only the slots in use, and a graph keeps that number.",
        [
            Patch(
                "arena/arena.py",
                "tables = store.tables\n",
                "tables = store.tables._replace(slots=store.slots[: store.account.id_end() or 1])\n",
            )
        ],
    ),
    Fault(
        "alpha-checked-late",
        "arena.refusal-changes-nothing",
        "torch",
        "Alpha is checked after the model has been stored.",
        [
            Patch("arena/arena.py", '        alpha = finite_real("alpha", alpha)\n', ""),
            Patch(
                "arena/arena.py",
                "        return model_id\n",
                '        finite_real("alpha", alpha)\n        return model_id\n',
            ),
        ],
    ),
    Fault(
        "full-arena-leaks-id",
        "arena.refusal-changes-nothing",
        "torch",
        "The id is taken before it is known that the model fits.",
        [
            Patch("arena/store.py", "        account.take_id()\n", "        account.find_free_ids()\n"),
            Patch(
                "arena/store.py",
                "model_id = account.next_id()\n",
                "model_id = account.next_id()\n        del account.free_ids[:1]\n",
            ),
        ],
    ),
    Fault(
        "saved-in-id-order",
        "arena.state-dict-round-trip",
        "torch",
        "Models are saved by id, so their order of arrival is lost.",
        [
            Patch(
                "arena/snapshot.py",
                "model_ids[np.argsort(slots[model_ids, records.STATE_OFFSET])]",
                "np.sort(model_ids)",
            )
        ],
    ),
    Fault(
        "load-forgets-live-ids",
        "arena.state-dict-round-trip",
        "torch",
        "After a load every id counts as free, so an add overwrites a model.",
        [Patch("arena/store.py", "        self.account.find_free_ids()\n", "")],
    ),
    Fault(
        "sentinel-reads-last-slot",
        "arena.sentinel-rows-zero",
        "torch",
        "Id -1 indexes the slot table from its end.",
        [Patch("arena/chains.py", "(model_ids >= 0)", "(model_ids >= -1)")],
    ),
    Fault(
        "boost-touches-dead-rows",
        "arena.sentinel-rows-zero",
        "torch",
        "`boost_` adds +0.0 to rows without a model, which turns -0.0 into +0.0.",
        [Patch("arena/torch_backend.py", "patches.append((~chains.live, bits[~chains.live]))", "pass")],
    ),
    Fault(
        "state-bound-off-by-one",
        "arena.dead-ids-fail-closed",
        "torch",
        "The state just past a tree's end is accepted.",
        [
            Patch(
                "arena/chains.py",
                "(states < slots[:, records.STATE_COUNT])",
                "(states <= slots[:, records.STATE_COUNT])",
            )
        ],
    ),
    Fault(
        "one-failure-hop",
        "arena.scores-match-oracle",
        "torch",
        "A failure link is searched for one hop only.",
        [Patch("arena/trie.py", "retry = ~found & (suffixes != 0)", "retry = found & ~found")],
    ),
    Fault(
        "weights-in-float32",
        "arena.scores-match-oracle",
        "torch",
        "Depth gains are summed in float32.",
        [Patch("arena/scoring.py", "np.cumsum(gains)", "np.cumsum(gains, dtype=np.float32)")],
    ),
    Fault(
        "eos-not-clamped",
        "arena.scores-match-oracle",
        "torch",
        "NeMo's eos rule ignores the score of unlisted tokens.",
        [Patch("arena/chains.py", "has_default & (sparse.default_scores > 0)", "has_default & False")],
    ),
    Fault(
        "half-rounded-twice",
        "arena.fused-matches-dense",
        "torch",
        "`boost_` rounds the score to half precision before adding it.",
        [
            Patch(
                "arena/torch_backend.py",
                "logits += default_scores[:, None]",
                "logits += default_scores[:, None].to(logits.dtype)",
            )
        ],
    ),
    Fault(
        "step-skips-failure-links",
        "arena.fused-matches-dense",
        "torch",
        "`step` falls straight back to the root.",
        [Patch("arena/row_loops.py", "state = fails[state_offset + state]", "state = 0")],
    ),
    Fault(
        "step-never-ends",
        "arena.fused-matches-dense",
        "torch",
        "`step` follows the root's failure link to itself for ever.",
        [Patch("arena/row_loops.py", "if state == 0:", "if state < 0:")],
    ),
    Fault(
        "step-reads-first-token",
        "arena.step-reads-text",
        "torch",
        "`step` reads only the first of [B, T] tokens.",
        [Patch("arena/arena.py", "states, tokens, model_ids)\n", "states, tokens[:, :1], model_ids)\n")],
    ),
    Fault(
        "step-takes-blanks",
        "arena.step-reads-text",
        "torch",
        "In a small batch, a blank ends a match like a token that is in no phrase.",
        [Patch("arena/row_loops.py", "if 0 <= token < vocab_size:", "if 0 <= token:")],
    ),
    Fault(
        "batched-step-takes-padding",
        "arena.step-reads-text",
        "torch",
        "In a large batch, a negative token ends a match.",
        [Patch("arena/chains.py", "is_token = (tokens >= 0) & ", "is_token = ")],
    ),
    Fault(
        "alphas-all-zero",
        "arena.alphas-follow-ids",
        "torch",
        "`get_alphas` returns zeros.",
        [Patch("arena/arena.py", "[:, records.ALPHA].contiguous()", "[:, records.ALPHA] * 0 + 0")],
    ),
    Fault(
        "alpha-of-clamped-id",
        "arena.alphas-follow-ids",
        "torch",
        "`get_alphas` gives a stream with no list the alpha of id 0.",
        [
            Patch(
                "arena/arena.py",
                "self._store.slots, model_ids)",
                "self._store.slots, model_ids.clamp(min=0))",
            )
        ],
    ),
    Fault(
        "last-duplicate-wins",
        "tree.order-free",
        "torch",
        "Of duplicate phrases the last one counts, not the strongest.",
        [Patch("arena/scoring.py", "np.maximum.at(highest, ends, strengths)", "highest[ends] = strengths")],
    ),
    Fault(
        "no-refund-at-eos",
        "tree.abandoned-match-nets-zero",
        "torch",
        "An unfinished match keeps its bonus at the end of the text.",
        [Patch("arena/scoring.py", "final=-open_bonus", "final=0 * open_bonus")],
    ),
    Fault(
        "longer-phrase-hides-suffix",
        "tree.unspoken-phrase-inert",
        "torch",
        "A phrase that ends inside a longer match earns nothing.",
        [Patch("arena/scoring.py", " + won[trie.fails[level]]", "")],
    ),
)
