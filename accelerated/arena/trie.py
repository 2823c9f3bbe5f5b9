"""Builds a trie and its failure links with array operations, one depth at a time."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np


@dataclass(frozen=True)
class Trie:
    """Nodes are numbered by depth, then parent, then token, whatever the order of the phrases.

    So the root is node 0, each depth is one slice, and the arc into node n is arc n - 1.
    """

    parents: np.ndarray  # [nodes]
    tokens: np.ndarray  # [nodes]
    depths: np.ndarray  # [nodes]
    fails: np.ndarray  # [nodes]
    levels: list[slice]  # The nodes of depth 1, of depth 2, and so on.
    paths: np.ndarray  # [phrase tokens] The node that each token of each phrase reaches.


def build_trie(tokens: np.ndarray, lengths: np.ndarray, vocab_size: int) -> Trie:
    """`tokens` holds the phrases end to end, and `lengths` their lengths, none of them zero."""
    # With the longest first, the phrases that reach a depth are a prefix of the list.
    cursors = (np.cumsum(lengths) - lengths)[np.argsort(-lengths)]
    phrases_at_depth = np.cumsum(np.bincount(lengths)[:0:-1])[::-1]

    paths = np.empty_like(tokens)
    nodes = np.zeros_like(lengths)
    keys_by_depth = [np.array([-1])]  # A node's key is parent * vocab_size + token.
    bounds = [0, 1]
    for depth, count in enumerate(phrases_at_depth.tolist()):
        positions = cursors[:count] + depth
        keys, ranks = _rank(nodes[:count] * vocab_size + tokens[positions])
        paths[positions] = nodes = ranks + bounds[-1]
        keys_by_depth.append(keys)
        bounds.append(bounds[-1] + len(keys))

    keys = np.concatenate(keys_by_depth)
    parents, node_tokens = np.divmod(np.maximum(keys, 0), vocab_size)
    levels = [slice(*pair) for pair in pairwise(bounds[1:])]
    depths = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    fails = _link_failures(keys, parents, node_tokens, levels, vocab_size)
    return Trie(parents, node_tokens, depths, fails, levels, paths)


def _rank(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys in order, and each key's place among them."""
    if len(keys) == 1:  # The tail of the longest phrase, where np.unique's overhead would dominate.
        return keys, np.zeros(1, np.int64)
    return np.unique(keys, return_inverse=True)


def _link_failures(
    keys: np.ndarray, parents: np.ndarray, tokens: np.ndarray, levels: list[slice], vocab_size: int
) -> np.ndarray:
    fails = np.zeros_like(keys)
    for level in levels[1:]:
        nodes = np.arange(level.start, level.stop)
        suffixes = fails[parents[level]]
        while len(nodes):
            wanted = suffixes * vocab_size + tokens[nodes]
            # A suffix is shallower than the node's parent, so the search ends at or before this level.
            places = keys.searchsorted(wanted)
            found = keys[places] == wanted
            fails[nodes] = places * found
            retry = ~found & (suffixes != 0)
            nodes, suffixes = nodes[retry], fails[suffixes[retry]]
    return fails
