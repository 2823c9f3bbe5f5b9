"""Packed outputs and gradients against each request run alone through the model's own forward."""

import copy
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from bystander.accelerated import ModelShape, Output, PackedModel, Planner, Request, TopK
from bystander.accelerated.training import head
from bystander.accelerated.training.head import Head
from bystander.accelerated.training.outputs import group_outputs

# Both sides do the same float32 arithmetic in another order. A sum of n terms is then off by at most
# n * eps of its scale, and errors add along the path: a layer's sums span 32 + 16 + 64 + 32 + 32 + 48 = 224
# terms, the head's 32 + 300, and the backward walks it all again. A wrong mask gives errors near 1.
TOLERANCE = 2 * (2 * 224 + 332) * torch.finfo(torch.float32).eps

ARCHITECTURES = {
    "llama": {},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {},
    "mistral": {"sliding_window": 4},
    "gemma2": {"sliding_window": 4, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 5.0},
    "granite": {"logits_scaling": 4.0},
    "cohere": {"logit_scale": 0.25},
    "phi": {},
    "gpt2": {},
}


@pytest.fixture(autouse=True)
def sliced_head(monkeypatch):
    """Makes even the tiny vocabulary take three slices."""
    monkeypatch.setattr(head, "_MIN_WORKSPACE_LOGITS", 1)


def run_alone(model, request):
    with torch.set_grad_enabled(not request.no_grad):
        result = model(input_ids=request.input_tokens[None], output_hidden_states=True, use_cache=False)
        logits, labels, targets = result.logits[0], request.target_tokens, None
        logprobs = (logits.float() / request.temperature).log_softmax(dim=-1)
        if labels is not None:
            targets = logprobs.gather(1, labels.clamp(min=0).view(len(labels), -1)).view(labels.shape)
            targets = targets * (labels != -100)
        return Output(
            target_logprobs=targets,
            top_k=TopK(*logprobs.topk(request.top_k)) if request.top_k else None,
            logits=logits if request.logits else None,
            hidden_states=result.hidden_states[-1][0] if request.hidden_states else None,
            entropy=-(logprobs.exp() * logprobs).sum(dim=-1) if request.entropy else None,
        )


def tensors(outputs):
    return [
        part
        for output in outputs
        for part in (
            output.target_logprobs,
            *(output.top_k or (None, None)),
            output.logits,
            output.hidden_states,
            output.entropy,
        )
    ]


def gradients(model, outputs):
    """Of a loss that weighs every element of every output differently."""
    model.zero_grad()
    parts = [part.flatten() for part in tensors(outputs) if part is not None and part.requires_grad]
    sum((part * torch.arange(len(part), device=part.device).cos()).sum() for part in parts).backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def assert_close(actual, expected, tolerance=TOLERANCE):
    assert (actual is None) == (expected is None)
    if expected is not None:
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert actual.requires_grad == expected.requires_grad
        allowed = tolerance * expected.abs().max() if expected.is_floating_point() else 0
        assert (actual - expected).abs().max() <= allowed


