"""Real faults that need a size that is near no power of two, a row of over 256 tokens, or a wrong shape."""

from pathlib import Path

import pytest

from tests.searching import Searcher, statuses

pytestmark = pytest.mark.download
GATES = Path(__file__).with_name("gates")
TEN_SEEDS = pytest.param(range(10), marks=pytest.mark.findings, id="ten seeds")


@pytest.mark.parametrize("seeds", [pytest.param([0], id="one seed"), TEN_SEEDS])
def test_speechbrain_counts_a_padded_frame(seeds):
    with Searcher("speechbrain==1.1.2", family="masked") as search:
        for target in ("mse_loss", "InputNormalization.sentence"):
            assert statuses(search(target, "values-inert", seeds, shrink=False)) == ["broken"] * len(seeds)


@pytest.mark.parametrize("seeds", [TEN_SEEDS])
def test_zamba2_leaks_later_tokens_into_an_earlier_chunk(seeds):
    with Searcher("transformers==5.14.1", [GATES / "zamba2_gate.py"], family="masked") as search:
        assert statuses(search("*", "padding-inert", seeds, shrink=False)) == ["broken"] * len(seeds)


@pytest.mark.findings
def test_zamba2s_fix_is_proved_on_a_row_of_two_chunks(report):
    options = ("--gate", GATES / "zamba2_gate.py", "--law", "masked.padding-inert")
    sides = ("--old", "transformers==5.14.1", "--new", "transformers==5.15.0")
    (result,) = report("control", *sides, *options, expect=0)["results"]
    case = result["old"]["counterexample"]
    assert max(case["lengths"]) + case["padding"] > 256


def test_swift_joins_a_row_of_one_token_to_the_next(report):
    options = ("--gate", GATES / "swift_gate.py", "--law", "masked.row-alone")
    sides = ("--old", "ms-swift==4.5.2", "--new", "ms-swift==4.5.3")
    (result,) = report("control", *sides, *options, expect=0)["results"]
    assert result["old"]["failure"]["way"] == "shape"
