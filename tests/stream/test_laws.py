"""Correct streams hold, and every law catches its planted faults."""

import json

import pytest

from bystander.properties import LAWS
from tests.planted.faults import NIGHTLY, seeded_few
from tests.searching import explained, statuses
from tests.stream.gates.streams import CORRECT, LAW_OF

GATE = "streams.py"


@pytest.mark.parametrize("name", CORRECT)
@pytest.mark.parametrize(
    "settings",
    [{"examples": 15, "large": False}, pytest.param({"seeds": range(20), "profile": "quick"}, marks=NIGHTLY)],
    ids=["a few cases", "twenty seeds"],
)
def test_correct_code_holds(search, name, settings):
    results = search(name, **settings)
    assert [explained(result) for result in results if result.status != "held" or result.unstable] == []


def test_every_law_has_a_planted_fault():
    assert {f"stream.{law}" for law in LAW_OF.values()} == {id for id in LAWS if id.startswith("stream.")}


@pytest.mark.parametrize("name", seeded_few(LAW_OF))
def test_a_fault_is_caught_and_shrunk(search, name):
    (result,) = search(name, LAW_OF[name])
    assert (*statuses([result]), result.unstable) == ("broken", False)
    assert max(map(len, explained(result).splitlines())) <= 120
    lengths = json.loads(result.gravest.case.case)["lengths"]
    assert max(lengths) <= (300 if "256" in name else 5)


@pytest.mark.parametrize("name", [pytest.param(name, marks=NIGHTLY) for name in LAW_OF])
def test_a_fault_is_caught_on_nine_more_seeds(search, name):
    results = search(name, LAW_OF[name], range(1, 10), profile="quick", shrink=False)
    assert statuses(results) == ["broken"] * 9


def test_state_that_outlives_a_stream_is_no_error_under_any_law(search):
    results = search("the buffer outlives*", examples=10, large=False, shrink=False)
    assert set(statuses(results)) <= {"broken", "held"}
