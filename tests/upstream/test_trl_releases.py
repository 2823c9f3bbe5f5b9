"""The masked laws on real TRL wheels. The shrunk case is then given to TRL's own function."""

import math
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch

from .engines import Edit, planted
from .masked_helpers import broken_laws, each_of, fixed_case, functions, right_padded, seeds, tensors

pytestmark = pytest.mark.download


def luspo(version, case, padding):
    file, batch = (
        "trl/trainer/grpo_trainer.py",
        tensors(case, right_padded(case, padding), per_row=["advantages"]),
    )
    compute_loss = functions("trl", version, file, "_compute_loss", nanmin=MagicMock(), nanmax=MagicMock())
    trainer = MagicMock(loss_type="luspo", importance_sampling_level="sequence", beta=0.04, use_vllm=False)
    trainer.configure_mock(epsilon_low=0.2, epsilon_high=0.2, current_gradient_accumulation_steps=1)
    trainer.configure_mock(top_entropy_quantile=1.0, off_policy_mask_threshold=None)
    trainer.configure_mock(aux_loss_enabled=False, _entropy_bonus_enabled=False)
    trainer.args.configure_mock(delta=None, use_bias_correction_kl=False)
    trainer.accelerator.reduce = lambda value, reduction: value
    trainer._get_per_token_logps_and_entropies.return_value = (batch["logps"], batch["logps"], None)
    inputs = dict.fromkeys(("prompt_ids", "prompt_mask", "completion_ids", "completion_mask"), batch["mask"])
    inputs |= {"old_per_token_logps": batch["old_logps"], "ref_per_token_logps": batch["ref_logps"]}
    return compute_loss["_compute_loss"](trainer, None, inputs | {"advantages": batch["advantages"]})


@pytest.mark.parametrize("number", seeds(id="seed", in_ci=True))
def test_luspo_no_longer_counts_the_padding(report, number):
    case = fixed_case(report, "trl", "1.9.2", "1.10.0", "_compute_loss.luspo", "padding-inert", number)
    assert not torch.allclose(luspo("1.9.2", case, 0), luspo("1.9.2", case, case["padding"]))
    assert torch.allclose(luspo("1.10.0", case, 0), luspo("1.10.0", case, case["padding"]))


@pytest.mark.findings
def test_the_findings_in_the_manual(report, seed):
    idle = "grpo dr_grpo sapo luspo vespo.metrics dapo.sequence.metrics dapo.sequence_mask.metrics"
    assert broken_laws(report, "trl==1.20.0", seed) == {
        *each_of(idle, "idle-row-inert", prefix="_compute_loss."),
        *each_of("_compute_loss.dapo.entropy_coef dpo.sft", "split-adds-up", "ranks-agree"),
        *each_of("_compute_loss.bnpo", "split-adds-up (known)", "ranks-agree (known)"),
        "_compute_loss.dapo.top_entropy_quantile split-adds-up",
        "rloo idle-row-inert",
        "kto.kto split-adds-up (known)",
    }


REAL_STEP = ("--gate", Path(__file__).with_name("gates") / "trl_step_gate.py", "--examples", 6)


@pytest.mark.findings
def test_a_real_step_keeps_every_law(report):
    results = report("check", "trl==1.20.0", *REAL_STEP, expect=0)["results"]
    assert [each["status"] for each in results] == ["held"] * 4


@pytest.mark.findings
def test_a_real_step_shows_a_loss_that_ignores_the_number_of_ranks(report, here):
    scaling = "loss = loss * (self.accelerator.num_processes // self.get_tp_size())"
    copy = planted(
        "trl==1.20.0", [Edit("update", "ranks-agree", "trainer/sft_trainer.py", scaling, "pass")], here
    )
    (result,) = report("check", copy, *REAL_STEP, "--law", "masked.ranks-agree", expect=1)["results"]
    assert result["failure"]["way"] == "value"


def newest(kind, **settings):
    """A trainer of 1.20.0 on one rank, with its own `_compute_loss` and every extra off."""
    names = ("_compute_loss", "get_high_entropy_mask", "get_gamma_weights")
    extremes = dict.fromkeys(("nanmin", "nanmax"), torch.sum)
    own = functions("trl", "1.20.0", f"trl/trainer/{kind}_trainer.py", *names, math=math, **extremes)
    trainer = MagicMock(epsilon_low=0.2, epsilon_high=0.2, beta=0.0, importance_sampling_level="token")
    trainer.configure_mock(top_entropy_quantile=1.0, off_policy_mask_threshold=None, use_vllm=False)
    trainer.configure_mock(aux_loss_enabled=False, _entropy_bonus_enabled=False, use_adaptive_entropy=False)
    trainer.configure_mock(current_gradient_accumulation_steps=1, _metrics={"train": defaultdict(list)})
    trainer.args.configure_mock(delta=None, steps_per_generation=1)
    trainer.accelerator.configure_mock(num_processes=1, device="cpu")
    for collective in ("gather", "gather_for_metrics", "reduce", "pad_across_processes"):
        setattr(trainer.accelerator, collective, lambda value, **_: value)
    trainer.configure_mock(**settings)
    for name in own.keys() & names:
        is_static = name == "get_gamma_weights"
        setattr(trainer, name, own[name] if is_static else own[name].__get__(trainer))
    return trainer


