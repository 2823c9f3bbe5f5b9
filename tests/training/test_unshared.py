"""`share_prefixes=False` against each request run alone through the model's own forward."""

import copy
import re

import pytest
import torch

from bystander.accelerated import MemoryMeter, PackedModel, Planner, Request, run_waves
from tests.training.alone import assert_as_alone, assert_same, run_alone, run_packed
from tests.training.recomputation import recompute_activations
from tests.training.test_set_ups import DYNAMIC, LLAMA_4, LONGROPE, rows

HYBRID = {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 1}
HYBRID |= {"linear_num_value_heads": 2, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
ARCHITECTURES = {
    "qwen3_5_text": HYBRID,
    "qwen3_next": HYBRID | EXPERTS | {"shared_expert_intermediate_size": 8},
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "mamba": {"state_size": 4},
    "falcon_h1": {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 8}
    | {"lm_head_multiplier": 0.5},
    "bloom": {},
    "llama4_text": LLAMA_4 | {"floor_scale": 4, "attention_chunk_size": 6},
}


def unshared(model, **options):
    return PackedModel(model, share_prefixes=False, **options)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_model_that_cannot_share_is_told_how_to_run_and_then_equals_alone(kind, make_model, draw_mix):
    if kind not in pytest.importorskip("transformers").CONFIG_MAPPING:
        pytest.skip("this release of transformers lacks the architecture")
    model = make_model(kind, **ARCHITECTURES[kind])
    with pytest.raises(ValueError, match="share_prefixes=False"):
        PackedModel(model)
    assert_as_alone(model, unshared(model), draw_mix(1))


@pytest.mark.parametrize("seed", range(4))
def test_the_model_is_given_the_tokens_that_were_priced(seed, make_model, draw_mix):
    model, requests, given = make_model(), draw_mix(seed), []
    packed = unshared(model)
    model.model.embed_tokens.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0].numel()))
    plan = Planner(packed.shape).plan(requests)
    outputs = packed(plan)
    assert sorted(given) == sorted(group.packed_tokens for group in plan.groups)
    assert sum(given) == plan.packed_tokens
    assert_same(model, outputs, [run_alone(model, request) for request in requests])


def test_a_plan_that_was_priced_with_sharing_is_refused_and_the_other_way_round_runs(make_model):
    model, requests = make_model(), rows(12, 9)
    with_sharing, without = PackedModel(model), unshared(model)
    with pytest.raises(ValueError, match=r"priced with shared prefixes.*Planner\(packed.shape\)"):
        without(Planner(with_sharing.shape).plan(requests))
    outputs = with_sharing(Planner(without.shape).plan(requests))
    assert_same(model, outputs, [run_alone(model, request) for request in requests])


def test_waves_with_a_reference_an_adapter_and_recomputation(make_model, adapted, draw_mix):
    base = make_model("lfm2", **ARCHITECTURES["lfm2"])
    models = {"reference": copy.deepcopy(base).requires_grad_(False)}
    recompute_activations(base)
    models[None] = adapted(base, target_modules=["in_proj", "q_proj"]).train()
    packed = unshared(models[None], checkpoints={"reference": models["reference"]})
    requests = draw_mix(3, count=10, checkpoints=tuple(models))
    batches = run_waves(Planner(packed.shape, tp=4), [requests[:4], requests[4:]], packed, MemoryMeter("cpu"))
    outputs = [output for batch in batches for item in batch.outputs for output in item]
    assert_same(models[None], outputs, [run_alone(models[each.checkpoint], each) for each in requests])


@pytest.mark.parametrize(
    ("rope", "positions", "lengths"), [(LONGROPE, 64, (17, 16, 9, 40)), (DYNAMIC, 16, (9, 16))]
)
def test_padding_does_not_switch_a_rows_rope(rope, positions, lengths, make_model):
    model = make_model(rope_parameters=copy.deepcopy(rope), max_position_embeddings=positions)
    assert_as_alone(model, unshared(model), rows(*lengths))


def test_a_row_that_is_too_long_only_for_tree_attention_is_told_how_to_run(make_model):
    model = make_model("llama4_text", attn_temperature_tuning=False, attention_chunk_size=20, **LLAMA_4)
    with pytest.raises(ValueError, match=r"21 tokens.*share_prefixes=False"):
        run_packed(PackedModel(model), rows(21))
    assert_as_alone(model, unshared(model), rows(21, 30))


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("bert", {}, "not causal"),
        ("llama", {"is_causal": False}, "not causal"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "not causal"),
        ("reformer", {"is_decoder": True, "axial_pos_embds": False}, "LSH attention"),
    ],
)
def test_a_model_that_would_see_the_padding_is_refused_even_in_bfloat16(kind, settings, cause, make_model):
    with pytest.raises(ValueError, match=cause) as caught:
        unshared(make_model(kind, dtype=torch.bfloat16, **settings))
    assert "share_prefixes" not in str(caught.value)


@pytest.mark.parametrize("axis", [0, 1], ids=["another row", "a later token"])
def test_the_trial_sees_a_leak(axis, make_model):
    model = make_model()
    model.model.norm.register_forward_hook(lambda _, __, states: states + 0.001 * states.roll(-1, axis))
    with pytest.raises(ValueError, match="its layers see the padding after a row, or the other rows"):
        unshared(model)


def test_doge_is_right_while_it_keeps_every_key_and_refused_past_that(make_model):
    model = make_model("doge", keep_window_size=12)
    packed = unshared(model)
    assert_as_alone(model, packed, rows(12, 9))
    with pytest.raises(ValueError, match=r"request 0: 13 tokens.*keep_window_size"):
        run_packed(packed, rows(13))


def test_bad_input_is_named(make_model):
    with pytest.raises(ValueError, match="share_prefixes must be True or False, got 'no'"):
        PackedModel(make_model(), share_prefixes="no")
    with pytest.raises(ValueError, match="request 1: input_tokens holds 300"):
        run_packed(unshared(make_model()), [Request([1], [2]), Request([1, 300], logits=True)])


def test_neftune_is_refused_shared_and_adds_the_models_own_noise_unshared(make_model):
    neftune = pytest.importorskip("transformers.integrations.neftune")
    model, (request,) = make_model().train(), rows(9)
    with_sharing, without = PackedModel(model), unshared(model)
    neftune.activate_neftune(model, 5.0)
    with pytest.raises(ValueError, match=r"NEFTune.*share_prefixes=False"):
        run_packed(with_sharing, [request])
    torch.manual_seed(0)
    outputs = run_packed(without, [request])
    torch.manual_seed(0)
    assert_same(model, outputs, [run_alone(model, request)])


@pytest.mark.parametrize("by_place", [False, True], ids=["as installed", "as before transformers 5.4"])
def test_a_scale_that_grows_along_a_row_is_right_or_refused(by_place, make_model, monkeypatch):
    model = make_model("ministral3")
    model.config.rope_parameters["original_max_position_embeddings"] = 10
    layer = type(model.model.layers[0].self_attn)
    own = layer.forward

    def reading_places(self, hidden_states, cache_position=None, **kwargs):
        places = torch.arange(hidden_states.shape[1])
        return own(self, hidden_states, cache_position=places, **kwargs | {"position_ids": places[None]})

    if by_place:
        monkeypatch.setattr(layer, "forward", reading_places)
    try:
        packed = PackedModel(model)
    except ValueError as error:
        assert by_place or "cache_position" in own.__code__.co_varnames
        assert re.search(r"llama_4_scaling_beta.*share_prefixes=False", str(error))
        packed = unshared(model)
    assert_as_alone(model, packed, rows(21, 30))
