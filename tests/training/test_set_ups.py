"""Set-ups in which packing could change a row's result. Each is right, or is refused with the cause."""

import copy

import pytest
import torch

from bystander.accelerated import ModelShape, PackedModel, Request
from bystander.accelerated.training import trial
from tests.training.alone import assert_as_alone, run_packed
from tests.training.recomputation import recompute_activations

peft = pytest.importorskip("peft")

LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 10_000.0,
    "original_max_position_embeddings": 16,
    "short_factor": [1.0] * 8,
    "long_factor": [8.0] * 8,
    "factor": 4.0,
}
DYNAMIC = {"rope_type": "dynamic", "rope_theta": 10_000.0, "factor": 8.0}
LLAMA_4 = {"num_local_experts": 2, "intermediate_size_mlp": 48, "no_rope_layers": [1, 0]}


def rows(*lengths):
    """Requests that share their first five tokens."""
    tokens = [torch.cat([torch.arange(5), torch.arange(5, length) + length]) for length in lengths]
    return [Request(row, row.roll(-1)) for row in tokens]


@pytest.mark.parametrize(
    ("kind", "rope", "settings"),
    [
        ("phi3", LONGROPE, {"original_max_position_embeddings": 16}),
        ("llama", LONGROPE, {}),
        ("phimoe", LONGROPE | {"short_mscale": 1.0, "long_mscale": 1.5}, {"num_local_experts": 2}),
        ("olmo3", {"full_attention": LONGROPE, "sliding_attention": DYNAMIC}, {"num_hidden_layers": 4}),
        ("llama", {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}, {}),
    ],
)
@pytest.mark.parametrize("lengths", [(12, 40), (17, 16, 15, 40)])
def test_a_long_neighbour_does_not_switch_a_rows_rope(kind, rope, settings, lengths, make_model):
    if kind == "olmo3":  # In 5.17, the model's own forward raises on its second long row.
        pytest.importorskip("transformers", minversion="5.27")
    model = make_model(kind, rope_parameters=copy.deepcopy(rope), max_position_embeddings=64, **settings)
    assert_as_alone(model, PackedModel(model), rows(*lengths))


def test_dynamic_rope_is_right_up_to_its_length_and_refused_past_it(make_model):
    model = make_model(rope_parameters=dict(DYNAMIC), max_position_embeddings=16)
    packed = PackedModel(model)
    model(torch.arange(40)[None])  # As a generation would, this leaves a stretched RoPE behind.
    assert_as_alone(model, packed, rows(12, 16))
    with pytest.raises(ValueError, match=r"request 1: 17 tokens.*dynamic RoPE"):
        run_packed(packed, rows(12, 17))


def test_llama_4_is_right_without_its_temperature_tuning_and_refused_with_it(make_model):
    with pytest.raises(ValueError, match="attn_temperature_tuning scales attention by a token's place"):
        PackedModel(make_model("llama4_text", **LLAMA_4))
    model = make_model("llama4_text", attn_temperature_tuning=False, attention_chunk_size=20, **LLAMA_4)
    packed = PackedModel(model)
    assert_as_alone(model, packed, rows(12, 20))
    with pytest.raises(ValueError, match=r"21 tokens.*attention_chunk_size"):
        run_packed(packed, rows(21))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("electra", {"is_decoder": True}), ("modernbert-decoder", {"pad_token_id": 0})],
)
def test_layers_between_the_body_and_the_output_layer_are_run(kind, settings, make_model):
    model = make_model(kind, **settings)
    assert_as_alone(model, PackedModel(model), rows(12, 9))


def test_a_model_that_returns_its_routers_loss_is_right(make_model):
    model = make_model("mixtral", output_router_logits=True, num_local_experts=3)
    assert_as_alone(model, PackedModel(model), rows(12, 9))


def test_a_label_is_checked_against_a_vocabulary_that_has_shrunk(make_model):
    model = make_model()
    packed = PackedModel(model)
    model.resize_token_embeddings(200)
    with pytest.raises(ValueError, match="target_tokens holds 250"):
        run_packed(packed, [Request([1], [250])])


def hook_the_output_layer(model):
    model.lm_head.register_forward_hook(lambda _layer, _inputs, logits: logits * 1.02)


def hook_its_gradient(model):
    model.lm_head.register_full_backward_hook(lambda *_: None)


def hook_the_root(model):
    model.register_forward_hook(lambda _model, _inputs, result: type(result)(logits=result.logits * 1.02))


def replace_its_forward(model):
    """Like an adapter, this changes nothing yet."""
    own = model.lm_head.forward
    model.lm_head.forward = lambda hidden: own(hidden)


def offload_it(model):
    model.lm_head.to("meta")


def adapt(**settings):
    return lambda model: peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **settings))


