"""Layouts, axes, prompts, groups and parts against their oracles, and the states that their cases reach."""

import json
from dataclasses import replace
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

from bystander.properties import PerRow, PerToken
from bystander.properties.kit.outputs import Array
from bystander.properties.masked import aims, arrangements, laws, strategies
from bystander.properties.masked.batches import Batches
from bystander.properties.masked.declaration import Declaration
from bystander.properties.masked.offers import offers
from bystander.properties.masked.reading import CaseReader
from bystander.properties.masked.reading_back import places_of, read_back
from bystander.reference.masked import frames, parts
from bystander.reference.masked import layout as oracle

from .test_layout import EVERY_LAW, gathered, masks, small_cases

INPUTS = {"x": PerToken(shape=(2,), scored=True), "score": PerRow()}
TWO_AXES = {"x": PerToken(), "y": PerToken(axis="target", scored=True)}
PADDED = Declaration(INPUTS, laws=EVERY_LAW)
PLACES = frozenset({"idle-row-inert"})
CUT_EVERY_WAY = Declaration(INPUTS, laws=EVERY_LAW, ranks="mean", cuts_micro_batches=True)


def flags(layout):
    return [list(line.mask) for line in layout]


def as_layout(grid):
    rows = [None if row == arrangements.NOTHING else row for row in grid.rows.tolist()]
    return tuple(oracle.Line(row, tuple(mask)) for row, mask in zip(rows, grid.mask.tolist(), strict=True))


def own_numbers(declaration, rows, name):
    declared = declaration.inputs[name]
    return [rows.numbers(row, name, declared)[0].tolist() for row in range(len(rows.lengths))]


def in_order(places):
    return [place for row in sorted(places) for place in places[row]]


class Shuffled:
    """A case's batch with its idle rows, in a random order, from the harness and from the oracle."""

    def __init__(self, declaration, case):
        self.declaration, self.rows, self.change = declaration, case.rows, case.change
        grid = arrangements.with_masked_places(case.rows, case.change, declaration.laws)
        self.order = Random(0).sample(range(len(grid.rows)), len(grid.rows))
        self.arrangement = arrangements.Arrangement("", [grid.taking(self.order)])
        (self.batch,) = Batches(declaration, case.rows, "float64").of(self.arrangement)

    def layout(self, axis="token"):
        """The oracle's. The change is made along the case's own axis only."""
        lengths, change = self.rows.lengths_along(axis), self.change
        if axis == self.rows.axis:
            left, gaps = change.left or [0] * len(lengths), change.gaps or [[]] * len(lengths)
            holes = [[0] * count + own for count, own in zip(left, gaps, strict=True)]
            layout = oracle.lay_out(lengths, change.padding, holes)
        else:
            layout = oracle.lay_out(lengths)
        layout = oracle.with_idle_rows(layout, change.idle)
        layout = tuple(layout[line] for line in self.order)
        return frames.padded_on_the_left(layout) if self.declaration.layout == "left" else layout

    def offered(self, name):
        return offers(self.declaration)[name](self.batch.frame).tolist()

    def places(self, kind):
        return places_of(kind, [self.batch.frame], self.arrangement).indices.tolist()

    def check_padded_input(self, name, layout):
        size, own = self.declaration.inputs[name].size, own_numbers(self.declaration, self.rows, name)
        assert gathered(self.batch.inputs[name]) == oracle.fill_tokens(
            layout, own, self.rows.filler[name], size
        )
        assert self.places(self.declaration.kinds[name]) == in_order(oracle.active_places(layout, 1, True))


def shuffled_batches(declaration, count=60):
    return [Shuffled(declaration, case) for case in small_cases(declaration, aims.MASKED_PLACES, count)]


@pytest.fixture
def sides_of(monkeypatch):
    """The two arrangements that a law would compare."""

    def sides(law, declaration, case):
        seen = []
        monkeypatch.setattr(laws, "expect_same", lambda subject, rows, *both: seen.extend(both))
        getattr(laws, law.replace("-", "_"))(SimpleNamespace(declaration=declaration), case)
        return seen

    return sides