def online_loss(trainer, mask, entropies=None, advantage=1.0, **given):
    mask = torch.tensor(mask)
    logps = torch.zeros(mask.shape)
    entropies = torch.tensor(entropies) if entropies else logps
    trainer._get_per_token_logps_and_entropies.return_value = (logps, entropies, None)
    inputs = dict.fromkeys(("prompt_ids", "prompt_mask", "completion_ids", "completion_mask"), mask)
    inputs |= {"old_logps": logps[:, 0], "num_items_in_batch": torch.tensor(1.0)}
    inputs["advantages"] = advantage * mask.any(1)
    return trainer._compute_loss(None, inputs | given).item()


@pytest.mark.parametrize("kind", ["grpo", "rloo"])
def test_a_masked_completion_halves_the_loss(kind):
    assert [online_loss(newest(kind, loss_type="grpo"), mask) for mask in ([[1]], [[1], [0]])] == [-1, -0.5]


def test_a_masked_completion_halves_a_metric_of_sequences():
    trainer = newest("grpo", loss_type="dapo", importance_sampling_level="sequence")
    for mask in ([[1, 1]], [[1, 1], [0, 0]]):
        online_loss(trainer, mask, advantage=-1.0, old_per_token_logps=torch.ones(len(mask), 2))
    assert trainer._metrics["train"]["clip_ratio/low_mean"] == [1, 0.5]


def test_a_masked_completion_enters_vespos_mean_weight():
    """Its own weight is 1, since it has no token that moved."""
    trainer = newest("grpo", loss_type="vespo")
    trainer.args.configure_mock(vespo_k_pos=2.0, vespo_lambda_pos=3.0, vespo_k_neg=3.0, vespo_lambda_neg=2.0)
    for mask in ([[1, 1]], [[1, 1], [0, 0]]):
        online_loss(trainer, mask, old_per_token_logps=torch.ones(len(mask), 2))
    alone, beside_a_masked_one = trainer._metrics["train"]["vespo/phi_seq_mean"]
    assert alone < 0.5
    assert beside_a_masked_one == pytest.approx((alone + 1) / 2)


def test_a_masked_completion_enters_the_mean_ratio_of_vllms_correction():
    """Its own ratio is 1."""
    trainer = newest("grpo", loss_type="dapo", use_vllm=True, vllm_importance_sampling_mode="sequence_mask")
    trainer.configure_mock(vllm_importance_sampling_clip_min=None, vllm_importance_sampling_clip_max=3.0)
    for mask in ([[1, 1]], [[1, 1], [0, 0]]):
        online_loss(trainer, mask, sampling_per_token_logps=torch.ones(len(mask), 2))
    means = trainer._metrics["train"]["sampling/importance_sampling_ratio/mean"]
    assert means == pytest.approx([math.exp(-2), (math.exp(-2) + 1) / 2])


def test_the_entropy_bonus_is_a_mean_of_each_micro_batch():
    trainer = newest("grpo", loss_type="dapo", _entropy_bonus_enabled=True, entropy_coef=1.0)
    mask, entropies = [[1, 0], [1, 1]], [[3.0, 0.0], [0.0, 0.0]]
    whole = online_loss(trainer, mask, entropies, advantage=0.0)
    trainer.current_gradient_accumulation_steps = 2
    parts = [online_loss(trainer, [mask[row]], [entropies[row]], advantage=0.0) for row in (0, 1)]
    assert (whole, sum(parts)) == (-1, -1.5)


def test_the_entropy_quantile_is_that_of_each_micro_batch():
    kept, entropies = newest("grpo").get_high_entropy_mask, torch.tensor([[1.0], [2.0]])
    assert kept(entropies, torch.ones(2, 1), 0.5).tolist() == [[False], [True]]
    assert kept(entropies[:1], torch.ones(1, 1), 0.5).tolist() == [[True]]


def test_dpos_sft_term_is_a_mean_of_each_micro_batch():
    def loss(logps, scored):
        """Each rejected completion is the same as the chosen one."""
        trainer = newest("dpo", loss_types=["sft"], loss_weights=[1.0], ld_alpha=None, use_weighting=False)
        trainer.configure_mock(f_divergence_type="reverse_kl", _total_train_tokens=0, _tp_size=1)
        logps, mask = torch.tensor(logps * 2), torch.tensor(scored * 2)
        outputs = SimpleNamespace(log_probs=logps, entropy=logps, mean_logits=logps, is_top1=logps == 0)
        inputs = dict.fromkeys(("input_ids", "attention_mask", "completion_mask"), mask)
        inputs |= dict.fromkeys(("ref_chosen_logps", "ref_rejected_logps"), torch.zeros(len(scored)))
        return trainer._compute_loss(lambda **_: outputs, inputs, False).item()

    logps, scored = [[-3.0, 0.0], [0.0, 0.0]], [[0, 1, 0], [0, 1, 1]]
    assert loss(logps, scored) == 1
    assert (loss(logps[:1], scored[:1]) + loss(logps[1:], scored[1:])) / 2 == 1.5
