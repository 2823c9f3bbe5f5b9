"""Real faults that need a size that is near no power of two, a row of over 256 tokens, or a wrong shape."""

from pathlib import Path

import pytest

from tests.upstream.masked_helpers import seeds

pytestmark = pytest.mark.download
GATES = Path(__file__).with_name("gates")


@pytest.mark.parametrize(("release", "number"), seeds("speechbrain==1.1.2", id="speechbrain", in_ci=True))
def test_speechbrain_counts_a_padded_frame(report, release, number):
    options = ("--gate", GATES / "speechbrain_gate.py", "--law", "masked.values-inert", "--seed", number)
    results = report("check", release, *options, expect=1)["results"]
    assert [(each["target"], each["status"]) for each in results] == [
        ("mse_loss", "broken"),
        ("InputNormalization", "broken"),
    ]


@pytest.mark.parametrize(("release", "number"), seeds("transformers==5.14.1", id="zamba2"))
def test_zamba2_leaks_later_tokens_into_an_earlier_chunk(report, release, number):
    options = ("--gate", GATES / "zamba2_gate.py", "--law", "masked.padding-inert", "--seed", number)
    sides = ("--old", release, "--new", "transformers==5.15.0", "--with-deps")
    (result,) = report("control", *sides, *options, expect=0)["results"]
    case = result["old"]["counterexample"]
    assert max(case["lengths"]) + case["padding"] > 256


def test_swift_joins_a_row_of_one_token_to_the_next(report):
    options = ("--gate", GATES / "swift_gate.py", "--law", "masked.row-alone")
    sides = ("--old", "ms-swift==4.5.2", "--new", "ms-swift==4.5.3")
    (result,) = report("control", *sides, *options, expect=0)["results"]
    assert result["old"]["failure"]["way"] == "shape"
