"""What verl's trainer does once for a whole batch: rollout correction, and then advantages."""

from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import assume
from torch import Tensor

from bystander.harness.gates.any_release import Settings, call, call_with_all, part, unsupported_if

from .verl_losses import PASSES_COUNTS

_ALGORITHM = Settings(gamma=0.9, lam=0.8, gdpo_reward_keys=["score"])


def advantages(estimator: Callable[..., Any], mask: Tensor, **inputs: Any) -> dict[str, Tensor]:
    """As `compute_advantage` calls an estimator. `index` numbers each row's prompt."""
    if "passk" in estimator.__name__:  # It refuses a prompt that has only one sample.
        assume(1 not in inputs["index"][mask.any(1)].bincount())
    if "index" in inputs:
        inputs["index"] = np.array([f"prompt {group}" for group in inputs["index"].tolist()], dtype=object)
    if "values" in inputs and not PASSES_COUNTS:
        inputs["values"] = inputs["values"] * mask  # The older critic does this.
    if "old_log_probs" in inputs:
        chosen = inputs["old_log_probs"].exp()
        inputs["sum_pi_squared"] = chosen**2 + (1 - chosen) ** 2 / 2  # Two other tokens share the rest.
    scores = {"score": inputs["token_level_rewards"].sum(-1).numpy()}
    batch = {"prompts": mask[:, :0], "attention_mask": mask.new_ones(mask.shape)}
    settings = {"config": _ALGORITHM, "non_tensor_batch": scores, "batch": batch, **_ALGORITHM}
    found, returns = call(estimator, response_mask=mask.long(), **inputs, **settings)
    return {"advantages": found, "returns": returns}


def advantages_in_groups(
    estimator: Callable[..., Any], mask: Tensor, group_ids: Tensor, **inputs: Tensor
) -> dict[str, Tensor]:
    return advantages(estimator, mask, index=group_ids, **inputs)


def rollout_correction(
    options: dict[str, Any], old_log_prob: Tensor, rollout_log_prob: Tensor, mask: Tensor
) -> dict[str, Any]:
    correct = part("verl.trainer.ppo.rollout_corr_helper:compute_rollout_correction_and_rejection_mask")
    with unsupported_if("Invalid rollout_rs", f"rejection by {options.get('rollout_rs')}"):
        weights, kept, metrics = call_with_all(
            correct, old_log_prob, rollout_log_prob, mask.long(), **options
        )
    return {"weights": weights and weights.batch["rollout_is_weights"], "kept": kept, "metrics": metrics}