def test_the_oracle_of_layouts():
    layout = oracle.with_idle_rows(oracle.lay_out([2, 3], padding=1)[::-1], [1])
    left = frames.padded_on_the_left(layout)
    assert masks(left) == ["0111", "0000", "0011"]
    assert frames.lengths(left) == [3, 0, 2]
    assert frames.position_ids(left) == [[0, 0, 1, 2], [0, 0, 0, 0], [0, 0, 0, 1]]
    assert frames.position_ids(oracle.lay_out([3], padding=1, holes=[[2]])) == [[0, 1, 1, 2, 2]]
    assert frames.packed(layout, [[1, 2], [3, 4, 5]]) == [3, 4, 5, 1, 2]
    assert frames.cu_seqlens(layout) == [0, 3, 3, 5]
    assert frames.packed_position_ids(layout) == [0, 1, 2, 0, 1]
    assert frames.seq_idx(layout) == [0, 0, 0, 2, 2]
    assert frames.packed_places(layout) == {1: [0, 1, 2], 0: [3, 4]}


def test_the_oracle_of_axes_and_prompts():
    assert masks(frames.over_two_axes(oracle.lay_out([1, 2]), oracle.lay_out([3, 1]))) == ["111000", "100100"]
    layout = oracle.with_idle_rows(oracle.lay_out([1, 4, 3], holes=[[], [0], []]), [0])
    assert masks(frames.loss_mask(layout, [0, 1, 2], [[], [2], []])) == ["00000", "10000", "00101", "00100"]


def test_the_oracle_of_groups_and_parts():
    layout = oracle.lay_out([1, 1, 1, 1])
    assert parts.group_ids(layout, 2) == [0, 0, 1, 1]
    assert parts.has_whole_groups(oracle.with_idle_rows(layout[::-1], [2, 2]), 2)
    for torn in (layout[:3], layout[1:3], oracle.with_idle_rows(layout, [1, 1])):
        assert not parts.has_whole_groups(torn, 2)
    uneven = parts.micro_batches(layout, 3)
    assert not parts.are_even(uneven) and parts.are_even(parts.micro_batches(layout, 2))
    assert [masks(part) for part in parts.with_idle_part(uneven, 1, 2)] == [["1"] * 3, ["0"] * 2, ["1"]]
    wholes = [parts.whole_scalars(ranks, [3, None, 6]) for ranks in ("same", "mean", "sum")]
    assert wholes == [[3, None, 6], [3], [9]]
    assert parts.whole_gradient("mean", [[2], [4, 6]]) == [1, 2, 3]
    assert parts.whole_gradient("sum", [[2], [4, 6]]) == [2, 4, 6]


@pytest.mark.parametrize("declaration", [PADDED, replace(PADDED, layout="left", laws=PLACES)])
def test_padded_batches_agree_with_the_oracle(declaration):
    for given in shuffled_batches(declaration):
        layout = given.layout()
        assert given.offered("mask") == flags(layout)
        assert given.offered("lengths") == frames.lengths(layout)
        assert given.offered("position_ids") == frames.position_ids(layout)
        given.check_padded_input("x", layout)


def test_packed_batches_agree_with_the_oracle():
    declaration = replace(PADDED, layout="packed", laws=PLACES)
    for given in shuffled_batches(declaration):
        layout, rows = given.layout(), given.rows
        assert given.offered("lengths") == frames.lengths(layout)
        assert given.offered("cu_seqlens") == frames.cu_seqlens(layout)
        assert given.offered("position_ids") == frames.packed_position_ids(layout)
        assert given.offered("seq_idx") == frames.seq_idx(layout)
        assert gathered(given.batch.inputs["x"]) == frames.packed(layout, own_numbers(declaration, rows, "x"))
        scores = oracle.fill_rows(layout, own_numbers(declaration, rows, "score"), rows.filler["score"], 1)
        assert gathered(given.batch.inputs["score"]) == scores
        assert given.places("token") == in_order(frames.packed_places(layout))


