"""The gate of verl: masked helpers, losses, advantage estimators and rollout correction.

This file declares the targets. The functions that call verl are in the package
`bystander.harness.gates.training`. To edit those too, copy its folder beside this file and import `training`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from bystander.harness import Gate
from bystander.harness.gates.any_release import takes
from bystander.harness.gates.training import verl_advantages, verl_losses, verl_workers
from bystander.harness.gates.training.verl_loading import core_algos
from bystander.properties import PerRow, PerToken

RECOGNISED_BY = "verl/trainer/ppo/core_algos.py"

gate = Gate(
    "verl",
    [
        "Covers: the masked helpers, agg_loss, each registered advantage estimator and policy loss, rollout "
        "correction, and sft_loss, ppo_loss and value_loss over micro-batches and ranks. Each is called as "
        "this release's trainer calls it, with the model's outputs given. A policy loss has its own "
        "default loss_agg_mode, ppo_loss and value_loss have a loss_scale_factor, and clip_cov clips far "
        "more tokens than by default.",
        "Leaves out: models, engines, rollouts, dynamic micro-batches, distillation, KL in the reward, the "
        "metrics of the trainer and of ppo_loss and value_loss, the rewards and counts that a rejected token "
        "leaves behind, the v1 trainer's sharing of advantages among a session's trajectories, IcePop's "
        "two-sided threshold, ranks in rollout correction, clip_cov and kl_cov, and the order of rows in "
        "clip_cov, which picks tokens at random.",
    ],
)

LOGPROBS = PerToken(-2, 0)
MULTI_TURN_AND_SPLIT = ["gaps-inert", "split-adds-up"]
LOSS_AND_METRICS = {"loss": "scalar", "metrics": "metric"}
MODES = ("token-mean", "token-sum", "seq-mean-token-sum", "seq-mean-token-mean", "seq-mean-token-sum-norm")


def name_of(mode: str, function: Callable[..., Any]) -> str:
    return function.__name__ if mode in function.__name__ else f"{function.__name__}.{mode}"


# Helpers. The last two serve only to whiten advantages, which have no gradient.
for name, output, grad in (
    ("masked_sum", "scalar", "values"),
    ("masked_mean", "scalar", "values"),
    ("masked_var", "scalar", None),
    ("masked_whiten", "token", None),
):
    also = ["wild-values-inert", "gaps-inert"]
    declare = gate.masked({"values": PerToken()}, output=output, grad=grad, also=also, name=name)
    declare(partial(verl_losses.helper, name))

# Losses of a padded micro-batch.
for mode in MODES:
    gate.masked(
        {"loss": PerToken()}, output="scalar", grad="loss", also=MULTI_TURN_AND_SPLIT, name=f"agg_loss.{mode}"
    )(partial(verl_losses.agg_loss, mode))
for mode in ("token-mean", "seq-mean-token-sum", "seq-mean-token-mean"):
    gate.masked({"loss": PerToken()}, output="scalar", grad="loss", name=f"agg_loss.no_counts.{mode}")(
        partial(verl_losses.agg_loss_with_no_counts, mode)
    )
gate.known("masked.padding-inert", "verl documents that it divides by the width", target="agg_loss.*-norm")

CRITIC = ("vpreds", "returns", "values")
gate.masked(
    dict.fromkeys(CRITIC, PerToken()), output=LOSS_AND_METRICS, grad="vpreds", also=MULTI_TURN_AND_SPLIT
)(verl_losses.compute_value_loss)

POLICY_LOSSES = core_algos.POLICY_LOSS_REGISTRY
POLICY = {
    "log_prob": LOGPROBS,
    "old_log_prob": LOGPROBS,
    "advantages": PerToken(),
    "rollout_is_weights": PerToken(0, 2),
}
for mode, loss in POLICY_LOSSES.items():
    gate.masked(
        POLICY,
        output=LOSS_AND_METRICS,
        grad="log_prob",
        also=[*MULTI_TURN_AND_SPLIT, "idle-part-inert"],  # A micro-batch may hold only padding rows.
        skip=["row-order-free"] if mode == "clip_cov" else [],
        name=name_of(mode, loss),
    )(partial(verl_losses.policy_loss, loss, verl_losses.ACTOR))
if bypass_mode := POLICY_LOSSES.get("bypass_mode"):  # The target above has its metrics.
    gate.masked(
        POLICY,
        output={"loss": "scalar"},
        grad="log_prob",
        also=MULTI_TURN_AND_SPLIT,
        name="compute_policy_loss_bypass_mode.reinforce",
    )(partial(verl_losses.policy_loss, bypass_mode, verl_losses.REINFORCING_ACTOR))
# Ranks are slow to start, so the losses share a target. The two that pick tokens do so on each rank.
ON_RANKS = {mode: loss for mode, loss in POLICY_LOSSES.items() if mode not in ("clip_cov", "kl_cov")}
gate.masked(
    POLICY,
    output="scalar",
    grad="log_prob",
    skip=["values-inert", "padding-inert", "idle-row-inert", "no-gradient"],  # The targets above have those.
    ranks="mean",
    even_parts=True,
    name="policy_losses.ranks",
)(partial(verl_losses.policy_losses, ON_RANKS))

# Advantages. The trainer zeroes rewards under the mask, and gives the padding rows a group of their own.
ESTIMATOR_INPUTS = {
    "token_level_rewards": PerToken(pad=0),
    "index": PerRow(0, 1, dtype=int, pad=-1),
    "values": PerToken(),
    "reward_baselines": PerRow(),
    "old_log_probs": LOGPROBS,
}
# These whiten or scale over the whole batch, so one prompt's advantages depend on the others'.
OVER_THE_BATCH = ("gae", "gdpo", "gpg", "reinforce_plus_plus", "reinforce_plus_plus_baseline")

for mode, estimator in core_algos.ADV_ESTIMATOR_REGISTRY.items():
    name = name_of(mode, estimator)
    taken = {key: each for key, each in ESTIMATOR_INPUTS.items() if takes(estimator, key)}
    gate.masked(taken, output="token", also="gaps-inert", name=name)(
        partial(verl_advantages.advantages, estimator)
    )
    if mode not in OVER_THE_BATCH:
        gate.masked(
            {key: each for key, each in taken.items() if key != "index"},
            output="token",
            groups=(2, 4),
            also=["row-alone", "neighbours-inert"],
            skip=["values-inert", "padding-inert", "idle-row-inert"],  # The target above has those.
            name=f"{name}.groups",
        )(partial(verl_advantages.advantages_in_groups, estimator))

# Rollout correction. Each threshold keeps some of the drawn ratios and rejects others.
CORRECTIONS = {
    "token": {"rollout_is": "token"},
    "sequence": {"rollout_is": "sequence"},
    "token.normalized": {"rollout_is": "token", "rollout_is_batch_normalize": True},
    "sequence.normalized": {"rollout_is": "sequence", "rollout_is_batch_normalize": True},
    "token_k1": {"rollout_rs": "token_k1", "rollout_rs_threshold": "0.4_2.5"},
    "seq_sum_k1": {"rollout_rs": "seq_sum_k1", "rollout_rs_threshold": "0.4_2.5"},
    "seq_mean_k3": {"rollout_rs": "seq_mean_k3", "rollout_rs_threshold": "0.3"},
    "seq_max_k2": {"rollout_rs": "seq_max_k2", "rollout_rs_threshold": "0.7"},
}
for name, options in CORRECTIONS.items():
    result = "weights" if "rollout_is" in options else "kept"
    gate.masked(
        {"old_log_prob": LOGPROBS, "rollout_log_prob": LOGPROBS},
        output={result: "token", "metrics": "metric"},
        also=["gaps-inert"] if name.endswith("normalized") else ["gaps-inert", "row-alone"],
        name=f"rollout_correction.{name}",
    )(partial(verl_advantages.rollout_correction, options))

# The losses that the engines call, on packed rows with prompts.
SCORED, SCORED_LOGPROBS = PerToken(scored=True), PerToken(-2, 0, scored=True)
PPO_INPUTS = {
    **dict.fromkeys(("log_probs", "old_log_probs", "ref_log_prob"), SCORED_LOGPROBS),
    **dict.fromkeys(("entropy", "rollout_is_weights"), PerToken(0, 2, scored=True)),
    "advantages": SCORED,
}
in_an_engine = partial(gate.masked, output="scalar", layout="packed", ranks="mean")
in_an_engine({"log_probs": SCORED_LOGPROBS}, grad="log_probs")(verl_workers.sft_loss)
in_ppo = partial(in_an_engine, also="idle-row-inert")
for mode in MODES:
    declare = in_ppo(PPO_INPUTS, grad=["log_probs", "entropy"], name=f"ppo_loss.{mode}")
    declare(partial(verl_workers.ppo_loss, mode))
for mode in ("token-mean", "seq-mean-token-sum-norm"):  # Between them they read each of the counts.
    declare = in_ppo(dict.fromkeys(CRITIC, SCORED), grad="vpreds", name=f"value_loss.{mode}")
    declare(partial(verl_workers.value_loss, mode))
# A packed layout has no tool's answers, so these take padded rows and pack them.
for name, loss, inputs, grad in (
    ("sft_loss", verl_workers.sft_loss, {"log_probs": SCORED_LOGPROBS}, "log_probs"),
    ("ppo_loss", partial(verl_workers.ppo_loss, "token-mean"), PPO_INPUTS, ["log_probs", "entropy"]),
    ("value_loss", partial(verl_workers.value_loss, "token-mean"), dict.fromkeys(CRITIC, SCORED), "vpreds"),
):
    gate.masked(
        inputs,
        output="scalar",
        grad=grad,
        also="gaps-inert",
        skip=["values-inert", "padding-inert", "idle-row-inert", "no-gradient"],  # Packing drops the padding.
        ranks="mean",
        name=f"{name}.multi_turn",
    )(partial(verl_workers.after_packing, loss))
for target in ("sft_loss*", "ppo_loss.*", "value_loss.*"):
    gate.preload(verl_workers.MODULE, "torch.nested._internal.ops", target=target)
