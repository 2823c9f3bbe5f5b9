"""Edits to a copy of a trainer that its gate would misjudge if it called the project more simply."""

import pytest

from .masked_helpers import edited_copy

pytestmark = [pytest.mark.download, pytest.mark.findings]

VERSIONS = {
    "liger-kernel": "0.8.7",
    "openrlhf": "0.11.2",
    "speechbrain": "1.1.2",
    "trl": "1.20.0",
    "verl": "0.9.1",
}
SCALED, NOT_SCALED = "loss_is_scaled_for_ga = True", "loss_is_scaled_for_ga = False"
CORE_ALGOS = "verl/trainer/ppo/core_algos.py"
MISTAKES = {
    "_compute_loss.dapo split-adds-up": ("trl/trainer/grpo_trainer.py", SCALED, NOT_SCALED),
    "dpo.sigmoid split-adds-up": ("trl/trainer/dpo_trainer.py", NOT_SCALED, SCALED),
    "grpo_loss.dapo ranks-agree": ("liger_kernel/ops/grpo_loss.py", " / world_size", ""),
    "fused_linear_score_centering ranks-agree": (
        "liger_kernel/ops/fused_linear_score_centering.py",
        " / world_size",
        "",
    ),
    "grpo_loss.dapo.sequence values-inert": (
        "liger_kernel/ops/grpo_loss.py",
        "(log_ratio * mask)",
        "log_ratio",
    ),
    "fused_linear_grpo.dapo.sequence values-inert": (
        "liger_kernel/chunked_loss/grpo_loss.py",
        "(log_ratio * attention_mask)",
        "log_ratio",
    ),
    "fused_linear_dpo.sigmoid micro-batch-size-free": (
        "liger_kernel/chunked_loss/dpo_loss.py",
        "n_pairs = full_target.shape[0] // 2",
        "n_pairs = len(chosen_logps)",
    ),
    "fused_linear_kto micro-batch-size-free": (
        "liger_kernel/chunked_loss/kto_loss.py",
        "full_target.shape[0]",
        "len(losses)",
    ),
    "advantages.rloo row-alone": (
        "openrlhf/trainer/ppo_utils/experience_maker.py",
        "rewards[indices] = raw_rewards",
        "rewards = raw_rewards[indices]",
    ),
    "policy_losses.ranks ranks-agree": (
        CORE_ALGOS,
        "**config.global_batch_info",
        '**config.global_batch_info | {"dp_size": 1}',
    ),
    "compute_policy_loss_bypass_mode.reinforce split-adds-up": (
        CORE_ALGOS,
        "\n        **config.global_batch_info,\n",
        "\n",
    ),
    "sft.collator row-alone": (
        "trl/trainer/sft_trainer.py",
        'output["labels"][output["position_ids"] == 0] = -100',
        'output["labels"][:, 0] = -100',
    ),
    "compute_policy_loss_clip_cov padding-inert": (
        CORE_ALGOS,
        "clip_cov_ratio * response_mask.sum().item()",
        "clip_cov_ratio * response_mask.numel()",
    ),
    "ctc_loss_kd split-adds-up": (
        "speechbrain/nnet/losses.py",
        "np.array(pred_len_list)",
        "np.full(len(pred_len_list), max_pred_len)",
    ),
    "si_snr_loss.exact padding-inert": (
        "speechbrain/nnet/loss/si_snr_loss.py",
        "s_target**2",
        "y_true_batch[i] ** 2",
    ),
}


def edited(folder, file, edits):
    """A copy of the release that has this file."""
    package, _, inside = file.partition("/")
    project = package.replace("_", "-")
    in_the_file = [(inside, old, new) for old, new in edits.items()]
    return edited_copy(f"{project}=={VERSIONS[project]}", package, in_the_file, folder)


def search(target, law):
    return ("--target", target, "--law", f"masked.{law}", "--profile", "quick", "--seed", 0, "-n", 1)


@pytest.mark.parametrize("where", MISTAKES)
def test_a_mistake_gives_a_wrong_value(report, here, where):
    file, old, new = MISTAKES[where]
    copy = edited(here / "copy", file, {old: new})
    (result,) = report("check", copy, *search(*where.split()), expect=1)["results"]
    assert result["failure"]["way"] == "value"


def test_a_trainer_may_scale_its_own_loss_if_it_says_so(report, here):
    mean = "loss = per_sequence_loss.mean()"
    edits = {NOT_SCALED: SCALED, mean: f"{mean} / self.current_gradient_accumulation_steps"}
    copy = edited(here / "copy", "trl/trainer/rloo_trainer.py", edits)
    (result,) = report("check", copy, *search("rloo", "split-adds-up"), expect=0)["results"]
    assert result["status"] == "held"