@pytest.mark.parametrize("side", ["right", "left"])
def test_each_axis_has_its_own_padding(side):
    for given in shuffled_batches(Declaration(TWO_AXES, laws=PLACES, layout=side)):
        for name, axis, prefix in (("x", "token", ""), ("y", "target", "target_")):
            layout = given.layout(axis)
            assert given.offered(f"{prefix}mask") == flags(layout)
            assert given.offered(f"{prefix}position_ids") == frames.position_ids(layout)
            given.check_padded_input(name, layout)


def test_each_packed_axis_has_its_own_lengths():
    declaration = Declaration(TWO_AXES, laws=PLACES, layout="packed")
    for given in shuffled_batches(declaration):
        layout, own = given.layout("target"), own_numbers(declaration, given.rows, "y")
        assert given.offered("cu_seqlens") == frames.cu_seqlens(given.layout())
        assert given.offered("target_cu_seqlens") == frames.cu_seqlens(layout)
        assert gathered(given.batch.inputs["y"]) == frames.packed(layout, own)


@pytest.mark.parametrize("side", ["right", "left"])
def test_an_input_over_two_axes_agrees_with_the_oracle(side):
    declaration = Declaration({"x": PerToken(shape=(2,), axis=("height", "width"))}, laws=PLACES, layout=side)
    for given in shuffled_batches(declaration, 30):
        heights, widths = given.layout("height"), given.layout("width")
        layout, mask = frames.over_two_axes(heights, widths), np.array(given.offered("mask"))
        assert mask.shape == (len(layout), len(heights[0].mask), len(widths[0].mask))
        assert mask.reshape(len(layout), -1).tolist() == flags(layout)
        given.check_padded_input("x", layout)


@pytest.mark.parametrize(
    "declaration",
    [
        PADDED,
        replace(PADDED, layout="left", laws=PLACES),
        replace(PADDED, layout="packed", laws=PLACES),
        Declaration(TWO_AXES, laws=EVERY_LAW),
    ],
)
def test_loss_masks_agree_with_the_oracle(declaration):
    (axis,) = declaration.scored_axes
    for given in shuffled_batches(declaration):
        layout, lengths = given.layout(axis), given.rows.lengths_along(axis)
        # A row of one token has no prompt, whatever its case stores.
        prompts = [0 if n == 1 else prompt for prompt, n in zip(given.rows.prompts, lengths, strict=True)]
        scored = frames.loss_mask(layout, prompts, given.rows.unscored)
        assert all(any(line.mask) for line in scored if line.row is not None)
        expected = np.array(flags(scored))
        if declaration.packed:
            expected = expected[np.array(flags(layout))]
        assert given.offered("loss_mask") == expected.tolist()


@pytest.mark.parametrize("law", [law for law in laws.AIMS if law != "no-gradient"])
def test_every_law_keeps_groups_whole(law, sides_of):
    declaration = replace(CUT_EVERY_WAY, groups=(2, 3))
    for case in small_cases(declaration, laws.AIMS[law], 20):
        size = case.rows.group_size
        for side in sides_of(law, declaration, case):
            for batch in Batches(declaration, case.rows, "float64").of(side):
                layout = as_layout(batch.grid)
                cut = parts.micro_batches(layout, batch.micro_batch_size)
                assert all(parts.has_whole_groups(part, size) for part in cut)
                assert offers(declaration)["group_ids"](batch.frame).tolist() == parts.group_ids(layout, size)


def in_micro_batches(batches, size):
    return [part for batch in batches for part in parts.micro_batches(batch, size or len(batch))]


