"""The phrase lists and batches that the arena's suites share, loaded into our arena and into NeMo's."""

import functools
import multiprocessing
import os
import pickle
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bystander.accelerated import BiasingArena, BoostingTree

from . import upstream
from .frame import require_same

PEER = "NeMo 3.0.0"


@functools.cache
def nemo() -> Any:
    return upstream.load("nemo-toolkit==3.0.0")


def zipf_phrases(count: int, vocab_size: int, seed: int) -> list[list[int]]:
    """Phrases of 2 to 8 tokens, in which token n has a probability proportional to 1 / (n + 1)."""
    rng = np.random.default_rng(seed)
    odds = 1 / np.arange(1, vocab_size + 1)
    tokens = rng.choice(vocab_size, size=(count, 8), p=odds / odds.sum()).tolist()
    return [row[:length] for row, length in zip(tokens, rng.integers(2, 9, count).tolist(), strict=True)]


def _pickled_nemo_tree(vocab_size: int, phrases: int, seed: int) -> bytes:
    """Pickled here, because a pool would pass each tensor through shared memory."""
    return pickle.dumps(nemo().tree(zipf_phrases(phrases, vocab_size, seed), vocab_size))


def _nemo_trees(vocab_size: int, lists: int, phrases: int) -> list[Any]:
    """NeMo takes seconds over a long list, so the trees are built on several cores."""
    nemo()
    with ProcessPoolExecutor(min(os.cpu_count() or 1, 8), multiprocessing.get_context("fork")) as pool:
        return list(
            map(
                pickle.loads,
                pool.map(functools.partial(_pickled_nemo_tree, vocab_size, phrases), range(lists)),
            )
        )


@dataclass
class Workload:
    """The same lists in both arenas. Ours holds NeMo's own trees, so that state numbers can be compared."""

    ours: BiasingArena
    peer: Any
    peer_trees: list[Any]

    @classmethod
    def build(cls, vocab_size: int, lists: int, phrases: int, device: torch.device | str) -> "Workload":
        ours, peer = BiasingArena(vocab_size).to(device), nemo().GPUBiasingMultiModel(vocab_size).to(device)
        trees = _nemo_trees(vocab_size, lists, phrases)
        for number, tree in enumerate(trees):
            for arena in (ours, peer):
                arena.add_model(tree, alpha=0.5 + number / lists)
        return cls(ours, peer, trees)

    def batch(self, rows: int) -> tuple[Tensor, Tensor]:
        """States and model ids, both uniformly random."""
        rng = np.random.default_rng(rows)
        model_ids = rng.integers(len(self.peer_trees), size=rows)
        states = rng.integers(np.array([tree.num_states for tree in self.peer_trees])[model_ids])
        return torch.from_numpy(states).to(self.ours.device), torch.from_numpy(model_ids).to(self.ours.device)

    def require_agreement(self, states: Tensor, model_ids: Tensor) -> None:
        results = self.ours.advance(states, model_ids), self.peer.advance(states, model_ids)
        for what, ours, peer in zip(("scores", "next states"), *results, strict=True):
            require_same(what, ours, peer)


def require_same_tree(phrases: list[list[int]], vocab_size: int) -> None:
    """Our builder and NeMo's number states differently, so their trees are compared along texts."""
    ours, peer = (
        BoostingTree.from_token_ids(phrases, vocab_size, scoring="nemo"),
        nemo().tree(phrases, vocab_size),
    )
    arena = BiasingArena(vocab_size)
    texts = torch.tensor([(phrase * 8)[:8] for phrase in phrases[:200]])
    model_ids = torch.full((len(texts),), arena.add_model(ours))
    states = peer_states = arena.get_init_states(len(texts))
    for tokens in texts.T:
        scores, next_states = peer.advance(peer_states)
        require_same("a built tree's scores", arena.advance(states, model_ids)[0], scores)
        states, peer_states = (
            arena.step(states, tokens, model_ids),
            next_states.gather(1, tokens[:, None])[:, 0],
        )
