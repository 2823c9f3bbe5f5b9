"""Real faults in caches and chunks, and real caches that hold."""

import json
from pathlib import Path

import pytest

from tests.searching import Searcher, explained, statuses

pytestmark = [pytest.mark.download, pytest.mark.findings]
GATE = Path(__file__).with_name("gates") / "cache_gate.py"


@pytest.mark.parametrize(
    ("release", "models"), [("5.12.1", ["mamba2"]), ("5.27.1", ["mamba", "jamba"])], ids=["mamba2", "mamba"]
)
def test_a_second_chunk_is_wrong_on_ten_seeds(release, models):
    with Searcher(f"transformers=={release}", [GATE], family="stream") as search:
        for model in models:
            (shrunk,) = search(model, "chunks-agree")
            others = search(model, "chunks-agree", range(1, 10), shrink=False)
            assert statuses([shrunk, *others]) == ["broken"] * 10
            assert sum(json.loads(shrunk.gravest.case.case)["lengths"]) <= 4


def test_mamba2s_fix_is_proved(bystander):
    sides = ("--old", "transformers==5.12.1", "--new", "transformers==5.13.0")
    bystander(
        "control", *sides, "--gate", GATE, "--target", "mamba2", "--law", "stream.chunks-agree", expect=0
    )


@pytest.mark.parametrize("model", ["llama", "mistral"])
@pytest.mark.parametrize("seeds", [[0], range(1, 20)], ids=["one seed", "nineteen more"])
def test_attention_caches_hold(model, seeds):
    with Searcher("transformers==5.27.1", [GATE], family="stream") as search:
        results = search(model, seeds=seeds)
    assert [explained(result) for result in results if result.status != "held" or result.unstable] == []
