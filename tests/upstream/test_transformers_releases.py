"""The built-in gate of transformers proves real fixes, with no gate of the user's."""

import pytest

pytestmark = [pytest.mark.download, pytest.mark.findings]


@pytest.mark.parametrize(
    ("old", "new", "target", "law"),
    [
        ("4.53.0", "4.53.1", "llama.packed", "masked.neighbours-inert"),
        ("5.12.1", "5.13.0", "mamba2.cached", "stream.chunks-agree"),
        ("5.14.1", "5.15.0", "zamba2.right", "masked.padding-inert"),
    ],
)
def test_a_fix_is_proved(report, old, new, target, law):
    sides = ("--old", f"transformers=={old}", "--new", f"transformers=={new}")
    results = report("control", *sides, "--target", target, "--profile", "quick", expect=0)["results"]
    assert {each["law"]: each["verdict"] for each in results}[law] == "fixed"


def test_bisect_finds_mamba2s_fix(bystander):
    releases = [f"transformers=={version}" for version in ("5.12.1", "5.13.0", "5.14.1", "5.15.0")]
    options = ("--target", "mamba2.cached", "--law", "stream.chunks-agree", "--profile", "quick")
    assert "was fixed in transformers==5.13.0" in bystander("bisect", *releases, *options, expect=0)


def test_the_rules_of_generate_that_count_left_padding(report):
    found = report(
        "check", "transformers==5.27.1", "--target", "generation.*", "--profile", "quick", expect=1
    )
    broken = {
        each["target"].removeprefix("generation.") for each in found["results"] if each["status"] == "broken"
    }
    assert broken == {"no_repeat_ngram_size", "min_length", "max_length"}
