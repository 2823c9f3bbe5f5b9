"""The `fitted` pricing recovers from a cost that was paid once, and from no cost that recurs."""

import json
import random

import pytest
import torch

from bystander.accelerated import AdmissionError, ModelShape, Planner, Request

DECODER = ModelShape(896, 24, 151_936, 2)
GIB = 2**30


def row(tokens, first=0, **options):
    ids = torch.arange(first, first + tokens)
    return Request(ids, **(options or {"target_tokens": ids}))


def steady_bytes(tokens):
    return 200 * 2**20 + 1_400_000 * tokens


def required(planner, request):
    return planner.lower_bound([request]).required_bytes


def widths(planner, items, first_wave_bytes, *, forward_apart=False):
    found = []
    for wave in planner.waves(items, 10 * GIB):
        (plan,) = wave.admission.plans
        peak_bytes = steady_bytes(plan.packed_tokens)
        assert not wave.trusted or wave.required_bytes >= peak_bytes
        if forward_apart:
            planner.observe(plan, peak_bytes // 3)
        planner.observe(plan, peak_bytes + (0 if found else first_wave_bytes))
        found.append(len(wave.indices))
    return found


@pytest.mark.parametrize("forward_apart", [False, True])
@pytest.mark.parametrize("extra_gib", [1, 4, 6, 8])
def test_waves_widen_after_a_cost_in_the_first_wave_only(extra_gib, forward_apart):
    planner, items = Planner(DECODER), [row(512, first) for first in range(900 if extra_gib == 4 else 90)]
    found = widths(planner, items, extra_gib * GIB, forward_apart=forward_apart)
    assert min(found[6:-1]) >= 10
    assert required(planner, row(512)) >= steady_bytes(512) + extra_gib * GIB


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("mode", ["gradients", "both"])
def test_waves_widen_when_no_two_items_are_alike(seed, mode):
    rng = random.Random(seed)
    lengths = [512, *(rng.randint(400, 512) for _ in range(90))]
    items = [[row(length, first)] for first, length in enumerate(lengths)]
    if mode == "both":
        items = [
            [*item, row(16, first, hidden_states=True, no_grad=True)] for first, item in enumerate(items)
        ]
    assert max(widths(Planner(DECODER), items, 7 * GIB)) >= 10


def test_a_small_cost_is_told_from_the_steady_one_beside_it():
    planner = Planner(DECODER)
    for peak_bytes in (GIB - 1, *[0.55 * GIB] * 3):
        planner.observe(planner.plan([row(384)]), peak_bytes)
    assert required(planner, row(768)) <= 1.2 * GIB


def test_what_was_repeated_is_saved():
    planner, restored = Planner(DECODER), Planner(DECODER)
    for extra_bytes in (4 * GIB, 0, 0, 0):
        planner.observe(planner.plan([row(512)]), steady_bytes(512) + extra_bytes)
    restored.load_state_dict(json.loads(json.dumps(planner.state_dict())))
    assert required(restored, row(2048)) == required(planner, row(2048)) < 5 * GIB


@pytest.mark.parametrize(
    "peaks_gib", [(5,), (1, 5), (1, 5, 1), (1, 5, 1, 5, 1, 5, 1), (1, 1, 1, 5, 5), (1, 1, 1, 5, 4.5)]
)
def test_a_peak_that_recurs_or_may_be_a_backward_still_grows_in_proportion(peaks_gib):
    planner = Planner(DECODER)
    for peak_gib in peaks_gib:
        planner.observe(planner.plan([row(512)]), peak_gib * GIB)
    assert required(planner, row(2048)) >= 20 * GIB


def test_a_peak_seen_once_still_raises_the_work_just_below_it():
    planner = Planner(DECODER)
    for peak_gib in (1, 1, 1, 5):
        planner.observe(planner.plan([row(512)]), peak_gib * GIB)
    assert required(planner, row(384)) >= 0.75 * 5 * GIB


@pytest.mark.parametrize("no_grad", [False, True])
@pytest.mark.parametrize("tokens", [2000, 8000])
def test_a_costly_tiny_first_call_does_not_refuse_real_work(tokens, no_grad):
    planner = Planner(DECODER)
    planner.observe(planner.plan([row(16, top_k=1, no_grad=no_grad)]), 5 * 10**9)
    (wave,) = planner.waves([row(tokens, top_k=1, no_grad=no_grad)], 40 * 10**9)
    assert not wave.trusted
    assert wave.required_bytes >= required(Planner(DECODER), row(tokens, top_k=1, no_grad=no_grad))


def test_a_rate_beyond_belief_is_believed_once_two_sizes_show_it():
    planner = Planner(DECODER)
    for tokens in (16, 64):
        planner.observe(planner.plan([row(tokens)]), tokens * 300 * 10**6)
    assert required(planner, row(2000)) >= 2000 * 250 * 10**6


@pytest.mark.parametrize("outputs", [{"hidden_states": True}, {"top_k": 100}, {"top_k": 1}])
@pytest.mark.parametrize("sizes", [(256, 8192), (256, 512, 1024, 2048, 4096, 8192)])
def test_growth_is_not_charged_to_tokens_and_to_outputs_too(outputs, sizes):
    planner = Planner(DECODER)
    for tokens, peak_bytes in [(27, 35_600_000), *((size, 36_700 * size) for size in sizes)]:
        planner.observe(planner.plan([row(tokens, no_grad=True, **outputs)]), peak_bytes)
    assert 1 <= required(planner, row(32_768, no_grad=True, **outputs)) / (36_700 * 32_768) <= 1.25


def test_both_remedies_that_a_refusal_names_let_a_group_run():
    group = [row(2000, first) for first in range(8)]
    with pytest.raises(AdmissionError, match=r"as separate items, or turn on recomputation"):
        list(Planner(DECODER).waves([group], 10 * GIB))
    assert len(list(Planner(DECODER).waves(group, 10 * GIB))) == 8
    assert len(list(Planner(ModelShape(896, 24, 151_936, 2, recompute=True)).waves([group], 10 * GIB))) == 1


def test_the_first_gradient_of_all_the_experts_is_not_taken_for_a_rate():
    """Qwen3-30B-A3B's gradients take 57 GiB, and its activations 12 MB a token."""
    planner = Planner(ModelShape(2048, 48, 151_936, 2, num_experts=128, experts_per_token=8, expert_size=768))
    planner.observe(planner.plan([Request([1] * 500, top_k=1)]), 57 * GIB + 500 * 12 * 10**6)
    twice = planner.lower_bound([Request([1] * 1000, top_k=1)])
    assert 57 * GIB + 1000 * 12 * 10**6 <= twice.required_bytes <= 100 * GIB
