"""The arena's oracles against NeMo's recorded bits, worked examples and the one-sentence rule."""

import json
import struct
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bystander.reference import Extent, Store, Tree, next_node, score_row, text_total

VECTORS = json.loads((Path(__file__).parents[1] / "vectors/nemo-3.0.0-trees.json").read_text())["cases"]


def bits(values):
    return " ".join(struct.pack(">f", value).hex() for value in values)


def finished_total(tree, text):
    node, total = (), 0.0
    for token in text:
        total += score_row(tree, node)[token]
        node = next_node(tree, node, token)
    return total + score_row(tree, node, eos_id=0)[0]


@pytest.mark.parametrize("case", VECTORS, ids=lambda case: case["name"])
def test_nemo_scoring_gives_nemos_bits(case):
    tree = Tree(case["phrases"], case["vocab_size"], scoring="nemo", **case["options"])
    assert len(tree.nodes) == case["num_states"]
    for query in case["queries"]:
        node = tree.longest(query["history"])
        assert bits(score_row(tree, node, case["alpha"])) == query["scores"]
        if (eos_id := case["eos_id"]) is not None:
            assert bits([score_row(tree, node, case["alpha"], eos_id)[eos_id]]) == query["eos_score"]


@pytest.mark.parametrize(
    ("phrases", "scores", "text", "total"),
    [
        ([[1, 2, 3]], None, [1, 2, 3], 6.792),
        ([[1, 2, 3]], None, [1, 2], 0),
        ([[1, 2], [1, 2, 3, 4]], None, [1, 2, 3, 0], 3.693),
        ([[1, 2], [2, 3, 4]], [1, 5], [1, 2, 0], 3.693),
        ([[1, 2, 3], [1, 4]], [1, 3], [1, 2, 0], 0),
    ],
)
def test_exact_scoring_on_worked_examples(phrases, scores, text, total):
    assert finished_total(Tree(phrases, 5, scores=scores), text) == pytest.approx(total, abs=5e-4)


TOKENS = st.integers(0, 2)


@given(
    st.lists(
        st.tuples(st.lists(TOKENS, max_size=4), st.sampled_from([1, 3, 0.5, 0, -2])), min_size=1, max_size=5
    ),
    st.lists(TOKENS, max_size=10),
)
def test_the_weights_achieve_the_sentence(scored, text):
    phrases, scores = zip(*scored, strict=True)
    tree = Tree(phrases, 3, scores=scores)
    # At most 42 roundings of values below 256, each off by at most 2**-17.
    assert finished_total(tree, text) == pytest.approx(text_total(tree, text), abs=42 * 2**-17)


def test_the_store_closes_gaps_and_reuses_ids():
    store = Store()
    for model_id, state_count in enumerate([6, 5, 3]):
        assert store.may_issue(model_id)
        store.add(model_id, state_count, state_count - 1)
    assert [store.extent(model_id).state_offset for model_id in range(3)] == [0, 6, 11]
    store.remove(0)
    assert [store.extent(model_id) for model_id in range(3)] == [Extent(), (0, 5, 0, 4), (5, 3, 4, 2)]
    assert [store.may_issue(model_id) for model_id in (-1, 0, 1, 3)] == [False, True, False, False]
