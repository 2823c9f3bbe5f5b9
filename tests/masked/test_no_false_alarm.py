"""Correct functions, many of them numerically awkward, under every law that they keep."""

import pytest

from tests.masked.gates.correct import gate
from tests.searching import explained

GATE = "correct.py"
TARGETS = [target.name for target in gate.targets]


def assert_all_hold(results):
    assert [explained(result) for result in results if result.status != "held" or result.unstable] == []


@pytest.mark.parametrize("target", TARGETS)
def test_on_a_few_cases(search, target):
    assert_all_hold(search(target, examples=20, large=False))


@pytest.mark.findings
@pytest.mark.download
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", range(20))
def test_on_twenty_seeds(search, target, seed):
    assert_all_hold(search(target, seeds=[seed]))
