"""Building trees: what is accepted, what is refused, and awkward shapes."""

import itertools
import math

import numpy as np
import pytest
import torch

from bystander.accelerated import BiasingArena, BoostingTree
from bystander.accelerated.arena.arguments import MAX_PHRASE_TOKENS, MAX_TREE_TOKENS


def saved(tree):
    arena = BiasingArena(tree.vocab_size)
    arena.add_model(tree)
    return {key: value.tolist() for key, value in arena.state_dict().items()}


def total(tree, text, eos_id=0):
    arena = BiasingArena(tree.vocab_size)
    ids, states, score = torch.tensor([arena.add_model(tree)]), arena.get_init_states(1), 0.0
    for token in [*text, eos_id]:
        scores, next_states = arena.advance(states, ids, eos_id)
        score, states = score + scores[0, token].item(), next_states[:, token]
    return score


@pytest.mark.parametrize(
    ("phrases", "scores", "text", "expected"),
    [
        ([[1, 2, 3]], None, [1, 2, 3], 6.792),
        ([[1, 2, 3]], None, [1, 2], 0.0),
        ([[1, 2], [1, 2, 3, 4]], None, [1, 2, 3, 5], 3.693),
        ([[1, 2], [2, 3, 4]], [1, 5], [1, 2, 5], 3.693),
        ([[1, 2, 3], [1, 4]], [1, 3], [1, 2, 5], 0.0),
        ([[1, 2]], [-1], [1, 2, 1, 2], -7.386),
    ],
)
def test_a_text_earns_the_phrases_it_holds(phrases, scores, text, expected):
    assert round(total(BoostingTree.from_token_ids(phrases, 6, scores=scores), text), 3) == expected


@pytest.mark.parametrize("scoring", ["exact", "nemo"])
def test_order_and_weaker_duplicates_change_nothing(scoring):
    items = [([1, 2, 3], 1.0), ([1, 4], 3.0), ([1, 4], 2.0), ([], 9.0)]
    expected = saved(BoostingTree.from_token_ids([[1, 2, 3], [1, 4]], 5, scores=[1, 3], scoring=scoring))
    for order in itertools.permutations(items):
        phrases, scores = zip(*order, strict=True)
        assert saved(BoostingTree.from_token_ids(phrases, 5, scores=scores, scoring=scoring)) == expected


@pytest.mark.parametrize("convert", [iter, np.array, torch.tensor, lambda rows: tuple(map(tuple, rows))])
def test_phrases_may_be_arrays_tensors_or_iterators(convert):
    phrases = [[1, 2], [2, 4]]
    tree = BoostingTree.from_token_ids(convert(phrases), np.int64(5), scores=torch.tensor([1.0, 2.0]))
    assert saved(tree) == saved(BoostingTree.from_token_ids(phrases, 5, scores=[None, 2]))
    assert (tree.num_states, tree.num_arcs, tree.depth, tree.vocab_size) == (5, 4, 2, 5)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"phrases": [[1], [2, 5]]}, ValueError, r"phrase 1 \(\[2, 5\]\) has token 5"),
        ({"phrases": [[-1]]}, ValueError, "phrase 0 .* token -1"),
        ({"phrases": [[2**64]]}, ValueError, f"phrase 0 .* token {2**64}"),
        ({"phrases": [[1], [1.0]]}, TypeError, "phrase 1"),
        ({"phrases": ["12"]}, TypeError, "phrase 0"),
        ({"phrases": [1, 2]}, TypeError, "phrase 0"),
        ({"phrases": "text"}, TypeError, "phrases"),
        ({"phrases": [[1] * (MAX_PHRASE_TOKENS + 1)]}, ValueError, "phrase 0 .* limit"),
        ({"phrases": [[1] * 2**15] * (MAX_TREE_TOKENS // 2**15 + 1)}, ValueError, "limit for a tree"),
        ({"scores": [1.0, math.nan]}, ValueError, r"phrase 1 \(\[2, 3\]\)"),
        ({"scores": [math.inf, 1.0]}, ValueError, "phrase 0"),
        ({"scores": ["1", 1.0]}, TypeError, "phrase 0"),
        ({"scores": [1.0]}, ValueError, "scores has 1"),
        ({"scores": [1.0, 3e38]}, ValueError, "overflows"),
        ({"vocab_size": 0}, ValueError, "vocab_size"),
        ({"vocab_size": 2**24 + 1}, ValueError, "vocab_size"),
        ({"vocab_size": 5.0}, TypeError, "vocab_size"),
        ({"scoring": "fast"}, ValueError, "scoring"),
        ({"context_score": math.nan}, ValueError, "context_score"),
        ({"depth_scaling": None}, TypeError, "depth_scaling"),
        ({"unk_score": -1.0}, ValueError, 'scoring="nemo"'),
        ({"final_eos_score": 2.0}, ValueError, 'scoring="nemo"'),
        ({"uniform_weights": True}, ValueError, 'scoring="nemo"'),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        BoostingTree.from_token_ids(**{"phrases": [[1], [2, 3]], "vocab_size": 5} | arguments)


def test_another_vocabulary_must_hold_every_token():
    tree = BoostingTree.from_token_ids([[1, 4]], 9)
    assert saved(tree.with_vocab_size(5)) == saved(BoostingTree.from_token_ids([[1, 4]], 5))
    with pytest.raises(ValueError, match="token 4"):
        tree.with_vocab_size(4)


def test_a_run_of_equal_tokens_stays_linear_in_size():
    tree = BoostingTree.from_token_ids([[1] * 3000], 3, depth_scaling=0.0)
    arena = BiasingArena(3)
    ids = torch.tensor([arena.add_model(tree)])
    assert arena.nbytes < 60 * tree.num_states
    states = arena.step(arena.get_init_states(1), torch.ones(1, 3005, dtype=torch.int64), ids)
    assert arena.advance(states, ids)[1].tolist() == [[0, 3000, 0]]
