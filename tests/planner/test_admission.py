"""Splits, refusals and waves."""

import math
import pickle
from unittest.mock import Mock

import pytest

from bystander.accelerated import AdmissionError, Planner, Request

PRICINGS = pytest.mark.parametrize("pricing", ["fitted", "art"])


def row(token, length=4):
    return Request([token] * length, hidden_states=True)


def taught(shape, pricing, requests, peak_bytes=100_000, retained_bytes=10_000):
    planner = Planner(shape, pricing=pricing)
    planner.observe(planner.plan(requests), peak_bytes, retained_bytes)
    return planner


@pytest.mark.parametrize("idle_when_taught", [1, 8001])
@pytest.mark.parametrize("idle_when_priced", [0, 1, 8001])
def test_an_inactive_row_never_moves_the_price_from_11_000(shape, idle_when_taught, idle_when_priced):
    planner = taught(shape, "art", [row(1, 8), Request([0] * idle_when_taught)], 10_000, 1_000)
    requests = [row(1, 8), Request([0] * idle_when_priced)]
    admission = planner.admit(requests, 20_000)
    assert (admission.required_bytes, admission.chunks) == (11_000, ((0, 1),))
    assert planner.price(planner.plan([row(1, 8)] * 8)).required_bytes == 88_000
    with pytest.raises(AdmissionError, match="requires 11,000 bytes"):
        planner.admit(requests, 5_000)


@PRICINGS
def test_each_byte_less_takes_the_next_rung_and_then_refuses(shape, pricing):
    requests = [row(token) for token in (5, 2, 4, 0, 3, 1)] + [Request([9] * 100)]
    planner = taught(shape, pricing, requests)
    available_bytes, chunk_counts = math.inf, []
    with pytest.raises(AdmissionError) as caught:
        while True:
            admission = planner.admit(requests, available_bytes)
            costs = [planner.price(plan) for plan in admission.plans]
            transients = [cost.required_bytes - cost.retained_bytes for cost in costs]
            assert transients == sorted(transients, reverse=True)
            assert admission.required_bytes == sum(cost.retained_bytes for cost in costs) + transients[0]
            assert sorted(index for chunk in admission.chunks for index in chunk) == list(range(7))
            assert planner.admit(requests, admission.required_bytes).chunks == admission.chunks
            chunk_counts.append(len(admission.chunks))
            available_bytes = admission.required_bytes - 1
    assert chunk_counts == [1, 2, 4, 6]
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.required_bytes, error.available_bytes) == (available_bytes + 1, available_bytes)
    assert (error.active_tokens, error.logical_tokens) == (24, 124)
    assert "24 active tokens of 124" in str(error)
    assert "bounded" in str(error)


@PRICINGS
def test_a_split_keeps_shared_prefixes_together_in_any_order(shape, pricing, rng):
    requests = [
        Request([prompt] * 20 + [ending], hidden_states=True) for prompt in (1, 2) for ending in range(3)
    ]
    rng.shuffle(requests)
    planner = taught(shape, pricing, requests)
    admission = planner.admit(requests, planner.lower_bound(requests).required_bytes - 1)
    assert [{requests[index].input_tokens[0] for index in chunk} for chunk in admission.chunks] == [
        {1},
        {2},
    ]
    for chunk, plan in zip(admission.chunks, admission.plans, strict=True):
        assert plan.to_bytes() == planner.plan(requests[index] for index in chunk).to_bytes()


@PRICINGS
def test_chunks_are_balanced_on_tokens_and_inactive_requests_go_with_the_first(shape, pricing):
    requests = [row(1, 12), row(2), row(3), row(4), Request([9] * 100)]
    planner = taught(shape, pricing, requests)
    admission = planner.admit(requests, planner.lower_bound(requests).required_bytes - 1)
    assert admission.chunks == ((0, 4), (1, 2, 3))


@PRICINGS
@pytest.mark.parametrize("bad", [-1, math.nan, "8GB", None, True])
def test_a_bad_budget_is_named(shape, pricing, bad):
    planner = Planner(shape, pricing=pricing)
    with pytest.raises(ValueError, match="available_bytes"):
        planner.admit([row(1)], bad)
    with pytest.raises(ValueError, match="available_bytes"):
        planner.waves([], bad)
    with pytest.raises(ValueError, match="available_bytes"):
        next(planner.waves([row(1)], lambda: bad))


