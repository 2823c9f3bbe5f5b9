"""The oracle's layouts, against ones written out by hand, and what the strategies reach."""

import json

import pytest

from bystander.harness import Gate
from bystander.properties import PerRow, PerToken
from bystander.properties.masked.strategies import numbers_for
from bystander.reference.masked import layout as oracle


def masks(layout):
    return ["".join(str(int(on)) for on in line.mask) for line in layout]


def test_layouts():
    holed = oracle.lay_out([2, 3], padding=1, holes=[[0, 0], [2]])
    assert masks(holed) == ["00110", "11010"]
    assert masks(oracle.closed_up(holed)) == ["11000", "11100"]
    idle = oracle.with_idle_rows(holed, [2, 0])
    assert [line.row for line in idle] == [None, 0, 1, None]
    assert [masks(part) for part in oracle.cut(idle, [1, 3])] == [["00000"], ["00110", "11010"], ["00000"]]


def test_numbers_go_to_their_places_and_are_found_there():
    layout = oracle.with_idle_rows(oracle.lay_out([1, 2], holes=[[0], []])[::-1], [1])
    assert oracle.fill_tokens(layout, [[1, 2], [3, 4, 5, 6]], [9], 2) == [3, 4, 5, 6, 9, 9, 9, 9, 9, 9, 1, 2]
    assert oracle.active_places(layout, 2, per_token=True) == {1: [0, 1, 2, 3], 0: [10, 11]}
    assert oracle.fill_rows(layout, [[1], [2]], [9], 1) == [2, 9, 1]
    assert oracle.active_places(layout, 1, per_token=False) == {1: [0], 0: [2]}


@pytest.mark.parametrize("digits", [0, 1, 3, 6])
@pytest.mark.parametrize(
    "ends", [(-2, 0), (1e-9, 3e-9), (-1e12, 1e12), (0.3, 0.31), (100, 101), (-3e38, 3e38)]
)
def test_numbers_stay_in_range_and_spread_over_it(ends, digits):
    numbers = numbers_for(PerToken(*ends), 200, 0, digits)
    assert ends[0] <= min(numbers) < sum(ends) / 2 < max(numbers) <= ends[1]


def test_cases_reach_the_hard_states(cases_of):
    gate = Gate()
    inputs = {"x": PerToken(), "flag": PerToken(0, 1, dtype=int), "score": PerRow(pad=0)}
    also = ["wild-values-inert", "left-padding-inert", "gaps-inert"]
    gate.masked(inputs, output="scalar", also=also, min_tokens=2)(lambda **inputs: 0)
    (law,) = (law for law in gate.targets[0].laws if "wild" in law.id)
    cases = [json.loads(text) for text in cases_of(law, 0, 300)]
    assert all(any(filler) for case in cases for filler in case["filler"].values())
    assert not any("score" in case["filler"] | case["wild"] for case in cases)
    assert min(min(case["lengths"]) for case in cases) == 2
    states = {
        "one row": lambda case: len(case["rows"]) == 1,
        "many rows": lambda case: len(case["rows"]) > 6,
        "a long row": lambda case: max(case["lengths"]) > 32,
        "much padding": lambda case: case.get("padding", 0) > 30,
        "an active zero": lambda case: 0 in case["rows"][0]["x"],
        "an idle first row": lambda case: 0 in case.get("idle", ()),
        "left padding and gaps": lambda case: "left" in case and any(case.get("gaps", ())),
        "infinity": lambda case: {"float": "inf"} in case["wild"].get("x", ()),
    }
    assert [name for name, state in states.items() if sum(map(state, cases)) < 3] == []
