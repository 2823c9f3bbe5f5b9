"""A wrong declaration is an error with its remedy, and never a verdict."""

import pytest
import torch

from bystander.harness import CannotRun, Gate
from bystander.properties import PerRow, PerToken
from tests.masked.gates.declared import CHOOSY, RESULTS
from tests.searching import statuses

GATE = "declared.py"
FEW = {"examples": 20, "large": False, "shrink": False}
X = {"x": PerToken()}


def target(function=lambda x, mask: x[mask].sum(), inputs=X, **options):
    gate = Gate()
    assert gate.masked(inputs, **{"output": "scalar"} | options)(function) is function
    return gate.targets[0]


def laws(**options):
    return [law.id.removeprefix("masked.") for law in target(**options).laws]


def test_which_laws_are_on():
    always = ["values-inert", "padding-inert", "idle-row-inert", "row-order-free"]
    assert laws() == always
    assert laws(grad="x") == [*always, "no-gradient"]
    assert laws(also=["gaps-inert"], skip="values-inert") == [*always[1:], "gaps-inert"]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"function": lambda x, y, mask: x}, "the parameter 'y': declare a PerToken or PerRow for it"),
        ({"function": lambda x, attention_mask: x}, "If that is the mask, name it mask"),
        ({"function": lambda mask: mask}, "no such parameter: add it"),
        ({"function": lambda x: x}, "Give it a parameter named mask"),
        ({"inputs": {"x": PerToken}}, r"Write PerToken\(\) or PerRow\(\)"),
        ({"inputs": [PerToken()]}, "as a dict"),
        ({"inputs": X | {"mask": PerToken()}}, "supplies 'mask' itself"),
        ({"output": "rows"}, 'takes "scalar", "metric", "row" or "token"'),
        ({"also": ["row-alone"]}, 'Declare output="row" or "token", or use split-adds-up'),
        ({"inputs": {"x": PerToken(dtype=int)}, "grad": "x"}, "Name a float input"),
        ({"grad": "y"}, "Name some of x"),
        ({"grad": True}, "takes a name or a list of names"),
        ({"also": ["no-gradient"]}, "Name an input with grad="),
        ({"also": ["masked.gaps-inert"]}, r"Did you mean gaps-inert\?"),
        ({"skip": ["speed"]}, "There are values-inert, "),
        ({"also": "gaps-inert", "skip": "gaps-inert"}, "Take it out of one"),
        (
            {"skip": ["values-inert", "padding-inert", "idle-row-inert", "row-order-free"]},
            "Keep at least one",
        ),
        ({"min_tokens": 0}, "from 1 up"),
        ({"rtol": float("nan")}, "such as 1e-5"),
        ({"rtol": 1}, "below 1"),
        ({"max_tokens": 131_073}, "from 3 to 131,072"),
        ({"min_tokens": 9, "max_tokens": 9}, "from 10 to"),
        ({"bitwise": True, "exact": False}, "Take one out"),
    ],
)
def test_refused_when_declared(options, remedy):
    with pytest.raises(CannotRun, match=remedy):
        target(**options)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"low": 3}, "Swap them"),
        ({"high": float("inf")}, "numbers within"),
        ({"shape": 4}, r"such as \(4,\)"),
        ({"dtype": torch.int64}, "dtype=float or dtype=int"),
        ({"dtype": int, "pad": 0.5}, "whole numbers"),
        ({"pad": [0]}, "one number"),
    ],
)
def test_a_wrong_input(options, remedy):
    with pytest.raises(ValueError, match=remedy):
        PerRow(**options)


@pytest.mark.parametrize(("actual", "declared"), [(a, d) for a in RESULTS for d in RESULTS if a != d])
def test_a_wrong_output_is_never_a_finding(search, actual, declared):
    errors = set(statuses(search(f"{actual} declared as {declared}", **FEW))) - {"held"}
    assert errors
    assert all(f'Declare output="{actual}"' in error for error in errors), errors


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("None", "gave None as its result. Return a tensor"),
        ("pairs of tokens", "dimension 2 follows T"),
        ("transposed", "dimension 0 follows T"),
        ("counts its calls", "different results for the same"),
        ("no shape", "shape= and dtype="),
    ],
)
def test_results_that_cannot_be_compared(search, name, remedy):
    (result,) = search(name, "padding-inert")
    assert result.status == "error"
    assert remedy in result.note


def test_a_law_with_nothing_to_vary_does_not_hold(search):
    (result,) = search("all padded", "values-inert")
    assert result.status == "unsupported"
    assert "gives each a pad" in result.note


def test_what_the_function_is_called_with(search):
    assert statuses(search("arguments", **FEW)) == ["held"] * 5


def test_floats_are_float32_for_one_mask_and_float64_for_two(search):
    assert statuses(search("wants float32", "values-inert", **FEW)) == ["held"]
    assert statuses(search("wants float64", "idle-row-inert", **FEW)) == ["held"]


def test_a_skipped_kind_of_layout_is_in_no_other_law(search):
    assert statuses(search("right padded only", **FEW)) == ["held"] * 5


def test_exact_sees_one_bit_and_rtol_sets_the_rest(search):
    (result,) = search("one bit", "values-inert")
    assert "declare exact=False" in result.failure.detail[-1]
    assert statuses(search("one bit, not exact", "values-inert")) == ["held"]
    assert statuses(search("one percent, *", "padding-inert")) == ["broken", "held"]


def test_bitwise_allows_no_rounding(search):
    assert statuses(search("another order*", "row-alone", shrink=False)) == ["held", "broken"]
    assert statuses(search("a maximum, bitwise", **FEW)) == ["held"] * 5


@pytest.mark.parametrize("batches", CHOOSY)
def test_refusing_some_batches_does_not_turn_a_finding_into_an_error(search, batches):
    (result,) = search(f"takes only {batches}", "padding-inert", shrink=False)
    assert "the result differs" in result.failure.what


@pytest.mark.parametrize("layer", ["dropout", "attention"])
def test_dropout_that_was_left_on_is_an_error(search, layer):
    (result,) = search(f"{layer} in training", "row-order-free", **FEW)
    assert result.status == "error"
    assert "Call .eval()" in result.note
    assert statuses(search(f"{layer} in training", "values-inert", **FEW)) == ["held"]
    assert statuses(search(f"{layer} in eval", "row-order-free", **FEW)) == ["held"]


def test_weights_that_are_drawn_in_each_call_hide_no_finding(search):
    assert statuses(search("random weights", "padding-inert", **FEW)) == ["broken"]
