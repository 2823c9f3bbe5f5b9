"""No fault hides behind a large value, a size, another output or a refusal."""

import pytest
import torch

from bystander.harness.core.reports.findings import finding_lines
from bystander.harness.core.reports.wording import caveats
from bystander.harness.families.rounding import OtherRounding
from tests.searching import statuses

GATE = "hidden.py"


def test_a_banned_logit_hides_no_other_element(search):
    (result,) = search("banned logit", "padding-inert")
    assert result.status == "broken"
    assert "element 0" not in result.failure.what


@pytest.mark.parametrize(
    "target",
    [
        "a rate at the range's end",
        "a rate of zeros",
        "a clipped share",
        "only in float32",
        "5% in *",
        "a mask at the*",
        "a root of zero",
    ],
)
def test_a_fault_does_not_pass_for_rounding(search, target):
    assert statuses(search(target, "padding-inert", shrink=False)) == ["broken"]


@pytest.mark.parametrize("profile", ["quick", "ci"])
@pytest.mark.parametrize(
    "faults", ["first block's mask, *", "full block, *", "relative lengths", "many rows"]
)
def test_a_fault_that_waits_for_a_size_is_found(search, faults, profile):
    assert set(statuses(search(faults, "values-inert", shrink=False, profile=profile))) == {"broken"}


def test_a_large_case_is_small_when_stored_and_shrinks_to_the_edge(search):
    (result,) = search("first block's mask, 1024", "values-inert")
    assert len(result.counterexample.case) < 500
    assert result.counterexample.lines == ("1 row takes part, of 1 token",)
    assert '"padding": 1024' in result.counterexample.case


def test_max_tokens_reaches_further_and_the_report_says_how_far(search):
    assert statuses(search("beyond the default", "values-inert", shrink=False)) == ["broken"]
    (result,) = search("beyond the default", "row-order-free")
    assert result.status == "held"
    assert caveats([result])[0].startswith("up to 5,000 tokens and ")


def test_a_functions_own_limit_is_kept_and_shown(search):
    for result in search("a table of positions"):
        assert (result.status, result.limit, result.largest["tokens"]) == ("held", 300, 300)
        assert "it takes at most 300 tokens" in caveats([result])


def test_the_search_goes_on_for_the_outputs_that_have_not_broken(search):
    (result,) = search("two leaks", "values-inert")
    assert result.outputs == ["result['metric']", "result['loss']"]
    assert "broken outputs: result['metric'], result['loss']" in finding_lines(result)


@pytest.mark.parametrize(
    ("target", "way"),
    [
        ("stacked", "exception"),
        ("NaN for unequal rows", "nan"),
        ("infinite with padding", "nan"),
        ("loses a row", "shape"),
    ],
)
def test_what_only_padding_or_company_brings_is_a_finding(search, target, way):
    (result,) = search(target, "row-order-free")
    assert (result.status, result.failure.way) == ("broken", way)


def test_a_failed_check_in_the_gate_is_a_finding(search):
    for result in search("failed check"):
        assert result.status == "broken"
        assert "torch.testing.assert_close" in result.failure.what


def test_rows_that_are_refused_however_they_are_laid_out_are_counted(search):
    (result,) = search("picky", "padding-inert")
    assert (result.status, result.examples) == ("held", 100)
    assert f"{result.discarded} cases discarded" in caveats([result])


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("refuses most", "raised ValueError: one row at a time"),
        ("mostly NaN", "the result was all NaN"),
        ("always infinite", "all NaN or infinite"),
    ],
)
def test_a_law_that_compared_under_half_of_its_cases_has_not_held(search, target, cause):
    (result,) = search(target, "padding-inert")
    assert result.status == "error"
    assert cause in result.note


def test_a_gate_may_assume_most_cases_away(search):
    assert statuses(search("assumes most away", "padding-inert", examples=20)) == ["held"]


@pytest.mark.parametrize("target", ["wide", "many rows", "first block's mask, 1024", "relative lengths"])
def test_a_case_that_was_not_shrunk_fits_a_screen(search, target):
    (result,) = search(target, "values-inert", shrink=False)
    lines = finding_lines(result)
    assert max(map(len, lines)) <= 118
    assert len(lines) <= 40
    # The element that differs is among those shown.
    table = [line for line in lines if " | " in line]
    assert any(result.failure.actual.split()[0] in line for line in table), "\n".join(lines)


def test_complex_numbers_can_be_rounded_in_another_way_and_recorded(search):
    with OtherRounding(1):
        assert torch.polar(torch.ones(2), torch.zeros(2)).sum() == 2
    (result,) = search("a complex sum", "padding-inert")
    assert result.failure.cause.how.startswith("sum gives")
