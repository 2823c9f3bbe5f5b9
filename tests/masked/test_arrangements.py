"""Layouts, named and ragged outputs, axes, context, groups, micro-batches and ranks."""

import json

import pytest

from bystander.harness import CannotRun
from bystander.properties import PerRow, PerToken
from tests.masked.gates.arranged import CORRECT, LAW_OF
from tests.masked.test_declaring import laws, target
from tests.planted.faults import NIGHTLY, seeded_few
from tests.searching import explained, statuses

GATE = "arranged.py"


@pytest.mark.parametrize("name", CORRECT)
@pytest.mark.parametrize(
    "settings",
    [{"examples": 15, "large": False}, pytest.param({"seeds": range(3)}, marks=NIGHTLY)],
    ids=["a few cases", "three seeds"],
)
def test_correct_code_holds(search, name, settings):
    results = search(name, **settings)
    assert [explained(result) for result in results if result.status != "held" or result.unstable] == []


@pytest.mark.parametrize("name", seeded_few(LAW_OF))
def test_a_fault_is_caught_shrunk_and_fits_a_screen(search, name):
    (result,) = search(name, LAW_OF[name])
    assert (*statuses([result]), result.unstable) == ("broken", False)
    assert max(map(len, explained(result).splitlines())) <= 120
    assert len(result.failure.detail) < 40


@pytest.mark.parametrize("name", [pytest.param(name, marks=NIGHTLY) for name in LAW_OF])
def test_a_fault_is_caught_on_nine_more_seeds(search, name):
    assert statuses(search(name, LAW_OF[name], range(1, 10), shrink=False)) == ["broken"] * 9


def test_which_laws_are_on():
    packed = {"function": lambda x, cu_seqlens: x, "layout": "packed"}
    assert laws(**packed, grad="x") == ["row-order-free"]
    assert laws(**packed, output="token") == ["row-order-free", "row-alone", "neighbours-inert"]
    everything = {
        "function": lambda x, loss_mask, micro_batch_size: x,
        "inputs": {"x": PerToken(scored=True)},
    }
    assert laws(**everything, ranks="sum")[4:] == ["context-unscored", "micro-batch-size-free", "ranks-agree"]
    assert "micro-batch-size-free" not in laws(function=lambda x, mask, micro_batch_size=2: x)
    of_rows = {"function": lambda x, group_size: x, "inputs": {"x": PerRow()}, "output": "row", "groups": 2}
    assert laws(**of_rows) == ["row-order-free", "row-alone", "neighbours-inert"]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"layout": "packed"}, "packed rows have no mask. Take cu_seqlens"),
        ({"layout": "packed", "function": lambda x, seq_idx=None: x}, "Remove the default"),
        ({"layout": "packed", "also": "padding-inert"}, "Take it out of also="),
        ({"layout": "left", "also": "left-padding-inert"}, "never has. Take it out"),
        ({"layout": "top"}, 'takes "right", "left" or "packed"'),
        ({"function": lambda x, lengths: x, "also": "gaps-inert"}, "Take mask in its place"),
        ({"function": lambda x, lengths: x, "also": "left-padding-inert"}, 'declare layout="left"'),
        ({"function": lambda x, mask, cu_seqlens: x}, 'comes with layout="packed"'),
        ({"function": lambda x, mask, loss_mask: x}, "comes with an input with scored=True"),
        ({"function": lambda x, mask, group_size: x}, "comes with groups="),
        ({"inputs": {"x": PerToken(scored=True)}}, "Give it a parameter loss_mask"),
        ({"output": {"loss": "target"}}, "that mirrors the result, not 'target'"),
        ({"output": {}}, "that mirrors the result"),
        ({"output": "metric", "ranks": "sum"}, "leaves metrics out"),
        ({"groups": (4, 2)}, r"a range such as \(2, 4\)"),
        ({"ranks": 2}, '"same", "mean" or "sum"'),
        ({"also": "ranks-agree"}, "needs ranks="),
        ({"also": "future-inert"}, "needs an output for each token"),
        ({"also": "neighbours-inert"}, "needs an output for each row"),
        ({"also": "context-unscored"}, "needs an input with scored=True"),
        ({"also": "micro-batch-size-free"}, "a parameter micro_batch_size, with no default"),
    ],
)
def test_refused_when_declared(options, remedy):
    with pytest.raises(CannotRun, match=remedy):
        target(**options)


