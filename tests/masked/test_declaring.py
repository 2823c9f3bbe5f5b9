"""A wrong declaration is an error with its remedy, and never a verdict."""

import pytest
import torch

from bystander.harness import CannotRun, Gate, Unsupported
from bystander.properties import PerRow, PerToken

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
        ({"output": "rows"}, 'takes "scalar", "row" or "token"'),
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


RESULTS = {
    "scalar": lambda x, mask: (x * mask).sum() * torch.ones(3),
    "row": lambda x, mask: (x * mask).sum(1, keepdim=True) * torch.ones(2),
    "token": lambda x, mask: x * 2,
}


@pytest.mark.parametrize(("actual", "declared"), [(a, d) for a in RESULTS for d in RESULTS if a != d])
def test_a_wrong_output_is_never_a_finding(search, actual, declared):
    wrong, errors = target(RESULTS[actual], output=declared, grad="x"), []
    for law in wrong.laws:
        try:
            assert search(wrong, law.id, count=20).violation is None
        except CannotRun as error:
            errors.append(str(error))
    assert errors
    assert all(error.endswith(f'Declare output="{actual}"') for error in errors)


@pytest.mark.parametrize(
    ("function", "output", "remedy"),
    [
        (lambda x, mask: None, "scalar", "gave None as its result. Return a tensor"),
        (lambda x, mask: x[:, None] * x[..., None], "token", "dimension 2 follows T"),
        (lambda x, mask: x.T, "scalar", "dimension 0 follows T"),
        (lambda x, mask, calls=[]: calls.append(0) or len(calls), "scalar", "different results for the same"),
    ],
)
def test_results_that_cannot_be_compared(search, function, output, remedy):
    with pytest.raises(CannotRun, match=remedy):
        search(target(function, output=output), "padding-inert")


def test_a_law_with_nothing_to_vary_does_not_hold(search):
    with pytest.raises(Unsupported, match="gives each a pad"):
        search(target(inputs={"x": PerToken(pad=0)}), "values-inert")


def test_what_the_function_is_called_with(search):
    calls = []

    def record(x, ids, score, mask, total, device):
        calls.append((x.dtype, total.parts))
        assert (mask.dtype, ids.dtype, device) == (torch.bool, torch.int64, "cpu")
        assert (x.shape, ids.shape, score.shape) == ((*mask.shape, 2, 3), mask.shape, (len(mask), 4))
        assert (ids[~mask] == -100).all() and (ids[mask] >= 5).all() and (score[~mask.any(1)] == 7).all()
        assert total.parts > 1 or (total.tokens, total.rows) == (mask.sum(), mask.any(1).sum())
        return 0

    inputs = {"x": PerToken(shape=(2, 3)), "ids": PerToken(5, 9, dtype=int, pad=-100)}
    recorded = target(record, inputs | {"score": PerRow(shape=(4,), pad=7)}, also="split-adds-up")
    seen = {}
    for law in ("values-inert", "idle-row-inert", "split-adds-up"):
        calls.clear()
        assert search(recorded, law, count=20).checked == 20
        seen[law] = {(dtype, parts > 1) for dtype, parts in calls}
    assert seen == {
        "values-inert": {(torch.float32, False)},
        "idle-row-inert": {(torch.float64, False)},
        "split-adds-up": {(torch.float64, False), (torch.float64, True)},
    }


def test_a_skipped_kind_of_layout_is_in_no_other_law(search):
    def right_padded_only(x, mask):
        assert mask[:, 0].all() and (mask.long().diff() <= 0).all()
        return x[mask].sum()

    strict = target(right_padded_only, grad="x", also="wild-values-inert", skip="idle-row-inert")
    assert [search(strict, law.id, count=20).checked for law in strict.laws] == [20] * 5


def test_exact_sees_one_bit_and_rtol_sets_the_rest(search):
    def leaks(x, mask):
        return x[mask].abs().sum() + 1 + 1e-6 * x[~mask].sum().clamp(-1, 1)

    assert "declare exact=False" in search(target(leaks), "values-inert").violation.detail[-1]
    assert search(target(leaks, exact=False), "values-inert").violation is None

    def one_percent(x, mask):
        return x[mask].abs().sum() * (1 + 0.01 * ~mask.all())

    assert search(target(one_percent, rtol=0.005), "padding-inert").violation
    assert search(target(one_percent, rtol=0.02), "padding-inert").violation is None


def test_a_missing_shape_is_an_error_though_some_widths_run(search):
    def layer(x, mask):
        return (x @ torch.ones(4, dtype=x.dtype))[mask.any(1)].sum()

    with pytest.raises(CannotRun, match=r"even on batches that have no padding.*shape="):
        search(target(layer), "padding-inert")


@pytest.mark.parametrize(
    "takes",
    [
        lambda x, group, mask: len(x) > 2 and len(set(group.tolist())) == 1,
        lambda x, group, mask: (x.where(mask, 0).amax(1) > 0).all(),
        lambda x, group, mask: mask.sum(1).max() >= 6,
        lambda x, group, mask: mask.sum(1).max() <= 3,
    ],
    ids=["one large group", "a positive token in each row", "a long row", "short rows"],
)
def test_refusing_some_batches_does_not_turn_a_finding_into_an_error(search, takes):
    def mean_over_padding(x, group, mask):
        if not takes(x, group, mask):
            raise ValueError("not such a batch")
        return (x * mask).mean()

    choosy = target(mean_over_padding, {**X, "group": PerRow(0, 1, dtype=int)})
    assert "the result differs" in str(search(choosy, "padding-inert").violation)


def test_dropout_that_was_left_on_is_an_error(search):
    def pooled(training):
        return target(lambda x, mask: torch.nn.Dropout(0.5).train(training)(x)[mask].sum())

    with pytest.raises(CannotRun, match=r"Call \.eval\(\)"):
        search(pooled(True), "row-order-free")
    assert search(pooled(True), "values-inert", count=20).violation is None
    assert search(pooled(False), "row-order-free", count=20).violation is None