@pytest.mark.parametrize("afterwards", [False, True])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (hook_the_output_layer, "its output layer has a hook"),
        (hook_its_gradient, "its output layer has a hook"),
        (hook_the_root, "something changes them after the output layer"),
        (replace_its_forward, "`forward` has been replaced"),
        (offload_it, "offloaded"),
        (adapt(target_modules=["lm_head"]), r"output layer has an adapter \(peft.tuners.lora.layer.Linear"),
        (adapt(modules_to_save=["lm_head"]), "output layer has an adapter"),
        (adapt(alora_invocation_tokens=[2, 3]), "alora_invocation_tokens"),
    ],
)
def test_a_change_is_refused_whenever_it_is_made(change, cause, afterwards, make_model):
    model = make_model(dtype=torch.bfloat16)  # where the trial sees least
    packed = PackedModel(model)
    changed = change(model) or model
    for _ in range(2):
        with pytest.raises(ValueError, match=cause):
            run_packed(packed, rows(9)) if afterwards else PackedModel(changed)


def test_changes_that_packing_follows_are_right(make_model, adapted):
    model = make_model()
    packed = PackedModel(model)
    model.lm_head = torch.nn.Linear(32, 300)
    model.lm_head.register_forward_pre_hook(lambda _layer, inputs: inputs[0] * 2)
    model.model.norm.register_forward_hook(lambda _layer, _inputs, states: states + 1)
    model.register_forward_hook(lambda *_: None)
    assert_as_alone(model, packed, rows(12, 9))
    assert_as_alone(adapted(model, use_dora=True), packed, rows(12, 9))


def test_the_hooks_of_a_device_map_are_welcome(make_model):
    model = pytest.importorskip("accelerate").dispatch_model(
        make_model(), {"model": "cpu", "lm_head": "cpu"}, force_hooks=True
    )
    assert "forward" in vars(model.lm_head)
    assert_as_alone(model, PackedModel(model), rows(12, 9))


@pytest.mark.parametrize(
    ("config", "settings", "cause"),
    [
        ("PromptTuningConfig", {"num_virtual_tokens": 3}, "PROMPT_TUNING puts virtual tokens"),
        ("PrefixTuningConfig", {"num_virtual_tokens": 3}, "PREFIX_TUNING puts virtual tokens"),
        ("ShadowConfig", {}, "attention of its own"),
        ("LilyConfig", {"target_modules": ["q_proj"]}, "averages its router over all tokens"),
    ],
)
def test_adapters_that_work_on_whole_rows_are_refused(config, settings, cause, make_model):
    model = peft.get_peft_model(make_model(), getattr(peft, config)(task_type="CAUSAL_LM", **settings))
    with pytest.raises(ValueError, match=cause):
        PackedModel(model)


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("bloom", {}, "0 of its 2 layers"),
        ("falcon_h1", {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_state": 8}, "recurrent or convol"),
        ("mpt", {}, "takes no custom attention"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "not causal"),
        ("llama", {"is_causal": False}, "not causal"),
        ("marian", {"decoder_layers": 2, "decoder_vocab_size": 300, "pad_token_id": 0}, "ignores position"),
    ],
)
def test_models_that_packing_would_change_are_refused_even_in_bfloat16(kind, settings, cause, make_model):
    with pytest.raises(ValueError, match=cause):
        PackedModel(make_model(kind, dtype=torch.bfloat16, **settings))


def give_attention(model, **keywords):
    model.model.layers[1].self_attn.register_forward_pre_hook(
        lambda _layer, inputs, given: (inputs, given | keywords), with_kwargs=True
    )


@pytest.mark.parametrize("afterwards", [False, True])
@pytest.mark.parametrize(
    ("keyword", "value"),
    [("block_indices", torch.zeros(1)), ("novel", 0)],
)
def test_an_attention_keyword_that_would_be_ignored_is_refused(keyword, value, afterwards, make_model):
    model = make_model()
    packed = PackedModel(model)
    give_attention(model, **{keyword: value})
    with pytest.raises(ValueError, match=f"LlamaAttention .* gives its attention '{keyword}'"):
        run_packed(packed, rows(9)) if afterwards else PackedModel(model)


def test_sinks_that_are_not_one_for_each_head_are_refused(make_model):
    model = make_model()
    give_attention(model, s_aux=torch.zeros(1))
    with pytest.raises(ValueError, match=r"its sinks have the shape \(1,\)"):
        PackedModel(model)


def test_attention_keywords_that_change_nothing_are_welcome(make_model):
    model = make_model()
    give_attention(model, block_indices=None, is_causal=True, output_router_logits=True, return_dict=True)
    assert_as_alone(model, PackedModel(model), rows(12, 9))


def test_minimax_m3_is_right_with_full_attention_and_refused_with_its_indexer(make_model):
    """The indexer keeps every key of a short row, so the trial cannot tell the two apart."""
    pytest.importorskip("transformers.models.minimax_m3_vl")
    sizes = {"num_local_experts": 2, "num_experts_per_tok": 1, "rotary_dim": 8, "index_head_dim": 16}
    sizes |= {"dense_intermediate_size": 48, "shared_intermediate_size": 48}
    model = make_model("minimax_m3_vl_text", layer_types=["full_attention"] * 2, **sizes)
    assert_as_alone(model, PackedModel(model), rows(12, 9))
    model = make_model("minimax_m3_vl_text", layer_types=["full_attention", "indexed_attention"], **sizes)
    with pytest.raises(ValueError, match="its layer_types holds 'indexed_attention'"):
        PackedModel(model)


