"""A checkpoint is another model, or the main one inside a context, and never the main one as it is."""

import copy
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import pytest
import torch

from bystander.accelerated import PackedModel, Request
from tests.training.alone import assert_as_alone, assert_same, run_alone, run_packed
from tests.training.recomputation import recompute_activations

TOKENS = torch.tensor([4, 9, 2, 7])
POLICY = Request(TOKENS, TOKENS)
REFERENCE = replace(POLICY, checkpoint="ref", no_grad=True)


def swapping(model, other):
    """As an exponential moving average of the weights is put in place."""

    def swap():
        for ours, theirs in zip(model.parameters(), other.parameters(), strict=True):
            ours.data, theirs.data = theirs.data, ours.data

    @contextmanager
    def swapped():
        swap()
        try:
            yield
        finally:
            swap()

    return swapped


@pytest.mark.parametrize("recompute", [False, True])
def test_a_disabled_adapter_is_the_base_model(recompute, make_model, adapted, draw_mix):
    base, model = make_model().requires_grad_(False), make_model()
    if recompute:
        recompute_activations(model)
    model = adapted(model).train()
    packed = PackedModel(model, checkpoints={"ref": model.disable_adapter})
    for seed in range(3):
        requests = [*draw_mix(seed, checkpoints=(None, "ref")), replace(REFERENCE, no_grad=False)]
        expected = [run_alone(base if request.checkpoint else model, request) for request in requests]
        assert_same(model, run_packed(packed, requests), expected)


def test_swapped_weights_are_used_inside_an_autocast_block_too(make_model):
    model, other = make_model(), make_model(seed=1)
    apart = PackedModel(model, checkpoints={"ref": copy.deepcopy(other)})
    switched = PackedModel(model, checkpoints={"ref": swapping(model, other)})
    with torch.autocast("cpu", torch.bfloat16):
        expected = run_packed(apart, [POLICY, REFERENCE])
    with torch.autocast("cpu", torch.bfloat16):
        model(TOKENS[None])
        actual = run_packed(switched, [POLICY, REFERENCE])
    assert_same(model, actual, expected)


def test_gradients_through_a_context_are_refused(make_model):
    model = make_model()
    packed = PackedModel(model, checkpoints={"ref": swapping(model, make_model(seed=1))})
    with pytest.raises(ValueError, match=r"request 1 needs gradients from checkpoint 'ref'.*no_grad=True"):
        run_packed(packed, [POLICY, replace(REFERENCE, no_grad=False)])


def test_the_context_ends_when_its_forward_fails(adapted):
    model = adapted()
    packed = PackedModel(model, checkpoints={"ref": model.disable_adapter})
    before = run_packed(packed, [POLICY])
    with model.get_decoder().norm.register_forward_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        run_packed(packed, [REFERENCE])
    assert_same(model, run_packed(packed, [POLICY]), before)
    assert_as_alone(model, packed, [POLICY])


def sharing_its_weights(model):
    twin = copy.deepcopy(model)
    twin.load_state_dict(model.state_dict(), assign=True)
    return twin


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        (lambda model: model, "is the model itself"),
        (lambda model: model.get_base_model(), "is the model itself"),
        (lambda model: torch.compile(model, backend="eager"), "is the model itself"),
        (sharing_its_weights, "has all the same parameters"),
        (lambda model: copy.deepcopy(model).disable_adapter, "a method of another model"),
        (lambda model: model.disable_adapter(), "without the call"),
        (lambda model: "path/to/weights", "must be a model, or a function"),
        (lambda model: lambda: model, "must return a context manager"),
        (lambda model: lambda: nullcontext(copy.deepcopy(model)), "gives another model"),
    ],
)
def test_a_reference_that_would_be_the_policy_is_refused(reference, cause, adapted):
    model = adapted()
    with pytest.raises(ValueError, match=cause):
        PackedModel(model, checkpoints={"ref": reference(model)})


def test_a_copy_is_a_reference_and_another_shape_is_not(make_model):
    model = make_model()
    packed = PackedModel(model, checkpoints={"ref": copy.deepcopy(model)})
    model.lm_head.weight.data *= 2
    ours, theirs = run_packed(packed, [POLICY, REFERENCE])
    assert (ours.target_logprobs - theirs.target_logprobs).abs().min() > 0.1
    with pytest.raises(ValueError, match="checkpoint 'deep' has"):
        PackedModel(model, checkpoints={"deep": make_model(num_hidden_layers=3)})
