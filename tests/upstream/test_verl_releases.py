"""The masked laws on real verl wheels. Each shrunk case is then given to verl's own function."""

from collections import defaultdict
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from .masked_helpers import broken_laws, each_of, fixed_case, functions, right_padded, seeds, tensors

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
    law, old, new, directly = FAULTS[target]
    case = fixed_case(report, "verl", old, new, target, law, number)
    assert not torch.allclose(*directly(old, case), rtol=1e-3)
    assert torch.allclose(*directly(new, case))


@pytest.mark.findings
def test_the_findings_in_the_manual(report, seed):
    modes = "seq-mean-token-mean seq-mean-token-sum seq-mean-token-sum-norm"
    corrections = (
        "token token.normalized sequence sequence.normalized token_k1 seq_sum_k1 seq_mean_k3 seq_max_k2"
    )
    assert broken_laws(report, "verl==0.9.1", seed) == {
        *each_of(modes, "idle-row-inert", prefix="agg_loss."),
        *each_of(modes, "idle-row-inert", prefix="ppo_loss."),
        "value_loss.seq-mean-token-sum-norm idle-row-inert",
        *each_of("gspo sapo geo_mean bypass_mode", "idle-row-inert", prefix="compute_policy_loss_"),
        *each_of("geo_mean clip_cov kl_cov", "split-adds-up", prefix="compute_policy_loss_"),
        *each_of(corrections, "idle-row-inert", prefix="rollout_correction."),
        "compute_policy_loss_bypass_mode idle-part-inert",
        "compute_gpg_outcome_advantage idle-row-inert",
        "compute_grpo_passk_outcome_advantage idle-row-inert",
        "compute_optimal_token_baseline_advantage gaps-inert",
        "agg_loss.seq-mean-token-sum-norm padding-inert (known)",
    }


def test_a_mode_that_a_release_lacks_is_unsupported(report):
    targets = ("--target", "agg_loss.token-*", "--target", "*grpo_vectorized*")
    results = report("check", "verl==0.6.0", *targets, "--law", "*.padding-inert", expect=0)["results"]
    assert {each["target"]: each["status"] for each in results} == {
        "agg_loss.token-mean": "held",
        "agg_loss.token-sum": "unsupported",
        "compute_grpo_vectorized_outcome_advantage": "held",
    }


class Config(dict):
    __getattr__ = dict.get


def newest(name, file="core_algos.py"):
    older = verl("0.9.1")
    known = {"ActorConfig": Config, "AlgoConfig": str, "defaultdict": defaultdict}
    path = f"verl/trainer/ppo/{file}"
    return functions("verl", "0.9.1", path, name, verl_F=older.verl_F, agg_loss=older.agg_loss, **known)[name]


def policy_loss(name, mask, rows, tokens):
    """Of equal tokens, in a mini-batch of `rows` rows and `tokens` active tokens."""
    counts = {"global_batch_size": rows, "batch_num_tokens": tokens}
    config = Config(clip_ratio=0.2, tau_pos=1.0, tau_neg=1.05, policy_loss=Config(), global_batch_info=counts)
    mask = torch.tensor(mask, dtype=torch.bool)
    ones = torch.ones(mask.shape)
    return newest(f"compute_policy_loss_{name}")(-ones, -0.9 * ones, ones, mask, config=config)[0].item()


@pytest.mark.parametrize("name", ["sapo", "gspo", "geo_mean"])
def test_a_padding_row_halves_a_mean_over_rows(name):
    assert policy_loss(name, [[1], [0]], 2, 1) == pytest.approx(policy_loss(name, [[1]], 1, 1) / 2)


class Fields(dict):
    """In the place of a TensorDict whose rows are padded already."""

    def select(self, *names):
        return self

    def to_padded_tensor(self):
        return self


