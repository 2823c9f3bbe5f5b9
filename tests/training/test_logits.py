"""Whole logits share one gradient of the output layer's weight with each other and with the scores."""

import pytest
import torch

from bystander.accelerated import PackedModel, Request
from tests.training.alone import assert_close, assert_same, gradients, run_alone, run_packed, tensors
from tests.training.peak import Peak
from tests.training.test_packed_model import ARCHITECTURES

ROWS = torch.tensor([[1, 2], [1, 3], [4, 5]])


@pytest.mark.parametrize(
    "asks",
    [{"top_k": 2}, {"logits": True}, {"logits": True, "top_k": 2, "entropy": True}],
    ids=["scores", "logits", "both"],
)
def test_the_backward_holds_one_gradient_of_the_weight_whatever_is_asked(asks, make_model):
    model = make_model(vocab_size=4096, hidden_size=256)
    model.model.requires_grad_(False)
    outputs = run_packed(PackedModel(model), [Request(row, **asks) for row in ROWS])
    loss = sum(part.sum() for part in tensors(outputs) if part is not None and part.requires_grad)
    with Peak() as seen:
        loss.backward()
    assert 1 <= seen.peak_bytes / model.lm_head.weight.nbytes < 2


def test_without_gradients_the_scores_workspace_does_not_lie_on_top_of_the_logits(make_model):
    packed, row = PackedModel(make_model(vocab_size=4096)), torch.arange(32)

    def peak_bytes(**asks):
        with Peak() as seen:
            run_packed(packed, [Request(row, no_grad=True, **asks)])
        return seen.peak_bytes

    scores, logits = peak_bytes(target_tokens=row), peak_bytes(logits=True)
    assert peak_bytes(target_tokens=row, logits=True) < max(scores, logits) + min(scores, logits) / 2


@pytest.mark.parametrize("kind", ["gemma2", "granite", "phi"], ids=["cap", "scale", "bias"])
@pytest.mark.parametrize("frozen_weight", [False, True])
def test_logits_may_be_changed_in_place_or_left_out_of_the_loss(kind, frozen_weight, make_model):
    model = make_model(kind, **ARCHITECTURES[kind])
    model.lm_head.weight.requires_grad_(not frozen_weight)
    requests = [Request(row, row, logits=True) for row in ROWS]
    actual, expected = run_packed(PackedModel(model), requests), [run_alone(model, each) for each in requests]
    for outputs in (actual, expected):
        outputs[0].logits.mul_(3)
    assert_same(model, actual[:2], expected[:2])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_under_autocast_the_gradient_is_that_of_the_models_own_logits(device, make_model):
    model = make_model().to(device)
    model.model.requires_grad_(False)
    packed = PackedModel(model, share_prefixes=False)
    requests = [Request(row, row, logits=True) for row in ROWS.to(device)]
    with torch.autocast(device, torch.bfloat16):
        actual, expected = run_packed(packed, requests), [run_alone(model, each) for each in requests]
    # Each row's product is rounded once, and the model's own sum of them is rounded twice more.
    assert_close(gradients(model, actual), gradients(model, expected), 5 * torch.finfo(torch.bfloat16).eps)