def assert_same(model, actual, expected, tolerance=TOLERANCE):
    for ours, theirs in zip(tensors(actual), tensors(expected), strict=True):
        assert_close(ours, theirs, tolerance)
    assert_close(gradients(model, actual), gradients(model, expected), tolerance)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_packed_equals_alone(kind, make_model, draw_mix):
    model = make_model(kind, **ARCHITECTURES[kind])
    packed = PackedModel(model)
    for seed in range(24 if kind == "llama" else 3):
        requests = draw_mix(seed)
        plan = Planner(packed.shape, tp=1 + seed % 4).plan(requests)
        assert_same(model, packed(plan), [run_alone(model, request) for request in requests])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("qwen2", {}),
        ("gemma2", {"sliding_window": 150, "layer_types": ["sliding_attention"] * 2}),
        ("llama", {"num_attention_heads": 6, "num_key_value_heads": 2, "hidden_size": 48}),
        ("llama", {"num_key_value_heads": 2}),
    ],
)
def test_flex_attention_equals_alone(kind, settings, make_model, draw_mix):
    model = make_model(kind, **ARCHITECTURES[kind] | settings).cuda()
    packed = PackedModel(model)
    for seed, longest in enumerate((300, 1, 9, 128, 500)):
        # Over hundreds of rows two logits can lie within rounding of each other and swap top-k tokens.
        requests = draw_mix(seed, 9, longest, device="cuda")
        requests = [replace(each, top_k=None) for each in requests] if longest > 9 else requests
        plan = Planner(packed.shape).plan(requests)
        # Attention's sums are up to 1,500 terms long here, not 64: 5 times the terms in all.
        assert_same(model, packed(plan), [run_alone(model, request) for request in requests], 5 * TOLERANCE)


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_recomputes_with_the_tree(reentrant, make_model, draw_mix):
    model = make_model().train()
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    enable({"use_reentrant": reentrant})
    packed = PackedModel(model)
    requests = [replace(request, no_grad=False) for request in draw_mix(1)]
    assert packed.shape.recompute
    assert_same(model, packed(Planner(packed.shape).plan(requests)), [run_alone(model, r) for r in requests])
    assert model.config._attn_implementation == "eager"


@pytest.mark.parametrize("seed", range(4))
def test_splitting_changes_no_output(seed, make_model, draw_mix):
    model = make_model()
    packed, requests = PackedModel(model), draw_mix(seed, count=10)
    planner = Planner(packed.shape)
    whole = planner.plan(requests)
    planner.observe(whole, 10**9, 0)
    admission = planner.admit(requests, planner.price(whole).required_bytes - 1)
    assert len(admission.plans) > 1
    split = {}
    for plan in admission.plans:
        split.update(zip(plan.request_indices, packed(plan), strict=True))
    assert_same(model, [split[index] for index in range(10)], packed(whole))


def test_inactive_requests_change_no_bit_and_get_empty_outputs(make_model, draw_mix):
    packed, requests = PackedModel(make_model()), draw_mix(2)
    planner = Planner(packed.shape)
    idle = Request(torch.full((5000,), 10**9), checkpoint="never loaded")
    first, *rest, last = packed(planner.plan([idle, *requests, idle]))
    assert tensors([first, last]) == [None] * 12
    for ours, theirs in zip(tensors(rest), tensors(packed(planner.plan(requests))), strict=True):
        assert_close(ours, theirs, tolerance=0)


def test_each_checkpoint_runs_on_its_own_model(make_model, draw_mix):
    models = {None: make_model(), "reference": make_model(seed=1)}
    packed = PackedModel(models[None], checkpoints={"reference": models["reference"]})
    requests = draw_mix(3, count=12, checkpoints=tuple(models))
    expected = [run_alone(models[request.checkpoint], request) for request in requests]
    assert_same(models[None], packed(Planner(packed.shape).plan(requests)), expected)


def test_the_model_works_as_before_for_other_callers(make_model):
    model, tokens = make_model().train(), torch.arange(9)[None]
    before = model(tokens).logits
    PackedModel(model)
    packed = PackedModel(model)
    packed(Planner(packed.shape).plan([Request([1, 2], logits=True)]))
    assert model.training
    assert torch.equal(model(tokens).logits, before)
    assert torch.equal(copy.deepcopy(model)(tokens).logits, before)


def test_lists_arrays_and_a_top_k_of_the_whole_vocabulary(make_model):
    packed = PackedModel(make_model())
    requests = [Request([1, 2], [3, 4], top_k=300), Request(np.array([[1, 2]]), np.array([[4, 3]])[:, ::-1])]
    first, second = packed(Planner(packed.shape).plan(requests))
    assert torch.equal(first.target_logprobs, second.target_logprobs)
    assert torch.equal(first.top_k.tokens.sort().values, torch.arange(300).expand(2, -1))
    assert_close(first.top_k.logprobs.exp().sum(dim=1).detach(), torch.ones(2))


def test_one_prefix_at_more_temperatures_than_the_pack_has_rows(make_model):
    model, tokens = make_model("phi"), torch.tensor([5, 1, 7])
    requests = [Request(tokens, tokens, top_k=2, temperature=0.5 + n / 4, entropy=True) for n in range(5)]
    plan = Planner((packed := PackedModel(model)).shape).plan(requests)
    assert plan.packed_tokens == 3
    assert_same(model, packed(plan), [run_alone(model, request) for request in requests])


