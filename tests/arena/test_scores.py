"""Scores and next states, on every backend."""

import json
import math
import os
import random
import struct
from pathlib import Path

import pytest
import torch

from bystander.accelerated import BoostingTree
from bystander.accelerated.arena import records

CASES = json.loads((Path(__file__).parents[1] / "vectors/nemo-3.0.0-trees.json").read_text())["cases"]
WILD = [-1, -2, -128, 2**31, 2**32, 2**32 + 1, 2**63 - 1, -(2**63)]


def from_hex(words):
    return torch.tensor([struct.unpack(">f", bytes.fromhex(word))[0] for word in words.split()])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_nemo_vectors_match_bit_for_bit(bench, case):
    tree = BoostingTree.from_token_ids(case["phrases"], case["vocab_size"], scoring="nemo", **case["options"])
    assert tree.num_states == case["num_states"]
    arena = bench.arena(case["vocab_size"])
    model_id = arena.add_model(tree, case["alpha"])
    states = bench.states_after(arena, model_id, [query["history"] for query in case["queries"]])
    ids = bench.tensor([model_id] * len(states))
    expected = torch.stack([from_hex(query["scores"]) for query in case["queries"]])
    bench.assert_same_bits(arena.advance(states, ids)[0], expected)
    if (eos_id := case["eos_id"]) is not None:
        expected[:, eos_id] = torch.cat([from_hex(query["eos_score"]) for query in case["queries"]])
        bench.assert_same_bits(arena.advance(states, ids, eos_id)[0], expected)


