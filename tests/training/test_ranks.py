"""Real processes over gloo on loopback, and a one-rank NCCL group on a GPU."""

import pytest
import torch
import torch.distributed as dist

from bystander.accelerated import AdmissionError, ModelShape, Planner, Request


@pytest.fixture(scope="module", params=[2, 3])
def outcomes(request, run_ranks):
    """The last rank is the odd one out, and dies in the last scenario."""
    return run_ranks("rank_script.py", request.param, last_exit_code=9)


@pytest.mark.parametrize(
    ("scenario", "odd_widths"),
    [("fewer", [1, 1, 0]), ("only inactive", [4, 0, 0]), ("nothing", [0, 0, 0]), ("tight", [1] * 5)],
)
def test_uneven_ranks_run_the_same_number_of_waves(outcomes, scenario, odd_widths):
    *others, odd = outcomes[scenario]
    assert odd == odd_widths
    assert others == [[1, 4, 7] + [0] * (len(odd_widths) - 3)] * len(others)


@pytest.mark.parametrize("scenario", ["refused wave", "refused call"])
def test_all_ranks_refuse_with_the_figures_of_the_one_that_must(outcomes, scenario):
    for outcome in outcomes[scenario]:
        assert outcome.startswith("AdmissionError")
        assert "5,000 active tokens" in outcome


@pytest.mark.parametrize(
    ("scenario", "own_error"),
    [
        ("bad item", "ValueError"),
        ("bad call", "ValueError"),
        ("forward runs out of memory", "WaveMemoryError"),
        ("loop body raises", "ZeroDivisionError"),
    ],
)
def test_a_rank_that_fails_stops_the_others(outcomes, scenario, own_error):
    *others, odd = outcomes[scenario]
    assert odd.startswith(own_error)
    assert all(outcome.startswith(f"RankError: rank {len(others)} failed") for outcome in others)


def test_the_group_still_works_after_those_failures(outcomes):
    assert all(widths == [1, 4, 7] for widths in outcomes["again"])


def test_a_local_planner_needs_no_other_rank(outcomes):
    assert outcomes["local"][-1] == [1, 1]


def test_a_rank_that_dies_gives_the_others_an_error(outcomes):
    assert all(
        outcome.startswith("RankError") and "lost contact" in outcome for outcome in outcomes["dies"][:-1]
    )


@pytest.mark.gpu
def test_an_nccl_group_carries_waves_and_refusals(monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        planner = Planner(ModelShape(8, 4, 32, 2))
        items = [Request(torch.tensor([token, 1], device="cuda"), logits=True) for token in range(3)]
        assert [wave.indices for wave in planner.waves(items, 10**6)] == [(0,), (1,), (2,)]
        with pytest.raises(AdmissionError):
            planner.admit(items, 1)
        assert dist.group.WORLD._get_sequence_number_for_group() == 6
    finally:
        dist.destroy_process_group()