def parts_of(side):
    """Whether the harness cuts them, the function does, or both do."""
    return in_micro_batches(map(as_layout, side.parts), side.micro_batch_size)


@pytest.mark.parametrize("even", [False, True])
@pytest.mark.parametrize("law", ["split-adds-up", "ranks-agree", "micro-batch-size-free", "idle-part-inert"])
def test_parts_agree_with_the_oracle_and_are_even_when_promised(law, even, sides_of):
    declaration, evenness = replace(CUT_EVERY_WAY, even_parts=even), set()
    for case in small_cases(declaration, laws.AIMS[law], 100):
        change, (plain, other) = vars(case.change), sides_of(law, declaration, case)
        whole = oracle.lay_out(case.rows.lengths, case.change.padding)
        batches = oracle.cut(whole, change["cuts"])
        expected = in_micro_batches(batches, change.get("micro_batch_size"))
        if law == "idle-part-inert":
            assert parts_of(plain) == expected
            expected = parts.with_idle_part(expected, change["idle_part"], len(expected[0]))
        elif law == "micro-batch-size-free":
            assert parts_of(plain) == batches
            assert parts.are_even(batches)
        else:
            assert parts_of(plain) == [whole]
        assert parts_of(other) == expected
        assert len(expected) > 1
        evenness.add(parts.are_even(expected))
    assert evenness == ({True} if even else {True, False})


@pytest.mark.parametrize("ranks", ["same", "mean", "sum"])
def test_the_scalars_and_gradients_of_ranks_combine_as_the_oracles_do(ranks, sides_of):
    declaration = replace(CUT_EVERY_WAY, ranks=ranks)
    for case in small_cases(declaration, aims.DEAL, 20):
        one, several = sides_of("ranks-agree", declaration, case)
        batches = Batches(declaration, case.rows, "float64").of(several)
        scalars = [3.0, 6.0 if ranks == "same" else None, 1.5][: len(batches)]
        arrays = [scalar and Array(np.array(scalar), "float64") for scalar in scalars]
        whole = read_back("scalar", arrays, [batch.frame for batch in batches], several)
        assert whole.values.ravel().tolist() == parts.whole_scalars(ranks, scalars)

        # The harness divides the gradient that it sends back, and so that of each input.
        (alone,) = Batches(declaration, case.rows, "float64").of(one)
        sent_back = [number for batch in batches for number in gathered(batch.weigh("scalar", ()))]
        assert sent_back == parts.whole_gradient(ranks, [gathered(alone.weigh("scalar", ()))] * len(batches))


def idle_part_is_last(case):
    return case.get("idle_part") == len(case.get("cuts", ())) + 1


