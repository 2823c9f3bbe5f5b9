"""The gate of Hugging Face's TRL: the losses of seven trainers, and the tensor utilities.

This file declares the targets. The functions that call TRL are in the package
`bystander.harness.gates.training`. To edit those too, copy its folder beside this file and import `training`.
"""

from functools import partial

from bystander.harness import Gate
from bystander.harness.gates.training import trl_loading, trl_offline, trl_online, trl_tensors
from bystander.harness.gates.training.shared import VOCAB, WIDTH
from bystander.properties import PerRow, PerToken

RECOGNISED_BY = "trl/trainer/grpo_trainer.py"

gate = Gate(
    "TRL",
    [
        "Covers: the losses of the GRPO, RLOO, distillation, SFT, DPO, KTO and reward trainers over "
        "micro-batches and ranks, the metrics that one micro-batch logs, SFT's padding-free collator, and "
        "seven tensor utilities. A trainer is given the model's hidden states or log-probabilities. What a "
        "target does not set has this release's default.",
        "Leaves out: transformers' training loop, generation, rewards and advantages, AsyncGRPO, the "
        "experimental trainers, the Triton kernels, images, PEFT, the router's loss, SFT's label "
        "smoothing, DPO's other divergences, precomputed references, several teachers, an epoch's short last "
        "micro-batch in DPO, KTO and reward modelling, and splitting a batch of DPO's aot losses, which "
        "sort it. Nor does it check metrics over ranks, or the attention masks that a model is given.",
    ],
)
PRELOADS = {"GRPO": "_compute_loss.*", "RLOO": "rloo", "Distillation": "distillation.*", "Reward": "reward"}
for kind, target in (PRELOADS | {"SFT": "sft.*", "DPO": "dpo.*", "KTO": "kto.*"}).items():
    gate.preload(trl_loading.module_of(kind), target=target)

LOGPROBS, HIDDEN = PerToken(-2, 0), PerToken(shape=(WIDTH,))
MULTI_TURN_AND_SPLIT = ["gaps-inert", "split-adds-up"]
trainers_loss = partial(gate.masked, output={"loss": "scalar", "metrics": "metric"}, ranks="mean")

# GRPO. The KL term is on. TRL warns of LUSPO at the level of tokens.
LOSS_TYPES = ("grpo", "bnpo", "dr_grpo", "dapo", "cispo", "sapo", "luspo", "vespo")
GRPO = {loss_type: {"loss_type": loss_type} for loss_type in LOSS_TYPES} | {
    "luspo": {"loss_type": "luspo", "importance_sampling_level": "sequence"},
    "dapo.sequence": {"loss_type": "dapo", "importance_sampling_level": "sequence"},
    "dapo.off_policy_mask": {"loss_type": "dapo", "off_policy_mask_threshold": 0.1},
    "dapo.top_entropy_quantile": {"loss_type": "dapo", "top_entropy_quantile": 0.5},
    "dapo.entropy_coef": {"loss_type": "dapo", "entropy_coef": 0.1},
    **{
        f"dapo.{mode}": {"loss_type": "dapo", "use_vllm": True, "vllm_importance_sampling_mode": mode}
        for mode in ("sequence_mask", "token_truncate")
    },
}
ROLLOUT = {"logps": LOGPROBS, "old_logps": LOGPROBS, "ref_logps": LOGPROBS, "advantages": PerRow()}
# Every other target logs only what one of these does, bar the entropy bonus's own loss and coefficient.
WITH_METRICS = ("dapo", "cispo", "vespo", "dapo.sequence", "dapo.sequence_mask", "dapo.token_truncate")
for name, settings in GRPO.items():
    inputs = {**ROLLOUT, "sampling_logps": LOGPROBS} if "use_vllm" in settings else ROLLOUT
    function, target = partial(trl_online.grpo, settings), f"_compute_loss.{name}"
    trainers_loss(inputs, output={"loss": "scalar"}, grad="logps", also=MULTI_TURN_AND_SPLIT, name=target)(
        function
    )
    if name in WITH_METRICS:
        gate.masked(inputs, output={"metrics": "metric"}, also="gaps-inert", name=f"{target}.metrics")(
            function
        )
for law in ("masked.split-adds-up", "masked.ranks-agree"):
    gate.known(law, "TRL documents that it normalises over the local batch only", target="*.bnpo")

inputs = {"logps": LOGPROBS, "drift": PerRow(-0.5, 0.5, pad=0), "advantages": PerRow()}
trainers_loss(inputs, grad="logps", also="split-adds-up")(trl_online.rloo)

