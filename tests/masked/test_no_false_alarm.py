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


@pytest.mark.parametrize("odd_call", [4, 5])
def test_a_sum_that_moves_in_one_run_of_many_is_no_finding(bystander, here, odd_call):
    """As an atomic sum does on a GPU. The odd run is on the plain side, or on the other."""
    (here / "gate.py").write_text(f"""
import itertools
from bystander.harness import Gate
from bystander.properties import PerToken

gate, calls = Gate(), itertools.count()

@gate.masked({{"x": PerToken(1, 2)}}, output="scalar")
def total(x, mask):
    exact = x[mask].sum()
    return exact.nextafter(2 * exact) if next(calls) % 50 == {odd_call} else exact
""")
    bystander("check", "--gate", "gate.py", "--law", "masked.values-inert", "--examples", 8, expect=0)
