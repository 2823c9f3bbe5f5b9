"""Reads what transformers' configurations say under several names."""

from typing import Any


def logit_scale(config: Any) -> float:
    """What multiplies the output layer's product. The trial refuses a model for which this is wrong."""
    if config.model_type == "mpt":  # It has a logit_scale, and does not use it.
        return 1
    if config.model_type == "hyperclovax":  # The others divide by it.
        return config.logits_scaling
    return (_first(config, "logit_scale", "lm_head_multiplier") or 1) / (
        _first(config, "logits_scaling") or 1
    )


def logit_softcap(config: Any) -> float | None:
    return _first(config, "final_logit_softcapping", "logits_soft_cap", "output_logit_soft_cap")


def _first(config: Any, *names: str) -> Any:
    """The first of these settings that is set, or None."""
    return next(filter(None, (getattr(config, name, None) for name in names)), None)