@pytest.mark.parametrize("options", [{"axis": 1}, {"axis": ("a", "a")}, {"axis": "row"}, {"scored": 1}])
def test_a_wrong_axis(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        PerToken(**options)


def test_an_input_wins_over_a_new_name():
    inputs = {"x": PerToken(), "micro_batch_size": PerRow()}
    assert "micro-batch-size-free" not in laws(function=lambda x, mask, micro_batch_size: x, inputs=inputs)


def test_a_released_gate_gets_what_it_always_got(write_gate, bystander):
    gate = """
@gate.masked({"x": PerToken(), "lengths": PerRow(7, 7)}, output="scalar")
def loss(x, lengths, position_ids=None, **others):
    assert position_ids is None and list(others) == ["mask"] and (lengths == 7).all()
    return x[others["mask"]].sum()"""
    bystander("check", *write_gate(gate), "--law", "*.row-order-free", expect=0)


def test_a_parameter_that_is_left_to_its_default_is_listed(write_gate, bystander):
    gate = """
@gate.masked({"x": PerToken()}, output="scalar")
def loss(x, mask, micro_batch_size=2): return x[mask].sum()"""
    output = bystander("check", *write_gate(gate), "--law", "*.values-inert", expect=0)
    assert "not compared: other values of micro_batch_size, since it has a default" in output


@pytest.mark.parametrize("parameter", ["lengths", "attention_mask"])
def test_a_finding_names_a_parameter_that_was_not_passed(write_gate, bystander, parameter):
    gate = f"""
@gate.masked({{"x": PerToken(1, 2, pad=0)}}, output="scalar")
def loss(x, {parameter}=None): return x.mean() if {parameter} is None else x.sum()"""
    output = bystander("check", *write_gate(gate), "--law", "*.padding-inert", expect=1)
    assert f"{parameter} was not passed, because it has a default" in output


def test_each_row_of_the_table_names_its_target(write_gate, bystander):
    gate = """
gate.masked({"x": PerToken()}, output="scalar", name="first", grad="x")(lambda x, mask: x[mask].sum())
gate.masked({"x": PerToken()}, output="scalar", name="second")(lambda x, mask: x[mask].sum())"""
    output = bystander("check", *write_gate(gate), "--examples", 2, expect=0)
    assert "masked.no-gradient of first " in output


def test_a_saved_case_that_varies_nothing_does_not_hold(write_gate, bystander, here):
    options = write_gate(
        'gate.masked({"x": PerToken()}, output="token", layout="packed", name="f")(lambda x: x)'
    )
    case = {"lengths": [1, 1], "rows": [1, 2], "filler": {"x": [1]}, "kept": [0, 1]}
    saved = {"format": 1, "law": "masked.neighbours-inert", "target": "f", "case": case}
    (here / "case.json").write_text(json.dumps(saved))
    assert "gives no token another value" in bystander("replay", "case.json", *options[:2], expect=2)


def test_outputs_that_are_left_out_are_listed(write_gate, bystander):
    gate = """
@gate.masked({"x": PerToken()}, output={%r: "scalar"})
def loss(x, mask): return {"loss": x[mask].sum(), "debug": x.sum()}"""
    one_law = ("--law", "*.values-inert")
    assert "not compared: result['debug']" in bystander(
        "check", *write_gate(gate % "loss"), *one_law, expect=0
    )
    assert "has no result['los']" in bystander("check", *write_gate(gate % "los"), *one_law, expect=2)