GROUPED = replace(CUT_EVERY_WAY, groups=(2, 4))
EVEN = replace(CUT_EVERY_WAY, even_parts=True)
ENCODER_DECODER = Declaration(TWO_AXES, output=("token", "target"), laws=EVERY_LAW)
HARD_STATES = {
    "2 ranks": (CUT_EVERY_WAY, aims.DEAL, lambda case: len(case["cuts"]) == 1),
    "3 ranks": (CUT_EVERY_WAY, aims.DEAL, lambda case: len(case["cuts"]) == 2),
    "3 even ranks": (EVEN, aims.DEAL, lambda case: len(case["cuts"]) == 2),
    "even ranks of several rows": (EVEN, aims.DEAL, lambda case: case["cuts"][0] > 1),
    "3 ranks of groups": (GROUPED, aims.DEAL, lambda case: len(case["cuts"]) == 2),
    "a rank with several groups": (GROUPED, aims.DEAL, lambda case: case["cuts"][0] > case["group_size"]),
    "a short last micro-batch": (
        CUT_EVERY_WAY,
        aims.MICRO_BATCH_SIZE,
        lambda case: len(case["rows"]) % case["micro_batch_size"] > 0,
    ),
    "micro-batches of one row": (EVEN, aims.MICRO_BATCH_SIZE, lambda case: case["micro_batch_size"] == 1),
    "even micro-batches of several": (EVEN, aims.MICRO_BATCH_SIZE, lambda case: case["micro_batch_size"] > 1),
    "micro-batches on ranks": (CUT_EVERY_WAY, aims.MICRO_BATCH_SIZE, lambda case: "on_ranks" in case),
    "an idle first rank": (CUT_EVERY_WAY, aims.IDLE_PART, lambda c: "on_ranks" in c and "idle_part" not in c),
    "an idle last rank": (CUT_EVERY_WAY, aims.IDLE_PART, lambda c: "on_ranks" in c and idle_part_is_last(c)),
    "an idle first micro-batch": (
        CUT_EVERY_WAY,
        aims.IDLE_PART,
        lambda case: "micro_batch_size" in case and "idle_part" not in case,
    ),
    "the smallest groups": (GROUPED, aims.ORDER, lambda case: case["group_size"] == 2),
    "the largest groups": (GROUPED, aims.ORDER, lambda case: case["group_size"] == 4),
    "a group that moves": (GROUPED, aims.ORDER, lambda case: case["order"][0] >= case["group_size"]),
    "a row that moves in its group": (GROUPED, aims.ORDER, lambda c: c["order"][0] % c["group_size"] > 0),
    "padding along the first axis": (ENCODER_DECODER, aims.MORE_PADDING, lambda case: "axis" not in case),
    "padding along the second axis": (ENCODER_DECODER, aims.MORE_PADDING, lambda case: "axis" in case),
    "a future along the first axis": (ENCODER_DECODER, aims.FUTURE, lambda case: "axis" not in case),
    "a future along the second axis": (ENCODER_DECODER, aims.FUTURE, lambda case: "axis" in case),
    "a long prompt": (PADDED, aims.CONTEXT, lambda case: max(case["prompts"]) > 8),
    "context after the prompt": (PADDED, aims.CONTEXT, lambda case: any(case["unscored"])),
    "a row with no prompt": (PADDED, aims.CONTEXT, lambda case: 1 in case["lengths"]),
    "a change in the first row only": (
        PADDED,
        aims.NEIGHBOURS,
        lambda case: case["kept"] == list(range(1, len(case["rows"]))),
    ),
    "several rows that change": (PADDED, aims.NEIGHBOURS, lambda c: len(c["kept"]) < len(c["rows"]) - 1),
}


@pytest.mark.parametrize("state", HARD_STATES)
def test_small_cases_reach_the_hard_states(state):
    declaration, aim, is_reached = HARD_STATES[state]
    assert sum(is_reached(case.to_json()) for case in small_cases(declaration, aim, 100)) >= 3


DECLARATIONS = {
    "left, with two axes": replace(ENCODER_DECODER, layout="left", laws=PLACES),
    "packed groups": replace(GROUPED, layout="packed", laws=PLACES),
    "even groups": replace(EVEN, groups=(2, 3)),
    "even parts without ranks": replace(EVEN, ranks=None),
    "short images": Declaration({"x": PerToken(axis=("height", "width"))}, min_tokens=2, max_tokens=4),
}


@pytest.mark.parametrize("name", DECLARATIONS)
def test_every_drawn_case_is_read_back_as_it_was(name):
    declaration = replace(DECLARATIONS[name], max_tokens=min(DECLARATIONS[name].max_tokens, 40))
    wanted = {"ranks-agree": declaration.ranks, "micro-batch-size-free": declaration.cuts_micro_batches}
    for aim in [aims.ANY_BATCH, *(aim for law, aim in laws.AIMS.items() if wanted.get(law, True))]:
        reader = CaseReader(aim, declaration)
        large = strategies.large_cases(declaration, aim, Random(0), None).values()
        for case in [*small_cases(declaration, aim, 20), *large]:
            assert reader.from_json(json.loads(json.dumps(case.to_json()))).to_json() == case.to_json()