def test_entropy_at_the_ends_of_the_temperature_range_and_with_banned_tokens(make_model):
    model = make_model("phi")
    model.lm_head.bias.data[:200] = -torch.inf
    layer = Head(model.lm_head.weight, model.lm_head.bias, 1, None, 2)
    requests = [Request([1, 2], entropy=True, temperature=temperature) for temperature in (1e-6, 1e6)]
    (group,) = Planner(ModelShape(32, 2, 300, 4)).plan(requests).groups
    greedy, uniform = group_outputs(group, {}, torch.randn(2, 32), layer)
    assert greedy.entropy.tolist() == [0, 0]
    assert_close(uniform.entropy.detach(), torch.tensor([100.0, 100.0]).log())
    (greedy.entropy + uniform.entropy).sum().backward()
    assert model.lm_head.weight.grad.isfinite().all()


def test_an_output_may_be_changed_in_place(make_model):
    model = make_model()
    packed = PackedModel(model)
    requests = [Request(torch.tensor(row), torch.tensor(row), hidden_states=True) for row in ([1, 2], [1, 3])]
    actual, expected = packed(Planner(packed.shape).plan(requests)), [run_alone(model, r) for r in requests]
    for outputs in (actual, expected):
        outputs[0].target_logprobs.mul_(3)
    assert_same(model, actual, expected)


def test_autocast_and_inference_mode(make_model):
    model = make_model()
    packed = PackedModel(model)
    request = Request(torch.arange(6), torch.arange(6))
    with torch.inference_mode():
        (exact,) = packed(Planner(packed.shape).plan([request]))
    with torch.autocast("cpu", torch.bfloat16):
        (rounded,) = packed(Planner(packed.shape).plan([request]))
    assert gradients(model, [rounded]).isfinite().all()
    assert_close(rounded.target_logprobs.detach(), exact.target_logprobs, 8 * torch.finfo(torch.bfloat16).eps)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (Request([1, 300], logits=True), "request 1: input_tokens holds 300"),
        (Request([-1], logits=True), "request 1: input_tokens holds -1"),
        (Request([1], [300]), "request 1: target_tokens holds 300"),
        (Request([1], [-1]), "request 1: target_tokens holds -1"),
        (Request([1], [1], checkpoint="old"), "request 1: checkpoint 'old'"),
        (Request([1] * 17, logits=True), "request 1: 17 tokens"),
    ],
)
def test_a_request_that_the_model_cannot_run_is_named(bad, message, make_model):
    packed = PackedModel(make_model("gpt2", n_positions=16))
    with pytest.raises(ValueError, match=message):
        packed(Planner(packed.shape).plan([Request([1], [2]), bad]))


def test_models_that_packing_would_change_are_refused(make_model):
    rescaled = make_model()
    rescaled.lm_head.register_forward_hook(lambda _layer, _inputs, logits: logits * 2)
    with pytest.raises(ValueError, match="packed logits differ"):
        PackedModel(rescaled)
    with pytest.raises(ValueError, match="0 of its 2 layers"):
        PackedModel(make_model("bloom"))
    with pytest.raises(ValueError, match="recurrent or convolutional"):
        PackedModel(make_model("falcon_h1", mamba_d_ssm=32, mamba_n_heads=4, mamba_d_state=8))
    with pytest.raises(ValueError, match="expected a transformers causal LM"):
        PackedModel(torch.nn.Linear(2, 2))
    with pytest.raises(ValueError, match="checkpoint 'deep' has"):
        PackedModel(make_model(), checkpoints={"deep": make_model(num_hidden_layers=3)})
    dropping = PackedModel(make_model(attention_dropout=0.1).train())
    with pytest.raises(ValueError, match="attention dropout"):
        dropping(Planner(dropping.shape).plan([Request([1], [2])]))


def test_without_transformers_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match=r"bystander\[transformers\]"):
        PackedModel(torch.nn.Linear(2, 2))