def engines_loss(name, mode, mask):
    """The engine's count of rows is the mini-batch's size, padding rows included."""
    own = verl("0.9.1")
    known = {
        "no_padding_2_padding": lambda values, data: values,
        "get_policy_loss_fn": lambda mode: newest(f"compute_policy_loss_{mode}"),
        "compute_value_loss": own.compute_value_loss,
        **dict.fromkeys(("Metric", "AggregationType"), MagicMock()),
        "masked_mean": own.verl_F.masked_mean,
    }
    loss = functions("verl", "0.9.1", "verl/workers/utils/losses.py", name, **known)[name]
    clips = dict.fromkeys(("clip_ratio", "clip_ratio_low", "clip_ratio_high", "cliprange_value"), 0.2)
    config = Config(clips, loss_agg_mode=mode, policy_loss={}, global_batch_info={})
    mask = torch.tensor(mask)
    ones = torch.ones(mask.shape)
    data = Fields(dp_size=1, batch_num_tokens=1, global_batch_size=len(mask), response_mask=mask)
    data.update(old_log_probs=-ones, advantages=ones, values=ones, returns=-ones)
    return loss(config, {"log_probs": -ones, "values": ones}, data)[0].item()


@pytest.mark.parametrize("name", ["ppo_loss", "value_loss"])
@pytest.mark.parametrize(
    ("mode", "share"),
    [
        ("token-mean", 1),
        ("seq-mean-token-mean", 0.5),
        ("seq-mean-token-sum", 0.5),
        ("seq-mean-token-sum-norm", 0.5),
    ],
)
def test_a_padding_row_halves_an_engines_mean_over_rows(name, mode, share):
    plain = engines_loss(name, mode, [[1]])
    assert plain != 0
    assert engines_loss(name, mode, [[1], [0]]) == pytest.approx(share * plain)


def test_two_micro_batches_double_geo_mean():
    whole, half = policy_loss("geo_mean", [[1], [1]], 2, 2), policy_loss("geo_mean", [[1]], 2, 2)
    assert half + half == pytest.approx(2 * whole)


def test_kl_cov_penalises_a_token_of_each_micro_batch():
    whole, half = policy_loss("kl_cov", [[1], [1]], 2, 2), policy_loss("kl_cov", [[1]], 2, 2)
    assert half + half - whole == pytest.approx(0.1 / 2, rel=1e-4)  # One more KL of 0.1, over two tokens.


def test_rollout_correction_refuses_a_micro_batch_of_padding_rows():
    """`compute_policy_loss_bypass_mode` begins with this call."""
    correct = newest("compute_rollout_correction_and_rejection_mask", "rollout_corr_helper.py")
    with pytest.raises(ValueError, match="at least one valid token"):
        correct(torch.zeros(1, 1), torch.zeros(1, 1), torch.zeros(1, 1))


def test_a_padding_row_dilutes_the_logged_perplexity():
    metrics = newest("compute_offpolicy_metrics", "rollout_corr_helper.py")
    logps, mask = torch.full((2, 1), -2.0), torch.tensor([[1], [0]])
    assert [metrics(logps[:rows], None, mask[:rows])["training_log_ppl"] for rows in (1, 2)] == [2, 1]


def test_a_padding_row_changes_gpg_and_stops_passk():
    rewards, mask = torch.tensor([[1.0], [3.0], [0.0]]), torch.tensor([[1], [1], [0]])
    plain, padded = ((rewards[:rows], mask[:rows], np.array(["a", "a", "pad"][:rows])) for rows in (2, 3))
    gpg, passk = newest("compute_gpg_outcome_advantage"), newest("compute_grpo_passk_outcome_advantage")
    assert [gpg(*batch)[0][1].item() for batch in (plain, padded)] == [1, 1.5]
    assert passk(*plain, config={})[0][1] > 0
    with pytest.raises(ValueError, match="at least 2 samples"):
        passk(*padded, config={})


def test_a_gap_moves_the_optimal_token_baseline():
    def second_rows_advantage(mask):
        mask = torch.tensor(mask)
        rewards, logps = mask * torch.tensor([[1.0], [3.0]]), torch.full(mask.shape, -2.0)
        estimator = newest("compute_optimal_token_baseline_advantage")
        return estimator(rewards, mask, np.array([0, 0]), logps, logps.exp())[0][1].sum().item()

    assert second_rows_advantage([[1, 0], [1, 0]]) == pytest.approx(1)
    assert second_rows_advantage([[1, 0], [0, 1]]) == pytest.approx(0, abs=1e-6)
