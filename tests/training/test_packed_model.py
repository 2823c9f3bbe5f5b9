"""Packed outputs and gradients against each request run alone through the model's own forward."""

import copy
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from bystander.accelerated import ModelShape, PackedModel, Planner, Request
from bystander.accelerated.training import attention, head
from bystander.accelerated.training.head import Head
from bystander.accelerated.training.outputs import group_outputs
from bystander.accelerated.training.tree import DENSE_BLOCK_TOKENS, Tree
from tests.training.alone import TOLERANCE, assert_close, assert_same, gradients, run_alone, tensors
from tests.training.recomputation import recompute_activations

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
    "gpt_oss": {"sliding_window": 4, "num_local_experts": 3, "num_experts_per_tok": 2},
}


@pytest.fixture(autouse=True)
def sliced_head(monkeypatch):
    """Makes even the tiny vocabulary take three slices."""
    monkeypatch.setattr(head, "_MIN_WORKSPACE_LOGITS", 1)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_packed_equals_alone(kind, make_model, draw_mix):
    model = make_model(kind, **ARCHITECTURES[kind])
    packed = PackedModel(model)
    for seed in range(24 if kind == "llama" else 3):
        requests = draw_mix(seed)
        plan = Planner(packed.shape, tp=1 + seed % 4).plan(requests)
        assert_same(model, packed(plan), [run_alone(model, request) for request in requests])


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt_oss"])
def test_that_holds_over_several_blocks_of_the_dense_mask(kind, make_model, draw_mix):
    # Every expert is chosen, because over hundreds of rows rounding could swap two of them.
    every_expert = {"num_local_experts": 2} if kind == "gpt_oss" else {}
    model = make_model(kind, **ARCHITECTURES[kind] | every_expert)
    requests = [replace(each, top_k=None, logits=True) for each in draw_mix(0, 9, 300)]
    packed = PackedModel(model)
    plan = Planner(packed.shape).plan(requests)
    assert max(group.packed_tokens for group in plan.groups) > 2 * DENSE_BLOCK_TOKENS
    assert_same(model, packed(plan), [run_alone(model, request) for request in requests])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("qwen2", {}),
        ("gemma2", {"sliding_window": 150, "layer_types": ["sliding_attention"] * 2}),
        ("llama", {"num_attention_heads": 6, "num_key_value_heads": 2, "hidden_size": 48}),
        ("llama", {"num_key_value_heads": 2}),
        # Every expert is chosen, because over hundreds of rows rounding could swap two of them.
        ("gpt_oss", {"sliding_window": 150, "num_local_experts": 2}),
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


@pytest.mark.gpu
@pytest.mark.parametrize(("window", "softcap", "sinks"), [(None, None, False), (150, 5.0, True)])
def test_flex_attention_in_16_bits_with_heads_of_64_equals_dense(window, softcap, sinks, draw_mix):
    """On an H100, these have tiles of their own."""
    torch.manual_seed(0)
    groups = Planner(ModelShape(8, 1, 300, 4)).plan(draw_mix(0, 9, 300)).groups
    group = max(groups, key=lambda each: each.packed_tokens)
    *inputs, d_output = (
        torch.randn(1, heads, group.packed_tokens, 64, device="cuda").bfloat16() for heads in (6, 2, 2, 6)
    )
    tree, drains = Tree(group, d_output.device), torch.linspace(-2, 3, 6, device="cuda") if sinks else None

    def results(attend, dtype):
        leaves = [each.detach().to(dtype).requires_grad_() for each in inputs]
        output = attend(*leaves, tree, window, 0.125, softcap, drains)
        return [each.float() for each in (output, *torch.autograd.grad(output, leaves, d_output.to(dtype)))]

    exact = results(attention._dense, torch.float32)
    for ours, theirs in zip(results(attention._flex, torch.bfloat16), exact, strict=True):
        # No path has more than 8 roundings, each of half an eps.
        assert_close(ours, theirs, 4 * torch.finfo(torch.bfloat16).eps)


@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
@pytest.mark.parametrize("sinks", [None, torch.linspace(-2, 3, 6)], ids=["plain", "sinks"])
def test_flex_attention_gives_each_head_its_own_keys_and_sink(sinks, draw_mix):
    """Uncompiled and forward only, which is all that torch has on a CPU."""
    group = Planner(ModelShape(8, 1, 300, 4)).plan(draw_mix(0)).groups[-1]
    query, key, value = (torch.randn(1, heads, group.packed_tokens, 8) for heads in (6, 2, 2))
    arguments = query, key, value, Tree(group, query.device), 4, 0.3, 2.0, sinks
    with torch.compiler.set_stance("force_eager"):
        assert_close(attention._flex(*arguments), attention._dense(*arguments))


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_recomputes_with_the_tree(reentrant, make_model, draw_mix):
    model = make_model().train()
    recompute_activations(model, reentrant=reentrant)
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


def test_without_transformers_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match=r"bystander\[transformers\]"):
        PackedModel(torch.nn.Linear(2, 2))
