"""The masked laws on real verl wheels. Each shrunk case is then given to verl's own function, by hand."""

from types import SimpleNamespace

import pytest
import torch

from .masked_helpers import broken_laws, fixed_case, functions, right_padded, seeds, tensors

pytestmark = pytest.mark.download


def verl(version):
    helpers = ("masked_sum", "masked_mean", "masked_var", "masked_whiten", "clip_by_value")
    functional = functions("verl", version, "verl/utils/torch_functional.py", *helpers)
    algorithms = ("agg_loss", "compute_gae_advantage_return", "compute_value_loss")
    file = "verl/trainer/ppo/core_algos.py"
    return SimpleNamespace(
        **functions("verl", version, file, *algorithms, verl_F=SimpleNamespace(**functional))
    )


def masked_mean(version, case):
    masks = right_padded(case, 1)
    (wild,) = (float(value["float"]) for value in case["wild"]["values"])
    batches = (tensors(case, masks), tensors(case, masks, {"values": [wild]}))
    return [verl(version).verl_F.masked_mean(batch["values"], batch["mask"]) for batch in batches]


def gae(version, case):
    gapped = [
        [on for token in range(length) for on in [0] * gaps.count(token) + [1]]
        for length, gaps in zip(case["lengths"], case["gaps"], strict=True)
    ]
    gapped = [mask + [0] * (max(map(len, gapped)) - len(mask)) for mask in gapped]
    found = []
    for masks in ([sorted(mask, reverse=True) for mask in gapped], gapped):
        batch = tensors(case, masks, {"values": [0.0]})
        arguments = (batch["token_level_rewards"], batch["values"], batch["mask"], 0.9, 0.8)
        found.append(
            torch.stack(verl(version).compute_gae_advantage_return(*arguments))[:, batch["mask"] == 1]
        )
    return found


def agg_loss(mode):
    def call(version, case):
        masks = right_padded(case)
        batches = (tensors(case, masks), tensors(case, [*masks, [0] * len(masks[0])]))
        return [verl(version).agg_loss(batch["loss"], batch["mask"], mode) for batch in batches]

    return call


def value_loss(version, case):
    batch = tensors(case, right_padded(case))
    counts = {"batch_num_tokens": sum(case["lengths"])} if version == "0.9.0" else {}

    def loss(rows):
        inputs = (batch[name][rows] for name in ("vpreds", "returns", "values", "mask"))
        return verl(version).compute_value_loss(*inputs, 0.5, **counts)[0]

    return loss([0, 1]), loss([0]) + loss([1])


FAULTS = {
    "masked_mean": ("wild-values-inert", "0.4.1", "0.5.0", masked_mean),
    "compute_gae_advantage_return": ("gaps-inert", "0.4.1", "0.5.0", gae),
    "agg_loss.seq-mean-token-mean": ("idle-row-inert", "0.6.0", "0.6.1", agg_loss("seq-mean-token-mean")),
    "agg_loss.seq-mean-token-sum": ("idle-row-inert", "0.6.0", "0.6.1", agg_loss("seq-mean-token-sum")),
    "compute_value_loss": ("split-adds-up", "0.8.0", "0.9.0", value_loss),
}


@pytest.mark.parametrize(
    ("target", "number"),
    [each for name in FAULTS for each in seeds(name, id=name, in_ci=name.endswith("token-mean"))],
)
def test_a_fault_is_found_and_its_fix_proved(report, target, number):
    law, old, new, by_hand = FAULTS[target]
    case = fixed_case(report, "verl", old, new, target, law, number)
    assert not torch.allclose(*by_hand(old, case), rtol=1e-3)
    assert torch.allclose(*by_hand(new, case))


@pytest.mark.findings
def test_the_findings_in_the_manual(report, seed):
    assert broken_laws(report, "verl==0.9.1", seed) == {
        "compute_gpg_outcome_advantage idle-row-inert",
        "compute_grpo_passk_outcome_advantage idle-row-inert",
        "compute_policy_loss_geo_mean idle-row-inert",
        "agg_loss.seq-mean-token-sum-norm padding-inert (known)",
        "compute_optimal_token_baseline_advantage gaps-inert (known)",
        "compute_policy_loss_clip_cov row-order-free (known)",
        "compute_policy_loss_clip_cov split-adds-up (known)",
        "compute_policy_loss_kl_cov split-adds-up (known)",
        "compute_policy_loss_geo_mean split-adds-up (known)",
    }


def test_a_mode_that_a_release_lacks_is_unsupported(report):
    targets = ("--target", "agg_loss.token-*", "--target", "*grpo_vectorized*")
    results = report("check", "verl==0.6.0", *targets, "--law", "*.padding-inert", expect=0)["results"]
    assert {each["target"]: each["status"] for each in results} == {
        "agg_loss.token-mean": "held",
        "agg_loss.token-sum": "unsupported",
        "compute_grpo_vectorized_outcome_advantage": "held",
    }
