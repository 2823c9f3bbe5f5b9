"""Puts `DenseStore` behind the arena protocol. The subject is `store_adapter:Subject`."""

from collections.abc import Callable

import numpy as np
from dense_store import DenseStore

from bystander.properties import Batch, Built, Layout, PhraseList, Slot, Table
from bystander.reference import Extent, Tree, next_node, score_row


class Arena:
    def __init__(self, vocab_size: int) -> None:
        self.store = DenseStore(vocab_size)

    def add(self, tree: tuple[np.ndarray, np.ndarray], alpha: float) -> int:
        return self.store.add(*tree, alpha)

    def remove(self, model_id: int, *, as_tensor: bool = False) -> None:
        self.store.remove(model_id)

    def has_models(self) -> bool:
        return any(self.store.slots)

    def root_state(self) -> int:
        return 0

    def advance(self, batch: Batch) -> Table:
        rows = list(map(self.store.row, batch.model_ids, batch.states))
        return Table([scores.tolist() for scores, _ in rows], [targets.tolist() for _, targets in rows])

    def layout(self) -> Layout:
        slots = [Slot(slot is not None, 0.0, Extent(*slot or ())) for slot in self.store.slots]
        return Layout(slots, state_capacity=len(self.store.scores), arc_capacity=0)


class Subject:
    features = frozenset({"layout", "finite-alpha"})
    scorings = ("exact", "nemo")

    def comparable(self, phrases: PhraseList) -> PhraseList:
        """A dense table is meant for short lists."""
        return phrases if len(phrases.phrases) < 10 else PhraseList(phrases.phrases[:9])

    def build(self, phrases: PhraseList, vocab_size: int) -> Built:
        """The store has no tree builder of its own, so the oracle fills its tables."""
        tree = Tree(phrases.phrases, vocab_size, **phrases.options())
        states = {node: state for state, node in enumerate(sorted(tree.nodes))}
        targets = np.zeros((len(states), vocab_size), np.int64)
        for token in {node[-1] for node in states if node}:
            targets[:, token] = [states[next_node(tree, node, token)] for node in states]
        scores = np.array([score_row(tree, node) for node in states], np.float32)
        return Built((scores, targets), state_count=len(states))

    def new_arena(self, vocab_size: int, on_move: Callable[[], None], headroom_bytes: int | None) -> Arena:
        return Arena(vocab_size)
