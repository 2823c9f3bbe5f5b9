"""The gate of OpenRLHF: its losses over micro-batches and ranks, and its advantages.

This file declares the targets. The functions that call OpenRLHF are in the package
`bystander.harness.gates.training`. To edit those too, copy its folder beside this file and import `training`.
"""

from functools import partial

from bystander.harness import Gate
from bystander.harness.gates.training import openrlhf_steps as steps
from bystander.properties import PerRow, PerToken

RECOGNISED_BY = "openrlhf/models/loss.py"

gate = Gate(
    "OpenRLHF",
    [
        "Covers: the actor's training_step with its policy, KL and entropy terms, the value, SFT, DPO and "
        "reward losses, each advantage estimator, and the masked helpers. The model's outputs are given.",
        "Leaves out: models, Ray, DeepSpeed, vLLM, ring attention, dynamic batches, length penalties, the "
        "router's loss, GPTLMLoss, gating by binary KL, the logged metrics, and the steps of the critic and "
        "of the SFT, DPO and reward trainers.",
    ],
)
for module, target in {
    steps.ACTOR: "training_step.*",
    steps.MAKER: "advantages.*",
    steps.DPO: "dpo_*",
}.items():
    gate.preload(module, target=target)

# An action mask spans the whole sequence: the prompt is masked, and so are a tool's answers.
ACTIONS = ["left-padding-inert", "gaps-inert"]
LOGPROBS, SCORED_LOGPROBS = PerToken(-2, 0), PerToken(-2, 0, scored=True)
in_a_step = partial(gate.masked, output="scalar", ranks="mean")

ACTOR_INPUTS = {
    **dict.fromkeys(("logprobs", "action_log_probs", "base_action_log_probs", "rollout_log_probs"), LOGPROBS),
    "entropy": PerToken(0, 2),
    "advantages": PerToken(),
}
TV = {"is_correction_gating": "tv", "is_correction_threshold": (0, 0.3)}
POLICY_LOSSES = {
    "ppo": ({"dual_clip": 3.0}, "k3"),
    "ppo.seq_mean": ({"token_level_loss": False}, "k2"),
    "gspo": ({"policy_loss_type": "gspo"}, "k1"),
    "is_correction.token": ({"is_correction_level": "token", "is_correction_mode": "clip"}, "k3"),
    "is_correction.seq": ({"is_correction_level": "seq"}, "k3"),
    "is_correction.seq.tv": ({"is_correction_level": "seq", **TV}, "k3"),
}
for name, (options, kl_estimator) in POLICY_LOSSES.items():
    declare = in_a_step(
        ACTOR_INPUTS, grad=["logprobs", "entropy"], also=ACTIONS, name=f"training_step.{name}"
    )
    declare(partial(steps.training_step, options, kl_estimator))

for name, token_level in {"token_mean": True, "seq_mean": False}.items():
    inputs = dict.fromkeys(("values", "old_values", "returns"), PerToken())
    declare = in_a_step(inputs, grad="values", also=ACTIONS, name=f"value_loss.{name}")
    declare(partial(steps.value_loss, token_level))

in_a_step({"logprobs": SCORED_LOGPROBS}, grad="logprobs", also="gaps-inert")(steps.sft_loss)

# Advantages. The models zero their outputs under the mask, so the KL is 0 there. No prompt is idle.
WITHIN_GROUPS = ("rloo", "group_norm", "dr_grpo")
OVER_THE_BATCH = ("gae", "reinforce", "reinforce_baseline", "flash_reinforce")
ESTIMATORS = {name: {"estimator": name} for name in (*WITHIN_GROUPS, *OVER_THE_BATCH)} | {
    "gae.lambd": {"estimator": "gae", "lambd": 0.95},
    "reinforce.gamma": {"estimator": "reinforce", "gamma": 0.9},
}
for name, settings in ESTIMATORS.items():
    gate.masked(
        {"rewards": PerRow(), "kl": PerToken(pad=0), "values": PerToken()},
        output="token",
        groups=(2, 4),
        also=[*ACTIONS, "row-alone"] if name in WITHIN_GROUPS else ACTIONS,
        skip="idle-row-inert",
        max_tokens=70,  # It loops over tokens in Python, and has no blocks.
        name=f"advantages.{name}",
    )(partial(steps.advantages, settings))

# Preferences. No row of their data is idle, and their micro-batches are all of one size.
gate.masked(
    {"logprobs": SCORED_LOGPROBS}, output="row", grad="logprobs", also="row-alone", skip="idle-row-inert"
)(steps.dpo_logprobs)
for name, loss, options, arguments in (
    ("dpo", "DPOLoss", {"beta": 0.1, "label_smoothing": 0.1}, 4),
    ("ipo", "DPOLoss", {"beta": 0.1, "ipo": True}, 4),
    ("pairwise", "PairWiseLoss", {}, 3),
    ("log_exp", "LogExpLoss", {}, 2),
):
    inputs = {"scores": PerRow(shape=(arguments,))}
    declare = gate.masked(
        inputs, output="scalar", grad="scores", also="split-adds-up", even_parts=True, name=f"{name}_loss"
    )
    declare(partial(steps.of_pairs, loss, options))

for name, output in {"masked_mean": "row", "masked_normalize": "token"}.items():
    declare = gate.masked({"values": PerToken()}, output=output, also=[*ACTIONS, "row-alone"], name=name)
    declare(partial(steps.helper, name))
