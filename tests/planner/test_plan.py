"""Packed tensors, accounting and the checks on a request."""

import itertools
import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

from bystander.accelerated import Cost, ModelShape, Planner, Request
from bystander.accelerated.planner.intake import MAX_ACTIVE_TOKENS


def is_active(request):
    return request.target_tokens is not None or request.top_k or request.logits or request.hidden_states


@pytest.mark.parametrize("tp", [1, 4])
def test_a_group_holds_each_prefix_once_and_rebuilds_every_request(shape, tp, draw_mix):
    for _ in range(20):
        requests = draw_mix()
        plan = Planner(shape, tp).plan(requests)
        assert sorted(index for group in plan.groups for index in group.request_indices) == [
            index for index, request in enumerate(requests) if is_active(request)
        ]
        for group in plan.groups:
            row_of = {}
            for index, rows in zip(group.request_indices, group.rows, strict=True):
                request, tokens = requests[index], requests[index].input_tokens.tolist()
                assert (group.checkpoint, group.grad_enabled) == (request.checkpoint, not request.no_grad)
                assert group.tokens[rows].tolist() == tokens
                assert group.positions[rows].tolist() == list(range(len(tokens)))
                assert group.parents[rows].tolist() == [-1, *rows[:-1].tolist()]
                row_of.update({tuple(tokens[: depth + 1]): row for depth, row in enumerate(rows.tolist())})
            assert sorted(row_of.values()) == list(range(len(row_of)))
            # Depth first: a row's parent is on the path to the row before it.
            for before, prefix in itertools.pairwise(sorted(row_of, key=row_of.get)):
                assert before[: len(prefix) - 1] == prefix[:-1]
            assert group.packed_tokens == len(group.tokens) == -(-len(row_of) // tp) * tp
            assert (group.parents[len(row_of) :] == -1).all()
            assert not group.tokens[len(row_of) :].any()
            assert not group.positions[len(row_of) :].any()
            assert list(group.requests) == [requests[index] for index in sorted(group.request_indices)]
        assert plan.packed_tokens == sum(group.packed_tokens for group in plan.groups)


def test_bytes_ignore_order_and_inactive_requests_but_not_content(shape, rng, draw_mix):
    planner = Planner(shape)
    requests = [*draw_mix(), Request([1, 2], logits=True)]
    expected = planner.plan(requests).to_bytes()
    assert planner.plan([Request([7]), *rng.sample(requests, len(requests))]).to_bytes() == expected
    for change in ({"input_tokens": [1, 3]}, {"top_k": 1}, {"no_grad": True}, {"checkpoint": "b"}):
        assert planner.plan([*requests[:-1], replace(requests[-1], **change)]).to_bytes() != expected


def test_bytes_are_a_line_of_json_and_three_tensors_without_the_labels(shape):
    first, second = (Planner(shape).plan([Request([5, 6], labels)]).to_bytes() for labels in ([1, 2], [3, 4]))
    header, _, tensors = first.partition(b"\n")
    assert json.loads(header)["format"] == 1
    assert np.frombuffer(tensors, "<i8").tolist() == [5, 6, 0, 1, -1, 0]
    assert first == second


@pytest.mark.parametrize("pricing", ["fitted", "art"])
def test_the_lower_bound_is_the_price(shape, pricing, draw_mix):
    planner = Planner(shape, tp=4, pricing=pricing)
    for _ in range(4):
        requests = draw_mix()
        plan = planner.plan(requests)
        assert planner.lower_bound(requests) == planner.price(plan)
        planner.observe(plan, 100_000, 10_000)
        assert planner.lower_bound(requests) == planner.price(plan)


def test_output_bytes_and_token_counts(shape):
    everything = Request([1, 2, 3], [[-100, -100]] * 3, top_k=5, logits=True, hidden_states=True)
    plan = Planner(shape).plan([everything, Request([1] * 50), Request([1, 2], [-100, -100])])
    assert plan.output_bytes == 3 * (2 * 4 + 12 * 5 + 32 * 2 + 8 * 2) + 2 * 4
    assert (plan.request_count, plan.packed_tokens, plan.active_tokens, plan.logical_tokens) == (3, 3, 5, 55)


def test_entropy_alone_is_active_and_temperatures_share_a_prefix(shape):
    requests = [Request([1, 2, last], entropy=True, temperature=last) for last in (1, 2)]
    plan = Planner(shape).plan([*requests, Request([1] * 9, temperature=0.7)])
    assert (plan.packed_tokens, plan.active_tokens, plan.output_bytes) == (4, 6, 24)


def test_grad_mode_follows_torch_unless_the_request_says(shape):
    requests = [Request([1], logits=True), Request([2], logits=True, no_grad=False)]
    with torch.no_grad():
        groups = Planner(shape).plan(requests).groups
    assert [(group.grad_enabled, group.request_indices) for group in groups] == [(False, (0,)), (True, (1,))]
    assert [group.grad_enabled for group in Planner(shape).plan(requests).groups] == [True]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_container_of_ids_gives_the_same_plan(shape, device):
    forms = [
        (3, 1, 2),
        np.array([3, 1, 2], np.uint8),
        torch.tensor([3, 1, 2], dtype=torch.int32, device=device),
        torch.tensor([3, 0, 1, 0, 2], device=device)[::2],
        torch.tensor([[3, 1, 2]], device=device),
        torch.tensor([3, 1, 2]),
    ]
    planner, other = Planner(shape), torch.tensor([3, 9], device=device)
    actual = planner.plan(Request(tokens, tokens) for tokens in [other, *forms])
    assert actual.to_bytes() == planner.plan(Request(t, t) for t in [[3, 9]] + [[3, 1, 2]] * 6).to_bytes()


def test_a_plan_is_built_on_the_cpu_whatever_the_default_device_and_pickles_small(shape):
    with torch.device("meta"):
        plan = Planner(shape).plan(Request([token] * 1000, logits=True) for token in range(50))
    pickled = pickle.dumps(plan)
    assert pickle.loads(pickled).to_bytes() == plan.to_bytes()
    assert len(pickled) < 40 * plan.active_tokens


def test_a_plan_does_not_follow_later_changes_to_the_tokens(shape):
    tokens = torch.tensor([1, 2])
    waves = Planner(shape).waves([Request(tokens, logits=True)], 10**6)
    tokens.zero_()
    assert next(waves).admission.plans[0].groups[0].tokens.tolist() == [1, 2]


@pytest.mark.parametrize("pricing", ["fitted", "art"])
@pytest.mark.parametrize("requests", [[], [Request([]), Request(torch.ones(9000), checkpoint="a")]])
def test_a_call_with_nothing_active_costs_and_teaches_nothing(shape, pricing, requests):
    planner = Planner(shape, pricing=pricing)
    before, plan = planner.state_dict(), planner.plan(requests)
    planner.observe(plan, 10**9, 10**9)
    assert (plan.groups, planner.price(plan), planner.state_dict()) == ((), Cost(0, 0, True), before)
    assert planner.admit(requests, 0).chunks == (tuple(range(len(requests))),)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (Request([], logits=True), "input_tokens is empty"),
        (Request([1.5], logits=True), "input_tokens must hold integers"),
        (Request([2**70], logits=True), "input_tokens must hold integers"),
        (Request(torch.tensor([True]), logits=True), "input_tokens must hold integers"),
        (Request([[1, 2], [3, 4]], logits=True), "input_tokens must be one sequence"),
        (Request([[1, 2], [3]], logits=True), "input_tokens is not a rectangular"),
        (Request("some text", logits=True), "input_tokens must be a tensor"),
        (Request([1], top_k=0), "top_k must be at least 1"),
        (Request([1], top_k=33), "top_k must be at most 32"),
        (Request([1], top_k=True), "top_k must be an integer"),
        (Request([1, 2], [1]), r"target_tokens has shape \(1,\)"),
        (Request([1, 2], [1, 2, 3, 4]), r"target_tokens has shape \(4,\)"),
        (Request([1, 2], torch.ones(2, 0, dtype=torch.long)), r"target_tokens has shape \(2, 0\)"),
        (Request([1], [0.5]), "target_tokens must hold integers"),
        (Request([1], [1], checkpoint=3), "checkpoint must be a string"),
        (Request([1], [1], temperature=0), "temperature must be from 1e-06 to 1e.06, got 0.0"),
        (Request([1], [1], temperature=float("nan")), "temperature must be from"),
        (Request([1], [1], temperature=float("inf")), "temperature must be from"),
        (Request([1], [1], temperature=None), "temperature must be a number"),
        (Request([1], [1], temperature=True), "temperature must be a number"),
        ([1, 2], "expected a Request"),
        (Request(torch.ones(1, dtype=torch.long).expand(MAX_ACTIVE_TOKENS), logits=True), "the call passes"),
    ],
)
def test_a_bad_request_is_named(shape, bad, message):
    planner, requests = Planner(shape), [Request([1]), Request([1], [1]), bad]
    for call in (planner.plan, planner.lower_bound, lambda requests: planner.admit(requests, 10**9)):
        with pytest.raises(ValueError, match=f"request 2: {message}"):
            call(requests)
    with pytest.raises(ValueError, match=f"item 1, request 2: {message}"):
        planner.waves([requests[0], requests], 10**9)


