"""The masked laws on real TRL wheels. The shrunk case is then given to TRL's own function, by hand."""

from unittest.mock import MagicMock

import pytest
import torch

from .masked_helpers import broken_laws, fixed_case, functions, right_padded, seeds, tensors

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
    diluted = {f"_compute_loss.{name} idle-row-inert" for name in ("grpo", "dr_grpo", "sapo", "luspo")}
    assert broken_laws(report, "trl==1.20.0", seed) == diluted | {"_compute_loss.bnpo split-adds-up (known)"}
