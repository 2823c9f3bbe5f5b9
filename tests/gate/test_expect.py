"""Each comparison is fed a wrong answer and must fail."""

import math

import pytest

from bystander.properties import Violation
from bystander.properties.expect import expect_close, expect_equal, expect_same_row


@pytest.mark.parametrize(
    ("actual", "message"),
    [
        ([-0.0, 1.0], r"row, token 0: expected 0 \(0x00000000\), got -0 \(0x80000000\)"),
        ([0.0, 1.0 + 2**-23], r"token 1: expected 1 \(0x3f800000\), got 1.00000012 \(0x3f800001\)"),
        ([0.0, math.nan], "got nan"),
        ([0.0], "length of row: expected 2, got 1"),
    ],
)
def test_rows_are_compared_by_their_bits(actual, message):
    with pytest.raises(Violation, match=message):
        expect_same_row("row", expected=[0.0, 1.0], actual=actual)


def test_a_nan_equals_itself_and_large_states_stay_exact():
    expect_same_row("row", expected=[math.nan], actual=[math.nan])
    with pytest.raises(Violation):
        expect_same_row("row", expected=[2**53], actual=[2**53 + 1], code="q")


@pytest.mark.parametrize("actual", [1.2, 0.8, math.nan, math.inf])
def test_close_means_close(actual):
    with pytest.raises(Violation):
        expect_close("total", expected=1.0, actual=actual, tolerance=0.1)


def test_a_violation_names_both_values():
    with pytest.raises(Violation, match=r"^ids: expected \[0\], got \[-1\]$"):
        expect_equal("ids", expected=[0], actual=[-1])
