"""verl's losses of a padded micro-batch, called as each release's workers call them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bystander.harness.gates.any_release import Settings, call, takes, unsupported_if
from bystander.properties import Total

from .shared import accumulation_steps, rows_with_padding, world_size
from .verl_loading import core_algos, torch_functional

# Newer trainers give each loss the whole batch's counts. Older ones scale it by the micro-batch's share.
PASSES_COUNTS = takes(core_algos.agg_loss, "batch_num_tokens")

# With verl's share of 0.0002, the number of tokens to clip is 1 in any batch of under 10,000.
_CLIP_COV = {"clip_cov_ratio": 0.3, "clip_cov_lb": 0.013, "clip_cov_ub": 5.0}
_POLICY_LOSS = Settings(_CLIP_COV, kl_cov_ratio=0.0002, ppo_kl_coef=0.1, dro_beta=0.1, rollout_correction={})
_CLIPS = {"clip_ratio": 0.2, "clip_ratio_low": 0.2, "clip_ratio_high": 0.28, "clip_ratio_c": 3.0}
ACTOR = Settings(_CLIPS, tau_pos=1.0, tau_neg=1.05, policy_loss=_POLICY_LOSS)
_REINFORCE = {"loss_type": "reinforce", "rollout_is": "token"}
REINFORCING_ACTOR = Settings(ACTOR, policy_loss=Settings(_POLICY_LOSS, rollout_correction=_REINFORCE))


def counts(rows: int, total: Total) -> dict[str, int]:
    """The trainer passes the configured size of a mini-batch, of which padding rows are a part."""
    size = rows_with_padding(rows, total)
    return {"dp_size": world_size(), "batch_num_tokens": total.tokens, "global_batch_size": size}


def _loss_mask(mask: Tensor) -> Tensor:
    return mask if PASSES_COUNTS else mask.long()


def _share(mask: Tensor, total: Total) -> float:
    return 1.0 if PASSES_COUNTS else 1 / accumulation_steps(len(mask), total)


def helper(name: str, values: Tensor, mask: Tensor) -> Tensor:
    return getattr(torch_functional, name)(values, mask.long())


def agg_loss(mode: str, loss: Tensor, mask: Tensor, total: Total) -> Tensor:
    arguments = {"loss_mat": loss, "loss_mask": _loss_mask(mask), "loss_agg_mode": mode}
    with unsupported_if("Invalid loss_agg_mode", f"mode {mode}"):
        return call(core_algos.agg_loss, **arguments, **counts(len(mask), total)) * _share(mask, total)


def agg_loss_with_no_counts(mode: str, loss: Tensor, mask: Tensor) -> Tensor:
    """As the older workers call it. It then counts the active tokens and rows itself."""
    return core_algos.agg_loss(loss, _loss_mask(mask), mode)


def compute_value_loss(mask: Tensor, total: Total, **inputs: Tensor) -> dict[str, Any]:
    arguments = {"response_mask": _loss_mask(mask), "cliprange_value": 0.5, **counts(len(mask), total)}
    loss, *metrics = call(core_algos.compute_value_loss, **inputs, **arguments)
    return {"loss": loss * _share(mask, total), "metrics": metrics}


def policy_loss(
    function: Callable[..., Any], actor: Settings, mask: Tensor, total: Total, **inputs: Tensor
) -> dict[str, Any]:
    config = Settings(actor, global_batch_info=counts(len(mask), total))
    # clip_cov draws among the active tokens only, so with one seed no padding may change what it picks.
    torch.manual_seed(0)
    loss, *metrics = call(function, response_mask=_loss_mask(mask), config=config, **inputs)
    return {"loss": loss * _share(mask, total), "metrics": metrics}


def policy_losses(
    functions: dict[str, Callable[..., Any]], mask: Tensor, total: Total, **inputs: Tensor
) -> dict[str, Tensor]:
    return {mode: policy_loss(each, ACTOR, mask, total, **inputs)["loss"] for mode, each in functions.items()}
