"""Saving and loading what was learned, and observations that are refused."""

import copy
import json
import math
from dataclasses import replace

import pytest

from bystander.accelerated import ModelShape, Planner, Request

REQUESTS = [Request([1, 2, 3], [1, 2, 3]), Request([1, 2], hidden_states=True, no_grad=True)]


@pytest.fixture(params=["fitted", "art"])
def planner(request, shape):
    planner = Planner(shape, pricing=request.param)
    planner.observe(planner.plan(REQUESTS), 50_000, 7_000)
    return planner


def test_loaded_state_prices_and_goes_on_learning_alike(planner, rng, draw_mix):
    plans = [planner.plan(draw_mix()) for _ in range(20)]
    for plan in plans[:10]:
        planner.observe(plan, rng.randrange(10**6), rng.choice((None, rng.randrange(10**6))))
    loaded = Planner(planner.shape, pricing=planner.pricing)
    loaded.observe(plans[0], 10**12)
    loaded.load_state_dict(json.loads(json.dumps(planner.state_dict())))
    for plan in plans:
        assert loaded.price(plan) == planner.price(plan)
        for each in (loaded, planner):
            each.observe(plan, 123_456, 789)
    assert loaded.state_dict() == planner.state_dict()


@pytest.mark.parametrize("bad", [-1, math.nan, math.inf, "1", True])
def test_a_bad_observation_is_named_and_teaches_nothing(planner, bad):
    before, plan = planner.state_dict(), planner.plan(REQUESTS)
    with pytest.raises(ValueError, match="peak_bytes"):
        planner.observe(plan, bad, 10**9)
    with pytest.raises(ValueError, match="retained_bytes"):
        planner.observe(plan, 10**9, bad)
    assert planner.state_dict() == before


def places(value, path=()):
    yield path
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield from places(value[key], (*path, key))


@pytest.mark.parametrize("junk", [-1, math.nan, {"x": 1}])
def test_damage_anywhere_in_the_state_is_refused_and_changes_nothing(planner, junk):
    state = planner.state_dict()
    target = Planner(planner.shape, pricing=planner.pricing)
    target.observe(target.plan(REQUESTS[:1]), 999)
    before = target.state_dict()
    for *path, last in list(places([state]))[1:]:
        holder = damaged = [copy.deepcopy(state)]
        for key in path:
            holder = holder[key]
        holder[last] = junk
        with pytest.raises(ValueError, match="cannot load the planner state"):
            target.load_state_dict(damaged[0])
        assert target.state_dict() == before


def test_state_that_was_learned_before_the_shape_had_its_experts_loads(planner, shape):
    with_experts = replace(shape, num_experts=8, experts_per_token=2, expert_size=4)
    loaded = Planner(with_experts, pricing=planner.pricing)
    loaded.load_state_dict(planner.state_dict())
    cost = loaded.lower_bound(REQUESTS)
    assert cost.trusted and cost.required_bytes >= 50_000


def test_state_of_another_set_up_or_format_is_refused(planner, shape):
    state, other_pricing = planner.state_dict(), "art" if planner.pricing == "fitted" else "fitted"
    for target, message in (
        (Planner(shape, tp=2, pricing=planner.pricing), "tp 1, not 2"),
        (Planner(ModelShape(16, 4, 32, 2), pricing=planner.pricing), "shape"),
        (Planner(shape, pricing=other_pricing), "pricing"),
    ):
        with pytest.raises(ValueError, match=f"learned with {message}"):
            target.load_state_dict(state)
    with pytest.raises(ValueError, match="format 2, and this version reads 1"):
        planner.load_state_dict({"format": 2})