for name, beta in {"forward_kl": 0.0, "jsd": 0.5, "reverse_kl": 1.0}.items():
    trainers_loss(
        {"student": HIDDEN, "teacher": HIDDEN},
        grad="student",
        also=MULTI_TURN_AND_SPLIT,
        name=f"distillation.{name}",
    )(partial(trl_online.distillation, beta))


def sequence(hidden: str, ids: str, axis: str = "token") -> dict[str, PerToken]:
    return {
        hidden: PerToken(shape=(WIDTH,), axis=axis, scored=True),
        ids: PerToken(0, VOCAB - 1, dtype=int, axis=axis, scored=True),
    }


# SFT.
SEQUENCE = sequence("hidden", "ids")
in_steps = partial(gate.masked, SEQUENCE, output={"loss": "scalar"}, grad="hidden", ranks="mean")
for loss_type in ("nll", "dft"):
    in_steps(also="gaps-inert", name=f"sft.{loss_type}")(partial(trl_offline.sft, loss_type))
in_steps(layout="packed", name="sft.padding_free")(trl_offline.sft_padding_free)
gate.masked({"ids": PerToken(0, VOCAB - 1, dtype=int)}, output="token", layout="packed", name="sft.collator")(
    trl_offline.sft_collator
)
gate.masked(SEQUENCE, output={"metrics": "metric"}, also="gaps-inert", name="sft.metrics")(
    trl_offline.sft_metrics
)

# DPO, KTO and reward modelling. No row of their data is idle, and only an epoch's last micro-batch is short.
preferences = partial(trainers_loss, skip="idle-row-inert", even_parts=True)
# These read only each side's summed log-probability, so one target adds them up, as TRL can.
OF_SUMS = [
    "hinge",
    "exo_pair",
    "nca_pair",
    "robust",
    "bco_pair",
    "sppo_hard",
    "apo_zero",
    "apo_down",
    "discopop",
]
DPO = {name: {"loss_types": [name]} for name in ("sigmoid", "sigmoid_norm", "ipo", "sft", "udpo")} | {
    "others": {"loss_types": OF_SUMS},
    "aot": {"loss_types": ["aot", "aot_unpaired"]},
    "ld_alpha": {"loss_types": ["sigmoid"], "ld_alpha": 0.5},
    "use_weighting": {"loss_types": ["sigmoid"], "use_weighting": True},
}
PAIR = sequence("chosen", "chosen_ids", "chosen") | sequence("rejected", "rejected_ids", "rejected")
for name, settings in DPO.items():
    split = {"ranks": None} if name == "aot" else {"also": "split-adds-up"}
    declare = preferences(PAIR, grad=["chosen", "rejected"], name=f"dpo.{name}", **split)
    declare(partial(trl_offline.dpo, settings))

for loss_type in ("kto", "apo_zero_unpaired"):
    inputs = {**SEQUENCE, "label": PerRow(0, 1, dtype=int)}
    declare = preferences(inputs, grad="hidden", also="split-adds-up", name=f"kto.{loss_type}")
    declare(partial(trl_offline.kto, loss_type))
gate.known("masked.split-adds-up", "TRL documents that it estimates the KL per micro-batch", target="kto.kto")

inputs = dict.fromkeys(("chosen", "rejected", "margin"), PerRow())
preferences(inputs, grad=["chosen", "rejected"], also="split-adds-up")(trl_offline.reward)

# Tensor utilities.
LOGITS = {"logits": PerToken(shape=(VOCAB,))}
LABELLED = {**LOGITS, "ids": PerToken(0, VOCAB - 1, dtype=int)}
of_logits = partial(gate.masked, grad="logits", also="row-alone")
of_logits(LABELLED, output="token")(trl_tensors.selective_log_softmax)
of_logits(LABELLED, output=("token", "token", "row", "row"))(trl_tensors.selective_log_softmax_and_entropy)
of_logits(LOGITS, output="token")(trl_tensors.entropy_from_logits)

VALUES = {"values": PerToken()}
gate.masked(VALUES, output="row", also=["left-padding-inert", "row-alone"])(trl_tensors.flush_left)
for side in ("left", "right"):
    gate.masked(VALUES, output="row", layout="packed", name=f"pad.{side}")(partial(trl_tensors.pad, side))
gate.masked(VALUES, output="scalar", also="gaps-inert", min_tokens=2)(trl_tensors.nan_statistics)