@pytest.mark.parametrize("seed", range(12))
def test_overlapping_phrases_match_the_oracle(bench, overlapping_phrases, seed):
    rng = random.Random(seed)
    vocab_size = [1, 2, 3, 5, 70, 1024][seed // 2]
    phrases = overlapping_phrases(seed, vocab_size)
    options = {"depth_scaling": rng.choice([2.0, 0.3, -3.0])}
    if seed % 2:
        options |= {"scoring": "nemo", "unk_score": rng.choice([0.7, -0.3]), "uniform_weights": seed % 3 == 0}
    bench.assert_matches_oracle(
        phrases,
        vocab_size,
        [phrase[: len(phrase) - rng.randint(0, 1)] for phrase in sorted(phrases, key=len)[-3:]],
        scores=[rng.choice([None, 0.0, -1.3, 0.1, 2.7]) for _ in phrases],
        alpha=rng.choice([1.0, -0.7, 0.3]),
        eos_id=rng.choice([None, rng.randrange(vocab_size), rng.randrange(vocab_size)]),
        **options,
    )


@pytest.mark.parametrize("scoring", ["exact", "nemo"])
def test_the_deepest_arc_wins_on_a_long_failure_chain(bench, scoring):
    # Token 1 + n % 3 follows n zeros, so each of three tokens is offered by every third level.
    phrases = [[0] * n + [1 + n % 3] for n in range(13)] + [[0, 4], [0] * 5 + [4], [5], [0, 0, 6]]
    texts = [[0] * n for n in (4, 5, 6, 12)]
    bench.assert_matches_oracle(phrases, 8, texts, alpha=0.3, eos_id=7, scoring=scoring, context_score=0.1)


def test_a_shadowed_arc_or_default_is_not_the_largest_score(bench):
    phrases, scores = [[0, 1], [1], [0, 0]], [-1.0, 50.0, -1.0]
    for vocab_size, unk_score in [(2, 90.0), (5, 0.0), (5, 3.0)]:
        options = {"scores": scores, "scoring": "nemo", "unk_score": unk_score}
        bench.assert_matches_oracle(phrases, vocab_size, [[0], []], eos_id=0, **options)


@pytest.mark.parametrize("stride", [1, 7])
def test_nodes_with_hundreds_of_children(bench, stride):
    vocab_size = 700 * stride
    tokens = range(0, vocab_size, stride)
    phrases = [[token] for token in tokens] + [[0, token] for token in tokens[::5]]
    bench.assert_matches_oracle(
        phrases, vocab_size, [[0], [stride]], eos_id=3, scoring="nemo", unk_score=-0.5
    )


@pytest.mark.parametrize("eos_id", [None, 8200])
def test_a_large_odd_vocabulary_is_written_to_both_ends(bench, eos_id):
    vocab_size = 9_001
    edges = [0, 1, 2047, 2048, 4095, 4096, 8191, 8192, vocab_size - 2, vocab_size - 1]
    phrases = [[token, 5] for token in edges] + [[0, token, 7] for token in edges[::2]]
    bench.assert_matches_oracle(phrases, vocab_size, [[0], [], [1]], alpha=-1.5, eos_id=eos_id)


@pytest.mark.parametrize("eos_id", [None, 2])
def test_dead_ids_and_wild_states_fail_closed(bench, eos_id):
    arena = bench.arena(5)
    tree = BoostingTree.from_token_ids([[1, 2]], 5, scoring="nemo", unk_score=1.0)
    live, removed, _ = (arena.add_model(tree, alpha=-2.0) for _ in range(3))
    arena.remove_model(removed)
    rows = [(model_id, 0) for model_id in [removed, 3, 4, *WILD]] + [
        (live, s) for s in [tree.num_states, *WILD]
    ]
    ids, states = bench.tensor(rows).unbind(1)

    scores, next_states = arena.advance(states, ids, eos_id)
    assert not bench.bits(scores).any()
    assert (next_states == -1).all()
    assert (arena.step(states, torch.ones_like(states), ids) == -1).all()
    logits = (
        bench.tensor([-(2**31), 0x7FA00001, -1, 1, 0], torch.int32).view(torch.float32).repeat(len(rows), 1)
    )
    bench.assert_same_bits(arena.boost_(logits.clone(), states, ids, eos_id), logits)
    assert arena.get_alphas(bench.tensor([live, removed, 2**32, -1])).tolist() == [-2.0, 0.0, 0.0, 0.0]


@pytest.mark.parametrize("rows", [0, 2])
def test_an_arena_with_no_model(bench, rows):
    arena = bench.arena(3)
    states = arena.get_init_states(rows)
    scores, next_states = arena.advance(states, states, eos_id=1)
    bench.assert_same_bits(scores, torch.zeros(rows, 3))
    assert next_states.tolist() == [[-1] * 3] * rows
    assert arena.step(states, states, states).tolist() == [-1] * rows
    assert arena.boost_(scores + 1, states, states).tolist() == [[1.0] * 3] * rows


def test_an_empty_list_scores_zero(bench):
    bench.assert_matches_oracle([[]], 4, [[], [1]], eos_id=1)
    bench.assert_matches_oracle([], 4, [[], [1]], eos_id=1, scoring="nemo")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("transposed", [False, True])
def test_boost_rounds_once_and_touches_only_its_own_columns(bench, dtype, transposed):
    arena = bench.arena(67)
    model_id = arena.add_model(BoostingTree.from_token_ids([[1, 2, 3], [2, 66], [0]], 67), alpha=0.37)
    states, ids = (
        bench.states_after(arena, model_id, [[1], [1, 2], [1]]),
        bench.tensor([model_id, model_id, -1]),
    )
    backing = torch.randn(5, 150, generator=torch.Generator().manual_seed(1)).to(bench.device, dtype)
    backing[1, 10:13] = bench.tensor([math.inf, -math.inf, torch.finfo(dtype).max], dtype)
    backing = backing.T.contiguous().T if transposed else backing
    expected = backing.clone()
    expected[1:3, 3:70] = (backing[1:3, 3:70].float() + arena.advance(states, ids, 9)[0][:2]).to(dtype)

    logits = backing[1:4, 3:80]
    assert arena.boost_(logits, states, ids, 9) is logits
    bench.assert_same_bits(backing, expected)


def test_boost_is_seen_by_autograd(bench):
    arena = bench.arena(3)
    ids = bench.tensor([arena.add_model(BoostingTree.from_token_ids([[1]], 3))])
    leaf = torch.zeros(1, 3, device=bench.device, requires_grad=True)
    arena.boost_(leaf * 2, arena.get_init_states(1), ids).sum().backward()
    assert leaf.grad.tolist() == [[2.0] * 3]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        arena.boost_(leaf.exp(), arena.get_init_states(1), ids).sum().backward()


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.int32, torch.int64])
def test_any_integer_width_and_stride(bench, dtype):
    arena = bench.arena(5)
    arena.add_model(BoostingTree.from_token_ids([[1, 2], [2, 3]], 5))
    states, ids = bench.tensor([9, 1, 9, 2], dtype)[1::2], bench.tensor([0], dtype).expand(2)
    scores, next_states = arena.advance(states, ids)
    bench.assert_same_bits(scores, arena.advance(bench.tensor([1, 2]), bench.tensor([0, 0]))[0])
    assert next_states.dtype == torch.int64
    assert arena.step(states, bench.tensor([2, 0, 0, 3], dtype)[::3], ids).tolist() == [3, 4]