def test_an_endless_call_is_refused(shape):
    with pytest.raises(ValueError, match="limit of 1,000,000"):
        Planner(shape).plan(itertools.repeat(Request([1])))


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda shape: ModelShape(0, 1, 1, 1), "hidden_size"),
        (lambda shape: ModelShape(1, 1, 1, torch.bfloat16), "dtype_bytes"),
        (lambda shape: ModelShape(1, 1, 1, 1, share_prefixes=0), "share_prefixes"),
        (lambda shape: ModelShape(1, 1, 1, 1, expert_size=-1), "expert_size"),
        (lambda shape: ModelShape(1, 1, 1, 1, num_experts=8, expert_size=4), "experts_per_token"),
        (lambda shape: Planner((8, 4, 32, 2)), "shape"),
        (lambda shape: Planner(shape, tp=0), "tp"),
        (lambda shape: Planner(shape, tp=4097), "tp"),
        (lambda shape: Planner(shape, pricing="best"), "pricing"),
        (lambda shape: Planner(shape, group="world"), "group"),
        (lambda shape: Planner(shape).plan(Request([1])), "requests"),
        (lambda shape: Planner(shape).price([Request([1])]), "plan"),
        (lambda shape: Planner(shape).price(Planner(shape, tp=2).plan([])), "plan"),
    ],
)
def test_a_bad_argument_is_named(shape, build, name):
    with pytest.raises(ValueError, match=f"^{name} "):
        build(shape)