def test_an_unknown_layer_type_is_refused_if_a_layer_has_it(make_model):
    model = make_model()
    model.config.layer_types = ["full_attention", "full_attention", "window_attention"]
    PackedModel(model)
    model.config.layer_types.reverse()
    with pytest.raises(ValueError, match="its layer_types holds 'window_attention'"):
        PackedModel(model)


@pytest.mark.parametrize("recomputed", [False, True])
def test_a_root_that_hands_no_keywords_to_its_body_is_right(recomputed, make_model):
    """As GPT-2's in transformers 5.0."""
    model = make_model().train()
    if recomputed:
        recompute_activations(model, reentrant=False)
    own = model.forward
    model.forward = lambda bystander_tree=None, **inputs: own(**inputs)
    assert_as_alone(model, PackedModel(model), rows(12, 9))
    assert not model.model._forward_pre_hooks


def test_a_scale_that_a_layer_keeps_from_its_attention_is_refused(make_model):
    """As GPT-2's does in transformers 5.0. With small weights, the trial would not see it."""
    model = make_model()
    layer = model.model.layers[1].self_attn
    layer.scale_attn_by_inverse_layer_idx = True
    PackedModel(model)
    layer.scaling = None
    layer.config._attn_implementation = "sdpa"  # Llama's eager attention needs the scale.
    with pytest.raises(ValueError, match="scale_attn_by_inverse_layer_idx=True"):
        PackedModel(model)


def test_what_is_no_model_or_has_attention_dropout_is_refused(make_model):
    with pytest.raises(ValueError, match="expected a transformers causal LM"):
        PackedModel(torch.nn.Linear(2, 2))
    with pytest.raises(ValueError, match="it has no output layer"):
        PackedModel(make_model().model)
    dropping = PackedModel(make_model(attention_dropout=0.1).train())
    with pytest.raises(ValueError, match="attention dropout"):
        run_packed(dropping, rows(9))


def test_a_shape_error_in_the_packed_forward_alone_is_a_refusal(make_model):
    model = make_model()
    model.model.norm.register_forward_hook(lambda _layer, _inputs, states: states.view(1, 5, 32))
    with pytest.raises(ValueError, match="LlamaForCausalLM cannot run packed"):
        PackedModel(model)


def test_a_forward_that_skips_its_output_layer_in_training_is_refused(make_model):
    model = make_model().train()
    own = model.forward
    model.forward = lambda **inputs: (model.model if model.training else own)(**inputs)
    with pytest.raises(ValueError, match="calls its output layer 0 times"):
        run_packed(PackedModel(model), rows(9))


@pytest.mark.parametrize(("dtype", "share"), [(torch.float32, 0.001), (torch.float16, 0.1)])
def test_the_trial_sees_a_leak_that_the_dtype_cannot_explain(dtype, share, make_model):
    model = make_model(dtype=dtype)
    PackedModel(model)
    model.model.norm.register_forward_hook(lambda _layer, _inputs, states: states + share * states.roll(1, 1))
    with pytest.raises(ValueError, match="its layers see more than a token's own row"):
        PackedModel(model)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_rounding_in_a_deep_model_passes_the_trial(dtype, make_model):
    model = make_model(dtype=dtype, num_hidden_layers=32, hidden_size=256, initializer_range=0.05)
    assert PackedModel(model).shape.dtype_bytes == dtype.itemsize


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("gemma2", {"final_logit_softcapping": 3.0}),
        ("granite", {"logits_scaling": 7.0}),
        ("cohere", {"logit_scale": 0.3}),
        ("minicpm3", {"num_key_value_heads": 2, "dim_model_base": 24}),
    ],
)
def test_rounding_in_a_scaled_output_layer_passes_the_trial(kind, settings, make_model):
    assert PackedModel(make_model(kind, dtype=torch.bfloat16, **settings)).shape.dtype_bytes == 2


def test_the_tolerance_follows_what_is_computed_in(make_model, monkeypatch):
    """A quantised layer takes and gives float32, and works in bfloat16 inside."""
    model, allowed, tolerance = make_model(), [], trial.tolerance

    def noted(*arguments, **options):
        allowed.append(tolerance(*arguments, **options))
        return allowed[-1]

    monkeypatch.setattr(trial, "tolerance", noted)
    PackedModel(model)
    assert max(allowed) < 1e-4
    model.model.layers[0].mlp.register_forward_hook(lambda _layer, _inputs, states: states.bfloat16().float())
    PackedModel(model)
    assert max(allowed) == 0.15


def test_the_tolerance_allows_for_tf32_only_when_it_is_on(cleanup):
    def allowed(dtype):
        return trial.tolerance(ModelShape(896, 24, 151_936, 4), [dtype], layers=True)

    assert allowed(torch.float32) < 1e-3
    matmul = torch.backends.cuda.matmul
    cleanup.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
    matmul.fp32_precision = "tf32"
    assert allowed(torch.float32) == allowed(torch.float16) > 0.01
