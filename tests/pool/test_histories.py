"""The oracle, the generator's aim, case files, and how views are compared."""

import json
from collections import Counter, namedtuple

import numpy as np
import pytest
import torch
from hypothesis import strategies as st

from bystander.harness import CannotRun
from bystander.harness.core.engine.codec import decode, encode
from bystander.harness.core.engine.draws import Draws
from bystander.properties import Scope
from bystander.properties.pool.cases import MAX_STEPS, PoolHistory, Shape, roster_after
from bystander.properties.pool.run import hard_states
from bystander.properties.pool.strategies import histories
from bystander.properties.pool.views import copy_of, difference, exact_text
from bystander.reference.pool.projection import project
from tests.searching import operations


def shaped(slots=4, idle=True, pauses=True):
    return type("History", (PoolHistory,), {"shape": Shape({"n": st.integers(0, 999)}, slots, idle, pauses)})


def drawn(case_type, count, frugal=False):
    texts = []
    Draws(histories(case_type, Scope(frugal)), "0", count, aimed=True)._run(
        0, lambda c: texts.append(encode(c))
    )
    return [decode(case_type, text) for text in texts]


def test_a_projection_keeps_one_members_operations_under_their_numbers():
    history = operations("join 0, join 1, step 1 0, step 1, pause 0, leave 1, join 0, step 0")
    own = operations("join 0, step 0, pause 0, join 0, step 0")
    assert project(history, 0) == dict(zip([1, 3, 5, 7, 8], own, strict=True))


def test_a_paused_member_joins_again_before_it_leaves():
    case = PoolHistory({0: {}, 1: {}}, operations("join 0, pause 0, join 1"))
    assert case.closed()[3:] == operations("leave 1, join 0, leave 0")


@pytest.mark.parametrize("slots", [4, 16])
def test_histories_reach_the_hard_states(slots):
    cases = drawn(shaped(slots), 100)
    reached = Counter(state for case in cases for state in hard_states(case))
    assert len(reached) == 6
    assert min(reached.values()) >= 15, reached
    assert 20 < max(max(roster_after(case.operations).steps.values()) for case in cases) <= MAX_STEPS
    assert sum(len({each["n"] for each in case.options.values()}) < len(case.options) for case in cases) > 50


def test_every_history_for_the_interpreter_fills_the_pool():
    assert all("a full pool" in hard_states(case) for case in drawn(shaped(3), 14, frugal=True))


def test_a_pool_gets_no_pause_and_no_idle_member_unless_it_takes_them():
    reached = {state for case in drawn(shaped(idle=False, pauses=False), 50) for state in hard_states(case)}
    assert "a full pool" in reached
    assert not reached & {"a return from a pause", "a member that was idle"}


@pytest.mark.parametrize(
    ("history", "problem"),
    [
        ("join 0, join 1, join 2", "has 2 slots"),
        ("join 0, pause 0", "has no pause"),
        ("join 0, join 1, step 0", "no idle members"),
        ("join 0, step 0 0", "each once"),
        ("join 0, step", "one member or more"),
        ("join 0, leave 0, step 0", "not in the pool"),
        ("join 0, leave 0, join 0", "joins twice"),
        ("join 0 1", "names one member"),
        ("join 0, swap 0", "an operation is"),
        ("join 0" + ", step 0" * 49, "48 steps"),
    ],
)
def test_an_edited_case_that_the_pool_does_not_take_is_refused(history, problem):
    listed = [[kind, *ids] for kind, ids in operations(history)]
    members = [{"id": id, "options": {"n": 0}} for id in {id for _, *ids in listed for id in ids}]
    with pytest.raises(CannotRun, match=problem):
        decode(shaped(2, idle=False, pauses=False), json.dumps({"members": members, "operations": listed}))


def test_a_case_for_other_options_is_refused():
    with pytest.raises(CannotRun, match="have the options n"):
        decode(shaped(), encode(PoolHistory({0: {"m": 1}}, operations("join 0"))))


@pytest.mark.parametrize("buffer", [torch.zeros(2), np.zeros(2), [0.0, 0.0], bytearray(2)], ids=type)
def test_a_copy_shares_nothing_with_its_buffer(buffer):
    view = {"row": namedtuple("Pair", "buffer size")(buffer, np.int64(2))}
    before = copy_of(view)
    buffer[1] = 1
    assert difference(before, copy_of(view), 0.0)[0].startswith("['row'][0]")


@pytest.mark.parametrize(
    ("one", "other", "rtol", "same"),
    [
        (torch.tensor([torch.nan, -0.0]), torch.tensor([torch.nan, 0.0]), 0, True),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, 0, True),
        (1.0, 1.0 + 1e-15, 0, False),
        (torch.tensor([1.0, torch.inf]), torch.tensor([1.000001, torch.inf]), 1e-5, True),
        (torch.tensor([1e-9, -1e9]), torch.tensor([2e-9, -1e9]), 1e-5, False),
        (float("inf"), 1e308, 0.5, False),
        (float("nan"), 0.0, 0.5, False),
        (10**6, 10**6 + 1, 0.5, False),
        (torch.zeros(1), torch.zeros(1, dtype=torch.bfloat16), 0, False),
        (torch.zeros(0, 2), torch.zeros(0, 3), 0, False),
        ([1], [1, 1], 0, False),
        (None, 0, 0, False),
    ],
)
def test_views_are_compared_by_value(one, other, rtol, same):
    assert (difference(copy_of(one), copy_of(other), rtol) is None) == same


def test_the_text_for_diff_tells_neighbouring_floats_apart():
    values = torch.tensor([0.1, 0.0])
    neighbours = [values, values.nextafter(torch.ones(2)), values * torch.tensor([1, -1])]
    assert len({exact_text(copy_of(each)) for each in neighbours}) == 3
