"""The index maps and a seed's numbers, against their oracles, and the oracles against ones written out."""

from itertools import islice
from random import Random

import numpy as np
import pytest

from bystander.properties import PerRow, PerToken
from bystander.properties.kit.inputs import numbers_for
from bystander.properties.masked import aims, arrangements, strategies
from bystander.properties.masked.batches import Batches
from bystander.properties.masked.declaration import Declaration
from bystander.properties.masked.laws import AIMS
from bystander.properties.masked.reading_back import places_of
from bystander.reference.masked import layout as oracle
from bystander.reference.masked import numbers as seeded

EVERY_LAW = frozenset(AIMS)


def small_cases(declaration, aim, count):
    return [strategies.small_case(declaration, aim, Random(seed)) for seed in range(count)]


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


def gathered(given):
    size = int(np.prod(given.shape))
    return [number for start in given.starts.ravel() for number in given.table[start : start + size]]


def test_index_maps_agree_with_the_oracle():
    declaration = Declaration({"x": PerToken(shape=(2,)), "score": PerRow(shape=(3,))}, laws=EVERY_LAW)
    for case in small_cases(declaration, aims.MASKED_PLACES, 200):
        rows, change = case.rows, case.change
        left = change.left or [0] * len(rows.lengths)
        gaps = change.gaps or [[]] * len(rows.lengths)
        holes = [[0] * count + own for count, own in zip(left, gaps, strict=True)]
        layout = oracle.with_idle_rows(oracle.lay_out(rows.lengths, change.padding, holes), change.idle)
        grid = arrangements.with_masked_places(rows, change, EVERY_LAW)
        arrangement = arrangements.Arrangement("", [grid])
        (batch,) = Batches(declaration, rows, "float64").of(arrangement)

        assert grid.mask.tolist() == [list(line.mask) for line in layout]
        closed_up = arrangements.closed_up(grid).mask.tolist()
        assert closed_up == [list(line.mask) for line in oracle.closed_up(layout)]
        for name, fill, kind in (("x", oracle.fill_tokens, "token"), ("score", oracle.fill_rows, "row")):
            declared = declaration.inputs[name]
            own = [rows.numbers(row, name, declared)[0].tolist() for row in range(len(rows.lengths))]
            assert gathered(batch.inputs[name]) == fill(layout, own, rows.filler[name], declared.size)
            places = oracle.active_places(layout, 1, declared.per_token)
            assert places_of(kind, [batch.frame], arrangement).indices.tolist() == [
                at for row in sorted(places) for at in places[row]
            ]


RANGES = [(-2, 0), (1e-9, 3e-9), (-1e12, 1e12), (0.3, 0.31), (100, 101), (-3e38, 3e38)]


@pytest.mark.parametrize("digits", [0, 1, 3, 6])
@pytest.mark.parametrize("ends", RANGES)
def test_a_seeds_floats_are_the_oracles_and_spread_over_their_range(ends, digits):
    numbers = numbers_for(PerToken(*ends), "x", 7, digits, 200).tolist()
    exact = [float(seeded.grid_point(*ends, digits, word)) for word in islice(seeded.words("x", 7), 200)]
    # A power of ten above 1e22 is itself rounded.
    assert numbers == (exact if ends[1] < 1e22 else pytest.approx(exact, rel=1e-15))
    assert ends[0] <= min(numbers) < sum(ends) / 2 < max(numbers) <= ends[1]


@pytest.mark.parametrize("ends", [(0, 1), (-100, 151_935), (-(2**62), 2**62)])
def test_a_seeds_integers_are_the_oracles(ends):
    expected = [seeded.integer(*ends, word) for word in islice(seeded.words("ids", 2**32 - 1), 200)]
    assert numbers_for(PerToken(*ends, dtype=int), "ids", 2**32 - 1, 0, 200).tolist() == expected


def test_a_seeds_numbers_never_change():
    """Stored cases hold only the seed. The first word is SplitMix64's published one for the state 0."""
    assert next(seeded.words("", 0)) == 0xE220A8397B1DCDAF
    assert numbers_for(PerToken(), "x", 1, 6, 3).tolist() == [1.182149, -0.384669, 1.163389]
    assert numbers_for(PerToken(0, 999, dtype=int), "ids", 1, 0, 3).tolist() == [138, 999, 429]


def test_small_cases_reach_the_hard_states():
    inputs = {"x": PerToken(), "flag": PerToken(0, 1, dtype=int), "score": PerRow(pad=0)}
    declaration = Declaration(inputs, laws=EVERY_LAW, min_tokens=2)
    cases = [case.to_json() for case in small_cases(declaration, aims.WILD_REFILL, 300)]
    assert all(any(filler) for case in cases for filler in case["filler"].values())
    assert not any("score" in case["filler"] | case["wild"] for case in cases)
    assert min(min(case["lengths"]) for case in cases) == 2
    states = {
        "one row": lambda case: len(case["rows"]) == 1,
        "many rows": lambda case: len(case["rows"]) > 6,
        "a long row": lambda case: max(case["lengths"]) > 32,
        "much padding": lambda case: case.get("padding", 0) > 30,
        "an active zero": lambda case: isinstance(case["rows"][0], dict) and 0 in case["rows"][0]["x"],
        "an idle first row": lambda case: 0 in case.get("idle", ()),
        "left padding and gaps": lambda case: "left" in case and any(case.get("gaps", ())),
        "infinity": lambda case: {"float": "inf"} in case["wild"].get("x", ()),
    }
    assert [name for name, state in states.items() if sum(map(state, cases)) < 3] == []


@pytest.mark.parametrize("law", AIMS)
@pytest.mark.parametrize("most", [1_100, 131_072])
def test_large_cases_reach_each_edge_and_many_rows(law, most):
    declaration = Declaration({"x": PerToken()}, laws=EVERY_LAW, max_tokens=most)
    cases = strategies.large_cases(declaration, AIMS[law], Random(0), None).values()
    widths = {max(case.rows.lengths) for case in cases}
    edges = {2**power + offset for power in range(2, 17) for offset in (-1, 0, 1)}
    assert {edge for edge in edges if edge < most} <= widths
    assert any(min(abs(width - edge) for edge in edges) > 1 for width in widths if 512 < width < 1_024)
    assert max(max(case.rows.lengths) + case.change.padding for case in cases) == most
    assert max(len(case.rows.lengths) for case in cases) > 64
