"""What the fields of a config become in a tiny model."""

from typing import Any

VOCABULARY_SIZE = 128
WINDOW_POSITIONS = 48
"""Of an encoder that always hears one whole window."""
THRESHOLD_TOKENS = 6
"""For windows and the like, so that short rows cross them."""
LEAST_LAYERS = 2

# Each value, and the fields that take it wherever a config has them as a number.
_NUMBERS: dict[float, str] = {
    VOCABULARY_SIZE: """vocab_size decoder_vocab_size vocab_size_per_layer_input unpadded_vocab_size
        encoder_hash_byte_group_vocab ngram_vocab_size_base pronunciation_vocab_size shape_vocab_size
        entity_vocab_size src_vocab_size tgt_vocab_size""",
    64: "mamba_d_ssm attention_hidden_size",
    48: """intermediate_size decoder_ffn_dim encoder_ffn_dim ffn_dim ffn_hidden_size d_inner dff dim_ff d_ff
        feed_forward_size dense_intermediate_size first_dense_intermediate_size intermediate_size_mlp
        mlp_only_intermediate_size hidden_dim""",
    32: """hidden_size d_model n_embd emb_dim embedding_dim embedding_size input_embedding_size lru_width dim
        output_embedding_size word_embed_proj_dim ple_embed_dim entity_emb_size pooler_hidden_size
        output_hidden_size conv_channels cross_attention_hidden_size""",
    24: """moe_intermediate_size expert_ffn_hidden_size shared_expert_intermediate_size
        shared_experts_intermediate_size shared_intermediate_size moe_shared_expert_intermediate_size""",
    16: """head_dim global_head_dim swa_head_dim d_head dim_head kv_channels attention_head_size qk_head_dim
        v_head_dim kv_lora_rank q_lora_rank o_lora_rank index_head_dim indexer_head_dim linear_head_dim d_kv
        linear_key_head_dim linear_value_head_dim mamba_d_head mamba_head_dim mamba_headdim
        query_pre_attn_scalar router_hidden_size pronunciation_embed_dim shape_embed_dim
        intra_bottleneck_size true_hidden_size subsampling_conv_channels""",
    8: """indexer_budget qk_nope_head_dim qk_rope_head_dim rotary_dim chunk_size mamba_chunk_size state_size
        mamba_d_state ssm_state_size hidden_size_per_layer_input hc_lowrank laurel_rank adapter_rank
        gated_norm_rank num_conv_pos_embeddings""",
    THRESHOLD_TOKENS: """sliding_window sliding_window_size window_size attention_window_size
        attention_chunk_size keep_window_size index_topk floor_scale log_scaling_n_floor
        local_attention local_attention_window_len rel_extent local_radius""",
    4: """num_experts num_local_experts n_routed_experts moe_num_experts mamba_n_heads mamba_num_heads
        n_mamba_heads index_block_size time_step_rank mamba_dt_rank""",
    3: "index_topk_blocks index_num_local_tokens index_num_sink_tokens",
    3.5: "final_logit_softcapping attn_logit_softcapping logits_soft_cap output_logit_soft_cap",
    2: """num_attention_heads num_key_value_heads n_head n_heads num_heads attention_heads num_kv_heads
        decoder_attention_heads encoder_attention_heads num_decoder_attention_heads num_query_groups
        num_encoder_attention_heads swa_num_attention_heads swa_num_key_value_heads linear_num_heads
        linear_num_key_heads linear_num_value_heads num_experts_per_tok num_experts_per_token moe_k moe_topk
        top_k_experts zero_expert_num attn_layer_period expert_layer_period o_groups
        num_conv_pos_embedding_groups encoder_num_attention_heads decoder_num_attention_heads
        encoder_num_key_value_heads decoder_num_key_value_heads eos_token_id""",
    1: """n_shared_experts n_group topk_group n_groups num_expert_group first_k_dense_replace depth
        attn_layer_offset expert_layer_offset pad_token_id bos_token_id decoder_start_token_id
        max_window_layers num_dense_layers num_feedforward_networks""",
    0: "num_kv_shared_layers",
}
NUMBERS = {name: value for value, names in _NUMBERS.items() for name in names.split()}
DEPTHS = (
    *("num_hidden_layers", "n_layer", "n_layers", "num_layers", "num_blocks"),
    *("decoder_layers", "encoder_layers", "num_decoder_layers", "num_encoder_layers"),
    *("encoder_num_hidden_layers", "decoder_num_hidden_layers"),
)
NEEDED = (
    "vocab_size",
    "head_dim",
    "num_key_value_heads",
    "n_routed_experts",
    "num_experts_per_tok",
    "n_shared_experts",
)
"""Some architectures leave these as None, and cannot run so."""
AS_A_DECODER = {"is_decoder": True, "causal": True}
OPTIONAL = {"use_sliding_window": True, "sliding_window": THRESHOLD_TOKENS, "attn_layer_indices": [1]}
"""Kinds of layer that are off by default."""
LAYER_TYPES = ("full_attention", "sliding_attention", "indexed_attention", "linear_attention", "conv")

_INDEXER = {
    "indexer_n_heads": 64,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 16,
    "indexer_budget": 8,
    "indexer_compress_ratio": 4,
}
EXCEPTIONS: dict[str, dict[str, Any]] = {
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mimo_v2_flash": {"num_key_value_heads": 1},
    "dbrx": {"attn_config": {"rope_theta": 10_000.0, "clip_qkv": 8.0}},
    "minimax_m3_vl_text": {"index_n_heads": 2},
    "mamba2": {"num_heads": 4},
    "xmod": {"default_language": "en_XX"},
    "zaya": {"num_experts_per_tok": 1},
    # With few heads, many scores of an indexer are 0, and the width of the batch breaks their tie.
    **dict.fromkeys(("qwen4_exp_text", "qwen4_text", "qwen4_moe_text"), _INDEXER),
    "dory": {
        "num_hidden_layers": 3,
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
        **dict.fromkeys(("n_input_layers", "n_recurrent_layers", "n_output_layers"), 1),
    },
    "inkling2_loop_text": {
        "n_layers_per_attn_res_block": 1,
        "loop_layer_index_start": 1,
        "loop_layer_index_end": 2,
    },
    "kolibri1_1": {"index_num_heads": 1},
    "longcat_flash": {"head_dim": 8},
    "whisper": {
        "max_source_positions": WINDOW_POSITIONS,
        "begin_suppress_tokens": None,
        "suppress_tokens": None,
    },
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local", "local"], "local_attn_chunk_length": 4},
    "zamba": {"num_hidden_layers": 3, "layers_block_type": ["mamba", "hybrid", "hybrid"]},
    "funnel": {"block_sizes": [1, 1], "architectures": ["FunnelModel"]},
    "esm": {"pad_token_id": 1},
    "longformer": {"attention_window": 4},
    "led": {"attention_window": 4},
}
"""By architecture, what the tables above do not get right."""
