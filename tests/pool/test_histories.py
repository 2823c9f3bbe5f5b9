"""The oracle, the generator's aim, case files, and how views are compared."""

import json
from collections import Counter, namedtuple
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import strategies as st

from bystander.harness import CannotRun
from bystander.harness.core.engine.codec import decode, encode
from bystander.harness.core.engine.inside.draws import Draws
from bystander.properties import Scope
from bystander.properties.kit.comparing import Tolerance
from bystander.properties.kit.outputs import exact_text, outputs_of
from bystander.properties.pool.cases import MAX_STEPS, Declaration, PoolHistory, roster_after
from bystander.properties.pool.comparing import differences_at, without_unseen_rounding
from bystander.properties.pool.playing import hard_states
from bystander.properties.pool.strategies import histories, large_histories
from bystander.reference.pool.projection import project
from tests.searching import operations


def shaped(slots=4, idle=True, pauses=True):
    return Declaration({"n": st.integers(0, 999)}, slots, idle, pauses)


def drawn(declaration, count, frugal=False):
    texts = []
    draws = Draws(histories(declaration, Scope(frugal)), "0", count, aimed=True)
    draws._run(0, texts.append)
    return [decode(declaration, text) for text in texts]


def differing(one, other, tolerance):
    """The names of the outputs."""
    found = differences_at(1, 0, outputs_of(one, "view"), outputs_of(other, "view"), tolerance)
    return [place.output for place in without_unseen_rounding(found, tolerance)]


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
    reached = Counter(state for case in cases for state in hard_states(case, slots))
    assert len(reached) == 6
    assert min(reached.values()) >= 15, reached
    assert 20 < max(max(roster_after(case.operations).steps.values()) for case in cases) <= MAX_STEPS
    assert sum(len({each["n"] for each in case.options.values()}) < len(case.options) for case in cases) > 50


@pytest.mark.parametrize("declaration", [shaped(), shaped(1, idle=False, pauses=False), shaped(100)])
def test_some_histories_have_over_64_joins_and_128_steps(declaration):
    cases = large_histories(declaration, Random(0), drawn(declaration, 5), apart=True).values()
    longest = max(map(declaration.require_takes, cases), key=lambda case: len(case.operations))
    assert len(longest.options) > 64
    assert sum(operation.kind == "step" for operation in longest.operations) > 128


def test_every_history_for_the_interpreter_fills_the_pool():
    assert all("a full pool" in hard_states(case, 3) for case in drawn(shaped(3), 14, frugal=True))


def test_a_pool_gets_no_pause_and_no_idle_member_unless_it_takes_them():
    cases = drawn(shaped(idle=False, pauses=False), 50)
    reached = {state for case in cases for state in hard_states(case, 4)}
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
    before = outputs_of(view, "view")
    buffer[1] = 1
    (changed,) = (name for name, value in outputs_of(view, "view").items() if value != before[name])
    assert changed.startswith("view['row'][0]")


@pytest.mark.parametrize(
    ("one", "other", "rtol", "same"),
    [
        (torch.tensor([torch.nan, -0.0]), torch.tensor([torch.nan, 0.0]), 0, True),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, 0, True),
        (1.0, 1.0 + 1e-15, 0, True),
        (1.0, 1.0 + 1e-12, 0, False),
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
    assert (not differing(one, other, Tolerance(rtol))) == same


def test_bitwise_views_may_not_differ_in_their_last_bit():
    assert differing(1.0, 1.0 + 3e-16, Tolerance(0.0, exact=True)) == ["view"]


def test_the_text_for_diff_tells_neighbouring_floats_apart():
    values = torch.tensor([0.1, 0.0])
    neighbours = [values, values.nextafter(torch.ones(2)), values * torch.tensor([1, -1])]
    assert len({exact_text(outputs_of(each, "view")) for each in neighbours}) == 3
