"""The weights of a trie's nodes under each scoring, in float64. reference/arena/tree.py states the rules.

Every sum is taken in the order the rules write it, because results are compared by their bits.
"""

import math
from typing import NamedTuple

import numpy as np

from .trie import Trie


class Weights(NamedTuple):
    """For each node: the weight of entering it, of leaving by its failure link, and of ending there."""

    arc: np.ndarray
    back: np.ndarray
    final: np.ndarray


class Strengths(NamedTuple):
    is_phrase: np.ndarray  # [nodes]
    of_node: np.ndarray  # [nodes] The strength of the phrase that ends here, or 0.
    of_path: np.ndarray  # [phrase tokens] The strength of the phrase that each token belongs to.


def spread_strengths(trie: Trie, lengths: np.ndarray, strengths: np.ndarray) -> Strengths:
    """Place each phrase's strength on the trie. Duplicates all take the highest of theirs."""
    ends = trie.paths[np.cumsum(lengths) - 1]
    highest = np.full(len(trie.parents), -np.inf)
    np.maximum.at(highest, ends, strengths)
    is_phrase = highest > -np.inf
    return Strengths(is_phrase, np.where(is_phrase, highest, 0.0), np.repeat(highest[ends], lengths))


def exact_weights(trie: Trie, strengths: Strengths, depth_scaling: float) -> Weights:
    gains = depth_scaling + _log_depths(trie)
    gains[:2] = (0.0, 1.0)
    growth = np.cumsum(gains)[trie.depths]
    worth = strengths.of_node * growth

    bank = np.zeros_like(worth)
    won = np.zeros_like(worth)
    for level in trie.levels:
        is_phrase, banked = strengths.is_phrase[level], bank[trie.parents[level]]
        bank[level] = np.where(is_phrase, worth[level], banked)
        won[level] = np.where(is_phrase, worth[level] - banked, 0.0) + won[trie.fails[level]]

    boosted = strengths.of_path > 0
    nodes = trie.paths[boosted]
    open_bonus = np.zeros_like(worth)
    np.maximum.at(open_bonus, nodes, strengths.of_path[boosted] * growth[nodes] - bank[nodes])
    return Weights(
        arc=won + open_bonus - open_bonus[trie.parents],
        back=open_bonus[trie.fails] - open_bonus,
        final=-open_bonus,
    )


def nemo_weights(
    trie: Trie, strengths: Strengths, depth_scaling: float, final_eos_score: float, uniform_weights: bool
) -> Weights:
    offers = strengths.of_path
    if not uniform_weights:
        depths = trie.depths[trie.paths]
        offers = np.where(depths == 1, offers, offers * depth_scaling + _log_depths(trie)[depths])
    token_score = np.full(len(trie.parents), -np.inf)
    token_score[0] = 0.0
    np.maximum.at(token_score, trie.paths, offers)

    node_score = np.zeros_like(token_score)
    for level in trie.levels:
        node_score[level] = node_score[trie.parents[level]] + token_score[level]

    paid_twice = strengths.is_phrase & (trie.depths >= 2) & uniform_weights
    return Weights(
        arc=np.where(paid_twice, token_score + node_score, token_score),
        back=np.where(strengths.is_phrase & ~paid_twice, 0.0, node_score[trie.fails] - node_score),
        final=np.where(strengths.is_phrase, final_eos_score, 0.0),
    )


def _log_depths(trie: Trie) -> np.ndarray:
    """ln d at index d. np.log may differ from math.log in the last bit, and from one CPU to the next."""
    return np.array([0.0, 0.0, *map(math.log, range(2, len(trie.levels) + 1))])
