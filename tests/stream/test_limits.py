"""A function's own limit is a refusal, and one that an earlier stream left behind is a finding."""

import pytest

from tests.searching import explained, statuses

GATE = "limited.py"


@pytest.mark.parametrize("limit", ["one_token_after_the_prompt", "four_rows", "seven_tokens_in_a_call"])
def test_a_limit_of_its_own_breaks_no_law(search, limit):
    results = search(f"takes {limit}", examples=25, large=False)
    assert [explained(result) for result in results if result.status != "held" or result.unstable] == []


@pytest.mark.parametrize("kept", ["the last stream's sums", "sums that broadcast", "the first stream's rows"])
@pytest.mark.parametrize("law", ["fresh-start", "row-alone", "chunks-agree"])
def test_a_buffer_for_other_rows_is_a_finding_and_no_error(search, kept, law):
    (result,) = search(f"keeps {kept}", law, shrink=False)
    assert (*statuses([result]), result.unstable) == ("broken", False)


@pytest.mark.parametrize("law", ["future-inert", "row-alone", "fresh-start"])
def test_raising_at_a_cut_is_a_finding_where_both_sides_are_cut(search, law):
    (result,) = search("squeezes_a_single_token", law, shrink=False)
    assert statuses([result]) == ["broken"]
    assert "a result (one call)" in explained(result)


def test_an_earlier_streams_length_is_no_limit(search):
    (result,) = search("keeps a table*", "fresh-start", shrink=False)
    assert (*statuses([result]), result.unstable) == ("broken", False)
    assert "State outlives a stream" in explained(result)
