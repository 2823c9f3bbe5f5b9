"""Reads what transformers' configurations say under several names."""

from typing import Any

_EXPERT_SETTINGS = {
    "num_experts": ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"),
    "experts_per_token": (
        "num_experts_per_tok",
        "num_experts_per_token",
        "top_k_experts",
        "moe_k",
        "moe_topk",
        "moe_top_k",
    ),
    "expert_size": (
        "moe_intermediate_size",
        "expert_ffn_hidden_size",
        "intermediate_size",
        "ffn_hidden_size",
    ),
}


def logit_scale(config: Any) -> float:
    """What multiplies the output layer's product. The trial refuses a model for which this is wrong."""
    if config.model_type == "mpt":  # It has a logit_scale, and does not use it.
        return 1
    if config.model_type == "hyperclovax":  # The others divide by it.
        return config.logits_scaling
    factor, divisor = _first(config, "logit_scale", "lm_head_multiplier"), _first(config, "logits_scaling")
    return (factor or 1) / (divisor or 1)


def logit_softcap(config: Any) -> float | None:
    return _first(config, "final_logit_softcapping", "logits_soft_cap", "output_logit_soft_cap")


def experts(config: Any) -> dict[str, int]:
    """ModelShape's arguments for a mixture of experts, or none for a dense model."""
    if False in (getattr(config, "is_moe", None), getattr(config, "enable_moe_block", None)):
        return {}
    config = getattr(config, "ffn_config", config)  # DBRX keeps them apart.
    sizes = {argument: _first(config, *names) for argument, names in _EXPERT_SETTINGS.items()}
    if not all(sizes.values()):
        return {}
    if config.model_type == "llama4_text":  # It runs every expert on every token, most of them on zeros.
        sizes["experts_per_token"] = sizes["num_experts"]
    # A list has a value for each layer.
    return {name: max(size) if isinstance(size, list | tuple) else size for name, size in sizes.items()}


def _first(config: Any, *names: str) -> Any:
    """The first of these settings that is set, or None."""
    return next(filter(None, (getattr(config, name, None) for name in names)), None)
