"""Real faults in caches and chunks, and real caches that hold."""

import json
from pathlib import Path

import pytest

from tests.searching import Searcher, explained, statuses

pytestmark = pytest.mark.download
GATE = Path(__file__).with_name("gates") / "cache_gate.py"
FAULTS = [("5.12.1", "mamba2"), ("5.27.1", "mamba"), ("5.27.1", "jamba")]


def searcher(release):
    # The older releases need another huggingface_hub than ours.
    return Searcher(f"transformers=={release}", [GATE], family="stream", with_deps=release != "5.27.1")


@pytest.mark.parametrize(
    ("release", "model"),
    [pytest.param(*fault, marks=[] if "mamba" in fault else pytest.mark.findings) for fault in FAULTS],
)
def test_a_second_chunk_is_wrong_and_shrinks_to_a_few_tokens(release, model):
    with searcher(release) as search:
        (result,) = search(model, "chunks-agree")
    assert (*statuses([result]), result.unstable, result.gravest.finding.way) == ("broken", False, "value")
    assert sum(json.loads(result.gravest.case.case)["lengths"]) <= 4


@pytest.mark.findings
@pytest.mark.parametrize(("release", "model"), FAULTS)
def test_a_second_chunk_is_wrong_on_nine_more_seeds(release, model):
    with searcher(release) as search:
        results = search(model, "chunks-agree", range(1, 10), profile="quick", shrink=False)
    assert statuses(results) == ["broken"] * 9
    assert {(result.unstable, result.gravest.finding.way) for result in results} == {(False, "value")}


@pytest.mark.findings
def test_mamba2s_fix_is_proved(report):
    sides = ("--old", "transformers==5.12.1", "--new", "transformers==5.13.0", "--with-deps")
    options = ("--gate", GATE, "--target", "mamba2", "--law", "stream.chunks-agree")
    (result,) = report("control", *sides, *options, expect=0)["results"]
    assert result["verdict"] == "fixed"


@pytest.mark.findings
@pytest.mark.parametrize(
    ("model", "law", "count"), [("llama", "*", 8), ("mistral", "*", 7), ("mistral, recording", "rewind-*", 1)]
)
@pytest.mark.parametrize(
    ("seeds", "large"), [([0], True), (range(1, 20), False)], ids=["one seed", "nineteen more, small cases"]
)
def test_attention_caches_hold(model, law, count, seeds, large):
    with searcher("5.27.1") as search:
        results = search(model, law, seeds, profile="quick", large=large)
    assert len(results) == count * len(seeds)
    assert [explained(result) for result in results if result.status != "held" or result.unstable] == []
