"""Ranks that share a model, over gloo on loopback, against one process that runs every row alone."""

import pytest
import torch

from tests.training.alone import TOLERANCE

WRAPPERS = ["ddp", "fsdp"]


@pytest.fixture(scope="module")
def seen(run_ranks):
    """What each rank saw in a scenario of shared_model_script.py."""
    pytest.importorskip("peft")
    return lambda scenario, size=2: run_ranks("shared_model_script.py", size)[scenario]


def assert_right(outcomes, tolerance=TOLERANCE):
    assert all(isinstance(each, dict) and each["error"] <= tolerance for each in outcomes), outcomes


@pytest.mark.parametrize("scenario", ["plain", "adapter as reference"])
@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("size", [2, 3])
def test_uneven_work_empty_waves_and_other_splits_give_the_mean_gradient(seen, size, wrapper, scenario):
    outcomes = seen(f"{wrapper}: {scenario}", size)
    assert_right(outcomes)
    first, *idle, last = (each["chunks"] for each in outcomes)
    assert (first, idle, last) == ([1, 1, 1, 2, 1], [[0] * 5] * (size - 2), [4, 1, 0, 0, 0])


@pytest.mark.parametrize(
    "scenario",
    [
        "tied, recomputed",
        "reentrant",
        "sharded reference",
        "unshared",
        "two RoPEs",
        "adapter, both with gradients",
        "plain backward",
        "own collective",
        "retry",
        "direct",
        "accumulated",
    ],
)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_other_models_and_loops(seen, wrapper, scenario):
    assert_right(seen(f"{wrapper}: {scenario}"))


@pytest.mark.parametrize(
    "scenario",
    [
        "ddp: unused",
        "ddp: bucket views",
        "fsdp: tail",
        "fsdp: tied tail",
        "fsdp: checkpoint_wrapper",
        "fsdp: root resharded",
        "fsdp: hybrid",
    ],
)
def test_the_wrappers_options(seen, scenario):
    assert_right(seen(scenario))


def test_the_mixed_precision_of_fully_shard_takes_effect(seen):
    outcomes = seen("fsdp: bfloat16")
    assert_right(outcomes, 8 * torch.finfo(torch.bfloat16).eps)
    assert all(each["error"] > TOLERANCE for each in outcomes)


def test_ddp_reduces_once_in_a_loop_through_its_hook_and_not_inside_no_sync(seen):
    assert_right(seen("ddp: each loop"))
    assert [each["reductions"] for each in seen("ddp: each loop")] == [2, 2]
    assert [each["reductions"] for each in seen("ddp: accumulated")] == [1, 1]


@pytest.mark.parametrize("option", ["", ", searched for", ", bucket views"])
def test_under_ddp_a_weight_in_no_ranks_loss_gets_no_gradient_and_does_not_decay(seen, option):
    both = ["spare", "lm_head.weight"]
    expected = {"without gradient": [both, ["spare"], both], "unmoved": ["spare"]}
    assert seen(f"ddp: left out{option}") == [expected] * 2


def test_all_ranks_repeat_the_trial_if_one_must(seen):
    assert seen("fsdp: hook on one rank") == [[1], [1]]


def test_the_example_keeps_its_ranks_alike_when_one_of_them_refuses_a_group(seen):
    first, second = seen("ddp: example")
    assert first["weights"] == second["weights"]
    assert first["printed"].endswith(f"{[1] * 32}\n")


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_bad_request_on_one_rank_stops_all_before_any_forward(seen, wrapper):
    other, odd = seen(f"{wrapper}: bad token")
    assert other.startswith("RankError")
    assert "input_tokens holds 99" in odd


@pytest.mark.parametrize(
    ("scenario", "cause"),
    [
        ("ddp: direct, no gradients", "use run_waves"),
        ("fsdp: direct, no gradients", "use run_waves"),
        ("ddp: local planner", "the planner's group must hold them all"),
        ("fsdp: local planner", "the planner's group must hold them all"),
        ("ddp: late backward", "would not be averaged"),
        ("fsdp: late backward", "must run before the loop moves on"),
        ("ddp: early update", "call optimizer.step() after the loop"),
        ("ddp: left early", "zero them before the next optimizer step"),
        ("ddp: static", "static_graph=True"),
        ("fsdp: hidden", "pass it as `forward` itself"),
        ("fsdp: no root", "its root must be too"),
    ],
)
def test_what_would_hang_or_part_the_ranks_is_named_on_each(seen, scenario, cause):
    assert all(cause in outcome for outcome in seen(scenario)), seen(scenario)
