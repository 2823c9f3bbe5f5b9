"""Plans for a model that shares no prefix: a group is its rows, each padded to the longest."""

import math
from collections import defaultdict
from dataclasses import replace

import pytest

from bystander.accelerated import Planner, Request
from bystander.accelerated.planner.accounting import is_active


@pytest.fixture
def unshared(shape):
    return replace(shape, share_prefixes=False)


@pytest.mark.parametrize("tp", [1, 4])
def test_a_group_is_priced_and_laid_out_as_whole_padded_rows(unshared, tp, draw_mix):
    planner, requests = Planner(unshared, tp), draw_mix(12)
    lengths = defaultdict(list)
    for request in filter(is_active, requests):
        lengths[request.checkpoint, not request.no_grad].append(len(request.input_tokens))
    expected = {group: math.ceil(len(each) * max(each) / tp) * tp for group, each in lengths.items()}

    plan = planner.plan(requests)
    assert {(each.checkpoint, each.grad_enabled): len(each.tokens) for each in plan.groups} == expected
    assert plan.packed_tokens == sum(expected.values())
    assert planner.lower_bound(requests) == planner.price(plan)
    assert planner.plan(reversed(requests)).to_bytes() == plan.to_bytes()
    for group in plan.groups:
        places = [place for rows in group.rows for place in rows.tolist()]
        assert sorted(places) == list(range(len(places)))
        for request, rows in zip(group.requests, group.rows, strict=True):
            assert group.tokens[rows].tolist() == request.input_tokens.tolist()
            assert group.parents[rows].tolist() == [-1, *rows[:-1].tolist()]


def taught(shape):
    """A token takes 1,000 bytes, and the fit adds 6%."""
    planner = Planner(shape)
    for length in (50, 400):
        planner.observe(planner.plan([Request([1] * length, top_k=1)]), 1000 * length, 1000 * length)
    return planner


def test_a_wave_ends_where_the_padding_would_not_fit(unshared):
    items = [Request([1] * length, top_k=1) for length in (10, 10, 10, 10, 90, 90, 10)]
    waves = list(taught(unshared).waves(items, 230_000))
    assert [wave.indices for wave in waves] == [(0, 1, 2, 3), (4, 5), (6,)]


def test_a_split_puts_rows_of_similar_length_together(unshared):
    requests = [Request([token] * length, top_k=1) for token, length in enumerate((20, 50, 20, 20))]
    assert sorted(taught(unshared).admit(requests, 150_000).chunks) == [(0, 2, 3), (1,)]


def test_what_was_learned_one_way_does_not_load_the_other_way(shape, unshared):
    for learned, other in ((shape, unshared), (unshared, shape)):
        state = taught(learned).state_dict()
        Planner(learned).load_state_dict(state)
        with pytest.raises(ValueError, match="'share_prefixes': False"):
            Planner(other).load_state_dict(state)


def test_padding_past_the_limit_is_refused(unshared):
    requests = [Request([1] * 2**18, top_k=1), *[Request([1], top_k=1)] * 2**9]
    with pytest.raises(ValueError, match="padded to their longest, the rows take 134,479,872 tokens"):
        Planner(unshared).plan(requests)
