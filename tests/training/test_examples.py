import re
import runpy
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from tests.training.alone import TOLERANCE, assert_close

POLICY_GRADIENT = str(Path(__file__).parents[2] / "examples" / "policy_gradient.py")


def test_the_policy_gradient_example_raises_its_reward(monkeypatch, capsys):
    pytest.importorskip("transformers")
    monkeypatch.setattr("sys.argv", ["policy_gradient.py", "--steps", "8"])
    runpy.run_path(POLICY_GRADIENT, run_name="__main__")
    rewards = [float(reward) for reward in re.findall(r"reward ([\d.]+)", capsys.readouterr().out)]
    # Chance is 0.5, and the mean of a step's 256 tokens has a standard error of 0.03.
    assert rewards[0] < 0.6
    assert rewards[-1] > 0.7


def test_it_gets_the_same_gradient_when_a_group_does_not_fit(make_model, capsys):
    def gradient(limit_bytes):
        model = make_model(vocab_size=64, eos_token_id=None)
        runpy.run_path(POLICY_GRADIENT)["train"](model, 1, limit_bytes)
        return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])

    assert_close(gradient(limit_bytes=500_000), gradient(limit_bytes=None))
    tight, roomy = capsys.readouterr().out.splitlines()
    assert tight.endswith(str([1] * 32))
    assert roomy.endswith(str([8] * 4))


@pytest.fixture(scope="module")
def with_trl(run_ranks):
    """In processes of their own, because TRL and accelerate keep global state."""
    if not find_spec("trl"):
        pytest.skip("needs trl")
    return {size: run_ranks("trl_script.py", size) for size in (1, 2)}


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("scenario", ["reference model", "adapter"])
def test_the_trl_example_gives_trls_log_probabilities_entropies_and_update(with_trl, scenario, size):
    for outcome in with_trl[size][scenario]:
        assert outcome["error"] <= TOLERANCE
        assert outcome["update error"] <= TOLERANCE
        assert ("DistributedDataParallel" in outcome["models"]) == (size > 1)


def test_that_holds_with_padding_on_both_sides_and_in_mixed_precision(with_trl):
    assert with_trl[1]["adapter"][0]["padded"]
    (outcome,) = with_trl[1]["bfloat16"]
    assert TOLERANCE < outcome["error"] <= 8 * torch.finfo(torch.bfloat16).eps


@pytest.mark.parametrize("size", [1, 2])
def test_its_micro_batches_hold_whole_groups(with_trl, size):
    """Each has eight rows, in groups of four."""
    for outcome in with_trl[size]["reference model"]:
        assert outcome["prompt counts"] == [2] * 4
        assert outcome["warnings"] == []


@pytest.mark.parametrize(
    "setting", ["top_entropy_quantile", "steps_per_generation", "loss_type", "entropy_coef"]
)
def test_where_the_order_of_rows_counts_it_keeps_trls_and_says_so(with_trl, setting):
    (outcome,) = with_trl[1][setting]
    assert outcome["update error"] <= TOLERANCE
    (warning,) = outcome["warnings"]
    assert warning.startswith(f"with {setting}=")


def test_it_names_the_setting_with_which_a_model_with_experts_trains(with_trl):
    assert "pass GRPOConfig(router_aux_loss_coef=0.0)" in with_trl[1]["experts"][0]
    assert with_trl[1]["experts, no router's loss"][0] <= TOLERANCE


def test_it_trains_without_sharing_prefixes(with_trl):
    assert with_trl[1]["unshared"][0] <= TOLERANCE


def test_it_refuses_another_release_of_trl(with_trl):
    assert "TRL 1.20, but 1.21.0 is installed" in with_trl[1]["another release"][0]


def test_it_raises_its_reward(with_trl):
    (rewards,) = with_trl[1]["rewards"]
    assert rewards[0] < 0.5
    assert rewards[-1] > 0.6


def test_it_refuses_inputs_that_it_would_ignore(with_trl):
    assert with_trl[1]["images"] == ["ValueError: PackedGRPOTrainer does not support pixel_values"]
    assert "`forward` has been replaced" in with_trl[1]["float32 head"][0]
