"""The gate of verl: masked helpers, `agg_loss`, the value loss, advantage estimators and policy losses."""

import inspect
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from hypothesis import assume
from torch import Tensor

from bystander.harness import Gate, Unsupported, stand_ins
from bystander.properties import PerRow, PerToken, Total

RECOGNISED_BY = "verl/trainer/ppo/core_algos.py"


class Config(dict[str, Any]):
    """verl reads its settings both as attributes and with `get`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the gate sets no {name}")
        return self[name]


# verl's own switch. Without it, the vectorised GRPO estimator of 0.6 and 0.7.0 raises on every batch.
os.environ["VERL_FORCE_DEVICE"] = "cpu"

PACKAGES = ("omegaconf", "ray", "tensordict", "transformers")
MODULES = ("verl.protocol", "verl.trainer.config", "verl.workers.config")
with stand_ins(*PACKAGES, *MODULES, given={"verl.workers.config.ActorConfig": Config}):
    from verl.trainer.ppo import core_algos
    from verl.utils import torch_functional

gate = Gate("verl", ["Each function is called as this release's trainer calls it, on one rank."])

LOGPROBS = PerToken(-2, 0)
MULTI_TURN_AND_SPLIT = ["gaps-inert", "split-adds-up"]
# Newer trainers give each loss the whole batch's counts. Older ones scale it by the micro-batch's share.
PASSES_COUNTS = "batch_num_tokens" in inspect.signature(core_algos.agg_loss).parameters


def call(function: Callable[..., Any], **offered: object) -> Any:
    """With those arguments that this release's function has."""
    parameters = inspect.signature(function).parameters
    return function(**{name: value for name, value in offered.items() if name in parameters})


def counts(total: Total) -> dict[str, int]:
    return {"dp_size": 1, "batch_num_tokens": total.tokens, "global_batch_size": total.rows}


def loss_mask(mask: Tensor) -> Tensor:
    return mask if PASSES_COUNTS else mask.long()


def share(mask: Tensor, total: Total) -> float:
    return 1.0 if PASSES_COUNTS or total.parts == 1 else len(mask) / total.rows


def helper(name: str, values: Tensor, mask: Tensor) -> Tensor:
    return getattr(torch_functional, name)(values, mask.long())


# The last two serve only to whiten advantages, which have no gradient.
for name, output, grad in (
    ("masked_sum", "scalar", "values"),
    ("masked_mean", "scalar", "values"),
    ("masked_var", "scalar", None),
    ("masked_whiten", "token", None),
):
    also = ["wild-values-inert", "gaps-inert"]
    gate.masked({"values": PerToken()}, output=output, grad=grad, also=also, name=name)(partial(helper, name))


def aggregate(mode: str, loss: Tensor, mask: Tensor, total: Total) -> Tensor:
    arguments = {"loss_mat": loss, "loss_mask": loss_mask(mask), "loss_agg_mode": mode, **counts(total)}
    try:
        return call(core_algos.agg_loss, **arguments) * share(mask, total)
    except ValueError as error:
        if "Invalid loss_agg_mode" in str(error):
            raise Unsupported(f"this release has no mode {mode}") from None
        raise


for mode in (
    "token-mean",
    "token-sum",
    "seq-mean-token-sum",
    "seq-mean-token-mean",
    "seq-mean-token-sum-norm",
):
    gate.masked(
        {"loss": PerToken()}, output="scalar", grad="loss", also=MULTI_TURN_AND_SPLIT, name=f"agg_loss.{mode}"
    )(partial(aggregate, mode))


@gate.masked(
    {"vpreds": PerToken(), "returns": PerToken(), "values": PerToken()},
    output="scalar",
    grad="vpreds",
    also=MULTI_TURN_AND_SPLIT,
)
def compute_value_loss(mask: Tensor, total: Total, **inputs: Tensor) -> Tensor:
    arguments = {"response_mask": loss_mask(mask), "cliprange_value": 0.5, **inputs, **counts(total)}
    return call(core_algos.compute_value_loss, **arguments)[0] * share(mask, total)


def name_of(mode: str, function: Callable[..., Any]) -> str:
    return function.__name__ if mode in function.__name__ else f"{function.__name__}.{mode}"


# The trainer zeroes rewards under the mask, and gives the rows that pad a batch a group of their own.
ESTIMATOR_INPUTS = {
    "token_level_rewards": PerToken(pad=0),
    "index": PerRow(0, 1, dtype=int, pad=-1),
    "values": PerToken(),
    "reward_baselines": PerRow(),
    "old_log_probs": LOGPROBS,
}
ALGORITHM = Config(gamma=0.9, lam=0.8, gdpo_reward_keys=["score"])


def advantages(estimator: Callable[..., Any], mask: Tensor, **inputs: Any) -> dict[str, Tensor]:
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
    settings = {"config": ALGORITHM, "non_tensor_batch": scores, "batch": batch, **ALGORITHM}
    found, returns = call(estimator, response_mask=mask.long(), **inputs, **settings)
    return {"advantages": found, "returns": returns}


for mode, estimator in core_algos.ADV_ESTIMATOR_REGISTRY.items():
    taken = {
        key: each for key, each in ESTIMATOR_INPUTS.items() if key in inspect.signature(estimator).parameters
    }
    gate.masked(taken, output="token", also="gaps-inert", name=name_of(mode, estimator))(
        partial(advantages, estimator)
    )

POLICY_INPUTS = {"log_prob": LOGPROBS, "old_log_prob": LOGPROBS, "advantages": PerToken()}
ACTOR = {"clip_ratio": 0.2, "clip_ratio_low": 0.2, "clip_ratio_high": 0.28, "tau_pos": 1.0, "tau_neg": 1.05}
CLIP_COV = {"clip_cov_ratio": 0.0002, "clip_cov_lb": 1.0, "clip_cov_ub": 5.0}
POLICY_LOSS = Config(CLIP_COV, kl_cov_ratio=0.0002, ppo_kl_coef=0.1, dro_beta=0.1, rollout_correction={})


def policy_loss(loss: Callable[..., Any], mask: Tensor, total: Total, **inputs: Tensor) -> Tensor:
    config = Config(ACTOR, policy_loss=POLICY_LOSS, global_batch_info=counts(total))
    return loss(response_mask=loss_mask(mask), config=config, **inputs)[0] * share(mask, total)


for mode, loss in core_algos.POLICY_LOSS_REGISTRY.items():
    gate.masked(
        POLICY_INPUTS, output="scalar", grad="log_prob", also=MULTI_TURN_AND_SPLIT, name=name_of(mode, loss)
    )(partial(policy_loss, loss))

gate.known("masked.padding-inert", "it divides by the width on purpose", target="agg_loss.*-sum-norm")
gate.known("masked.split-adds-up", "it averages each micro-batch by itself", target="*_geo_mean")
gate.known("masked.split-adds-up", "it picks tokens within each micro-batch", target="*_cov")
gate.known("masked.row-order-free", "it picks tokens at random", target="*_clip_cov")
gate.known("masked.gaps-inert", "it has a twin for multi-turn rows", target="compute_optimal_token_*")
