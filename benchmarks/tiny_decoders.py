"""Tiny, randomly initialised versions of every causal LM in transformers, with their thresholds shrunk."""

import inspect
import sys
from copy import deepcopy
from itertools import cycle, islice
from typing import Any

import torch

VOCAB_SIZE = 128
LAYER_COUNT = 4
MAX_PARAMETERS = 10_000_000
THRESHOLD_TOKENS = 12  # More than the rows of PackedModel's trial, so that it cannot see them.

# Each value, and the settings that take it wherever a configuration has them as a number.
_NUMBERS: dict[float, str] = {
    VOCAB_SIZE: """vocab_size decoder_vocab_size vocab_size_per_layer_input unpadded_vocab_size
        encoder_hash_byte_group_vocab ngram_vocab_size_base pronunciation_vocab_size shape_vocab_size""",
    64: "mamba_d_ssm attention_hidden_size",
    48: """intermediate_size decoder_ffn_dim encoder_ffn_dim ffn_dim ffn_hidden_size d_inner dff dim_ff
        feed_forward_size dense_intermediate_size first_dense_intermediate_size intermediate_size_mlp
        mlp_only_intermediate_size""",
    32: """hidden_size d_model n_embd emb_dim embedding_dim embedding_size input_embedding_size lru_width
        output_embedding_size word_embed_proj_dim ple_embed_dim""",
    24: """moe_intermediate_size expert_ffn_hidden_size shared_expert_intermediate_size
        shared_experts_intermediate_size shared_intermediate_size moe_shared_expert_intermediate_size""",
    16: """head_dim global_head_dim swa_head_dim d_head dim_head kv_channels attention_head_size qk_head_dim
        v_head_dim kv_lora_rank q_lora_rank o_lora_rank index_head_dim indexer_head_dim linear_head_dim
        linear_key_head_dim linear_value_head_dim mamba_d_head mamba_head_dim mamba_headdim
        query_pre_attn_scalar router_hidden_size pronunciation_embed_dim shape_embed_dim""",
    THRESHOLD_TOKENS: """sliding_window sliding_window_size window_size attention_window_size
        attention_chunk_size keep_window_size index_topk indexer_budget floor_scale log_scaling_n_floor
        local_attention local_attention_window_len rel_extent""",
    8: """qk_nope_head_dim qk_rope_head_dim rotary_dim chunk_size mamba_chunk_size state_size mamba_d_state
        ssm_state_size hidden_size_per_layer_input hc_lowrank laurel_rank adapter_rank gated_norm_rank""",
    LAYER_COUNT: """num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers num_blocks
        num_decoder_layers num_encoder_layers num_experts num_local_experts n_routed_experts moe_num_experts
        mamba_n_heads mamba_num_heads n_mamba_heads index_block_size time_step_rank mamba_dt_rank""",
    3: "index_topk_blocks index_num_local_tokens index_num_sink_tokens",
    3.5: "final_logit_softcapping attn_logit_softcapping logits_soft_cap output_logit_soft_cap",
    2: """num_attention_heads num_key_value_heads n_head n_heads num_heads attention_heads num_kv_heads
        decoder_attention_heads encoder_attention_heads num_decoder_attention_heads num_query_groups
        num_encoder_attention_heads swa_num_attention_heads swa_num_key_value_heads linear_num_heads
        linear_num_key_heads linear_num_value_heads num_experts_per_tok num_experts_per_token moe_k moe_topk
        top_k_experts zero_expert_num attn_layer_period expert_layer_period max_window_layers o_groups""",
    1: """n_shared_experts n_group topk_group n_groups num_expert_group first_k_dense_replace depth
        attn_layer_offset expert_layer_offset pad_token_id bos_token_id eos_token_id
        decoder_start_token_id""",
    0: "num_kv_shared_layers",
}
_TINY = {name: value for value, names in _NUMBERS.items() for name in names.split()}
# Some models leave these as None, and cannot run so.
_NEEDED = ("head_dim", "num_key_value_heads", "n_routed_experts", "num_experts_per_tok", "n_shared_experts")
_AS_DECODER = {"is_decoder": True, "causal": True}
# Off by default, and turned on wherever a configuration has them.
_OPTIONS = {
    "use_sliding_window": True,
    "sliding_window": 12,
    "alibi": True,
    "attn_layer_indices": [1],
    "scale_attn_by_inverse_layer_idx": True,
    "lm_head_multiplier": 0.5,
    "logits_scaling": 2.0,
    "logit_scale": 0.5,
}
_LAYER_TYPES = ("full_attention", "sliding_attention", "indexed_attention", "linear_attention", "conv")
# What the tables above do not get right.
_SPECIAL: dict[str, dict[str, Any]] = {
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mimo_v2_flash": {"num_key_value_heads": 1},
    "dbrx": {"attn_config": {"rope_theta": 10_000.0, "clip_qkv": 8.0}},
    "minimax_m3_vl_text": {"index_n_heads": 2},
    "qwen4_exp_text": {
        "indexer_n_heads": 64,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 16,
        "indexer_budget": 12,
        "indexer_compress_ratio": 4,
    },
    "mamba2": {"num_heads": 4},
    "xmod": {"default_language": "en_XX"},
    "zaya": {"num_experts_per_tok": 1},
    "kolibri1_1": {"index_num_heads": 1},
    "longcat_flash": {"head_dim": 8},
}