@pytest.mark.parametrize("rows", [5, 131])
def test_step_follows_advance_and_skips_tokens_outside_the_vocabulary(bench, overlapping_phrases, rows):
    rng = random.Random(rows)
    arena = bench.arena(3)
    trees = [BoostingTree.from_token_ids(overlapping_phrases(seed, 3), 3) for seed in (0, 5)]
    ids = bench.tensor(rng.choices([*map(arena.add_model, trees), -1], k=rows))
    tokens = bench.tensor([rng.choices([0, 1, 2] * 6 + [3, -1, 2**32 + 1], k=rows) for _ in range(6)]).T
    tables = [
        arena.advance(bench.tensor(range(tree.num_states)), bench.tensor([n] * tree.num_states))[1].tolist()
        for n, tree in enumerate(trees)
    ]
    expected = []
    for model_id, text in zip(ids.tolist(), tokens.tolist(), strict=True):
        state = 0 if model_id >= 0 else -1
        for token in text:
            state = tables[model_id][state][token] if state >= 0 and 0 <= token < 3 else state
        expected.append(state)
    start = arena.get_init_states(rows)
    assert arena.step(start, tokens, ids).tolist() == expected
    assert arena.step(start, tokens[:, :0], ids).tolist() == ids.clamp(max=0).tolist()


@pytest.mark.parametrize("num_phrases", [3, 400])
def test_root_arcs_inside_and_beyond_the_root_index(bench, num_phrases):
    # The index covers 32 tokens for each state: part of the vocabulary for 3 phrases, all of it for 400.
    rng = random.Random(num_phrases)
    tokens = [31, 32, 2079, *range(64, 96), *rng.sample(range(2080), 365)][:num_phrases]
    phrases = [[token] for token in tokens] + [[31, 32], [31, 2079]]
    scores = [rng.uniform(-1, 2) for _ in phrases]
    bench.assert_matches_oracle(
        phrases, 2080, [[31], []], scores=scores, scoring="nemo", unk_score=-0.5, alpha=0.3
    )


@pytest.mark.parametrize("vocab_size", [5, 64])
def test_the_last_records_of_a_full_arena(bench, vocab_size):
    """The arena is exactly full, so one record past its last model is past its tables."""
    phrases = [[0] * 7 + [1], [vocab_size - 1]]
    tree = BoostingTree.from_token_ids(phrases, vocab_size, scoring="nemo", unk_score=50.0)
    arena = bench.arena(vocab_size)
    arena.reserve(states=2 * tree.num_states, arcs=2 * tree.num_arcs)
    for _ in range(2):
        arena.add_model(tree)
    last = tree.num_states - 1
    rows = [(1, last), (1, last - 1), (1, last + 1), (0, -1), (2, 0), (-(2**63), 2**63 - 1)]
    ids, states = bench.tensor(rows).unbind(1)
    scores, next_states = arena.advance(states, ids, eos_id=vocab_size - 1)
    bench.assert_same_bits(arena.boost_(torch.zeros_like(scores), states, ids, eos_id=vocab_size - 1), scores)
    assert torch.equal(arena.step(states, torch.full_like(states, 2), ids), next_states[:, 2])
    assert next_states[:, 2].tolist() == [0, 0, -1, -1, -1, -1]


if os.environ.get("TRITON_INTERPRET") == "1":

    def test_the_bounds_check_catches_a_stray_read(bench):
        arena = bench.arena(5)
        arena.add_model(BoostingTree.from_token_ids([[1]], 5))
        arena._store.slots[0, records.STATE_OFFSET] = 2**27
        with pytest.raises(Exception, match="out of bounds"):
            arena.advance(bench.tensor([1]), bench.tensor([0]))