@pytest.mark.parametrize(("pricing", "widths"), [("fitted", [1, 4, 16, 51]), ("art", [1, 8, 63])])
@pytest.mark.parametrize("idle", [0, 2], ids=["all-active", "with-inactive"])
def test_waves_grow_by_a_bounded_factor_as_they_are_observed(shape, pricing, widths, idle):
    planner = Planner(shape, pricing=pricing)
    items = [item for token in range(72) for item in [Request([1] * 99)] * idle + [row(token, 1)]] + [
        []
    ] * idle
    waves = []
    for wave in planner.waves(items, math.inf):
        planner.observe(wave.admission.plans[0], 1000 * wave.active_tokens)
        waves.append(wave)
    assert [wave.active_tokens for wave in waves] == widths
    assert [wave.trusted for wave in waves] == [False] + [True] * (len(widths) - 1)
    assert [index for wave in waves for index in wave.indices] == list(range(len(items)))
    assert sum(wave.logical_tokens for wave in waves) == 72 * (1 + 99 * idle)


@PRICINGS
def test_each_wave_is_the_widest_that_fits_and_is_trusted(shape, pricing, rng, draw_mix):
    items = [[*draw_mix(2), Request([1, 1, 0], logits=True)] for _ in range(10)]
    planner = Planner(shape, pricing=pricing)

    def cost(start, stop):
        return planner.lower_bound(request for item in items[start:stop] for request in item)

    for _ in range(12):
        start = rng.randrange(10)
        plan = planner.plan(request for item in items[start : start + rng.randint(1, 5)] for request in item)
        planner.observe(plan, plan.packed_tokens * rng.randint(500, 600))
    available_bytes = max(
        cost(start, start + width).required_bytes for start in range(10) for width in (1, 3)
    )
    for wave in planner.waves(items, available_bytes):
        start = wave.indices[0]
        costs = {stop: cost(start, stop) for stop in range(start + 1, 11)}
        fitting = [
            stop for stop, each in costs.items() if each.trusted and each.required_bytes <= available_bytes
        ]
        assert wave.indices[-1] + 1 == max(fitting, default=start + 1)
        assert wave.required_bytes == costs[wave.indices[-1] + 1].required_bytes


def test_the_budget_is_read_once_for_each_wave_and_a_lone_item_is_split_or_refused(shape):
    group = [row(1), row(2)]
    planner = taught(shape, "fitted", group)
    whole_bytes = planner.lower_bound(group).required_bytes
    budgets = iter([whole_bytes, whole_bytes - 1, 10])
    waves = planner.waves([group, [row(3), row(4)], [row(5), row(6)]], lambda: next(budgets))
    assert next(waves).admission.chunks == ((0, 1),)
    assert next(waves).admission.chunks == ((0,), (1,))
    with pytest.raises(AdmissionError, match=r"item 2 requires .* and 10 are available"):
        next(waves)


def test_an_inactive_item_joins_the_wave_of_the_active_one_before_it_or_the_first(shape):
    idle = Request([9])
    waves = list(Planner(shape).waves([idle, row(1), idle, row(2), idle, idle], math.inf))
    assert [wave.indices for wave in waves] == [(0, 1, 2), (3, 4, 5)]
    assert [wave.admission.chunks for wave in waves] == [((0, 1, 2),)] * 2


def test_a_call_costs_one_all_reduce_and_waves_one_each_and_two_more(shape):
    group = Mock(**{"name.return_value": "gloo", "size.return_value": 1, "rank.return_value": 0})
    planner = Planner(shape, group=group)
    planner.admit([row(1), row(2)], math.inf)
    assert group.allreduce.call_count == 1
    assert len(list(planner.waves([row(1), row(2), row(3)], math.inf))) == 3
    assert group.allreduce.call_count == 1 + 3 + 2


def test_no_items_give_no_wave_and_inactive_ones_a_free_wave(shape):
    assert list(Planner(shape).waves([], 0)) == []
    (wave,) = Planner(shape).waves([Request([1]), [], [Request([2, 3])]], 0)
    assert (wave.indices, wave.required_bytes, wave.logical_tokens) == ((0, 1, 2), 0, 3)