def kinds() -> list[str]:
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    return list(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)


def settings_of(kind: str, *, options: bool) -> dict[str, Any]:
    """options: also turn on the kinds of layer, windows and scales that the model has but leaves off."""
    from transformers import AutoConfig

    return _shrunk(AutoConfig.for_model(kind), options)


def _shrunk(config: Any, options: bool) -> dict[str, Any]:
    from transformers import PreTrainedConfig

    settings: dict[str, Any] = {}
    depth = getattr(config, "num_hidden_layers", None)
    for name, value in vars(config).items():
        if isinstance(value, PreTrainedConfig):
            settings[name] = {"model_type": value.model_type} | _shrunk(value, options)
        elif name in _TINY and (type(value) in (int, float) or name in _NEEDED):
            settings[name] = _TINY[name]
        elif name == "rope_parameters" and "original_max_position_embeddings" in (value or {}):
            settings[name] = value | {"original_max_position_embeddings": THRESHOLD_TOKENS}
        elif name in _AS_DECODER:
            settings[name] = _AS_DECODER[name]
        elif isinstance(value, list) and len(value) == depth and "layer" in name:
            distinct = [each for place, each in enumerate(value) if each not in value[:place]]
            settings[name] = list(islice(cycle(distinct), LAYER_COUNT))
    if "qk_rope_head_dim" in settings:  # Latent attention derives it.
        settings.pop("head_dim", None)
    settings |= _SPECIAL.get(config.model_type, {})
    if options:
        settings |= {name: value for name, value in _OPTIONS.items() if name in vars(config)}
        if "layer_types" in settings:
            settings["layer_types"] = _every_layer_type(config, settings["layer_types"])
    return settings


def _every_layer_type(config: Any, usual: list[str]) -> list[str]:
    """With those that the model's source names."""
    modeling = type(config).__module__.replace(".configuration_", ".modeling_")
    __import__(modeling)
    source = inspect.getsource(sys.modules[modeling])
    further = [name for name in _LAYER_TYPES if f'"{name}"' in source and name not in usual]
    return list(islice(cycle(dict.fromkeys([*further, *usual])), LAYER_COUNT)) if further else usual


def make_tiny(kind: str, settings: dict[str, Any], attention: str | None, seed: int) -> Any:
    """In float32, without dropout. attention: transformers' name for it, or None for the model's default."""
    from transformers import AutoConfig, AutoModelForCausalLM

    def build() -> Any:
        config = AutoConfig.for_model(kind, **deepcopy(settings))
        return AutoModelForCausalLM.from_config(config, attn_implementation=attention, dtype=torch.float32)

    with torch.device("meta"):
        count = build().num_parameters()
    if count > MAX_PARAMETERS:
        raise ValueError(f"it still has {count:,} parameters")
    torch.manual_seed(seed)
    model = build().eval()
    # Large weights make attention sharp, and open the gates that start at zero.
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.is_floating_point():
                parameter.add_(torch.randn_like(parameter), alpha=0.15)
    return model
