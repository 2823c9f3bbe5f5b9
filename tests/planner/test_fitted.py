"""The `fitted` pricing: its laws under any observations, and its accuracy under plausible ones."""

import json
from dataclasses import replace

import pytest
import torch

from bystander.accelerated import ModelShape, Planner, Request

DECODER = ModelShape(hidden_size=896, num_layers=24, vocab_size=151_936, dtype_bytes=2)
FIRST_CALL_BYTES = 27 * 1_318_267
NO_GRAD_RATE = 36_616
GRAD_RATE = 1_392_500


def work(planner, *, grad=0, no_grad=0, **outputs):
    sizes = [(size, flag) for size, flag in ((grad, False), (no_grad, True)) if size]
    return planner.plan(
        Request(torch.arange(size), torch.arange(size), no_grad=flag, **outputs) for size, flag in sizes
    )


def required(planner, **sizes):
    return planner.price(work(planner, **sizes)).required_bytes


def grown(rng, requests):
    """The same requests with one more token, row or output."""
    place = rng.randrange(len(requests))
    old = requests[place]
    longer = torch.cat([old.input_tokens, torch.tensor([1])])
    labels = old.target_tokens
    new = rng.choice(
        [
            [
                replace(
                    old,
                    input_tokens=longer,
                    target_tokens=None if labels is None else torch.cat([labels, labels[:1]]),
                )
            ],
            [old, old],
            [old, replace(old, no_grad=not old.no_grad)],
            [old, replace(old, checkpoint="new")],
            [replace(old, logits=True)],
            [replace(old, hidden_states=True)],
            [replace(old, top_k=(old.top_k or 0) + 1)],
        ]
    )
    return requests[:place] + new + requests[place + 1 :]


def wild_bytes(rng):
    return rng.choice((0, 1, rng.randrange(10**4), rng.randrange(10**7), 2**70 + 1))


def test_wild_observations_stay_covered_and_prices_monotone(shape, rng, draw_mix):
    for _ in range(12):
        planner = Planner(shape, tp=rng.choice((1, 4)))
        observed = []
        for _ in range(6):
            requests = draw_mix()
            plan, peak = planner.plan(requests), wild_bytes(rng)
            planner.observe(plan, peak, rng.choice((None, wild_bytes(rng))))
            observed += [(plan, peak)] if plan.packed_tokens else []
            assert all(planner.price(plan).required_bytes >= peak for plan, peak in observed)
            requests = rng.choice((requests, draw_mix()))
            for _ in range(5):
                before = planner.lower_bound(requests)
                requests = grown(rng, requests)
                assert before.retained_bytes <= before.required_bytes
                assert planner.lower_bound(requests).required_bytes >= before.required_bytes


def test_the_order_of_observations_does_not_matter(shape, rng, draw_mix):
    first, second = Planner(shape), Planner(shape)
    history = [(first.plan(draw_mix(2)), wild_bytes(rng), wild_bytes(rng)) for _ in range(40)]
    for entry, reverse in zip(history, reversed(history), strict=True):
        first.observe(*entry)
        second.observe(*reverse)
    assert first.state_dict() == second.state_dict()


@pytest.mark.parametrize("rng", [0], indirect=True)
def test_a_long_run_keeps_bounded_state_and_forgets_no_peak(rng):
    planner = Planner(DECODER)
    history = []
    for _ in range(2500):
        grad, no_grad = rng.randint(2000, 6000), rng.randint(2000, 6000)
        plan = work(planner, grad=grad, no_grad=no_grad)
        history.append((plan, int(GRAD_RATE * grad * rng.uniform(1, 1.02))))
        planner.observe(*history[-1])
    assert len(planner.state_dict()["learned"]["peaks"]["samples"]) <= 512
    restored = Planner(DECODER)
    restored.load_state_dict(json.loads(json.dumps(planner.state_dict())))
    for plan, peak in history:
        assert peak <= restored.price(plan).required_bytes <= 1.2 * peak


def test_a_one_time_cost_does_not_inflate_later_work():
    planner = Planner(DECODER)
    planner.observe(work(planner, no_grad=27), FIRST_CALL_BYTES)
    assert required(planner, no_grad=32_768) < 1.5 * 32_768 * NO_GRAD_RATE
    for size in (256, 2048, 8192):
        planner.observe(work(planner, no_grad=size), size * NO_GRAD_RATE)
    for size in (1500, 8192, 32_768, 500_000):
        assert 1 <= required(planner, no_grad=size) / (size * NO_GRAD_RATE) <= 1.1


def test_mixed_gradients_are_priced_by_their_own_rates():
    planner = Planner(DECODER)
    assert required(planner, grad=64, no_grad=2048) < required(planner, grad=2048, no_grad=64) / 10
    planner.observe(work(planner, no_grad=2048), 2048 * NO_GRAD_RATE)
    planner.observe(work(planner, grad=2048), 2048 * GRAD_RATE)
    for grad, no_grad in ((64, 2048), (2048, 64)):
        peak = grad * GRAD_RATE + no_grad * NO_GRAD_RATE
        assert peak <= required(planner, grad=grad, no_grad=no_grad) <= 1.1 * peak


def test_a_cold_estimate_is_untrusted_and_covers_the_measured_decoder():
    planner = Planner(DECODER)
    assert not planner.price(work(planner, no_grad=1)).trusted
    assert required(planner, no_grad=4096) >= 4096 * NO_GRAD_RATE
    assert required(planner, grad=4096) >= 4096 * GRAD_RATE
    assert required(Planner(replace(DECODER, recompute=True)), grad=4096) < 4096 * GRAD_RATE / 4


def test_trust_reaches_four_times_the_largest_measurement_of_its_own_mode():
    planner = Planner(DECODER)
    planner.observe(work(planner, no_grad=100), 100 * NO_GRAD_RATE)
    assert planner.price(work(planner, no_grad=400)).trusted
    assert not planner.price(work(planner, no_grad=401)).trusted
    assert not planner.price(work(planner, grad=1)).trusted


def test_a_new_output_kind_or_size_keeps_what_was_learned():
    planner = Planner(DECODER)
    planner.observe(work(planner, grad=4096), 4096 * 5 * GRAD_RATE)
    with_logits = work(planner, grad=4096, logits=True)
    assert not planner.price(with_logits).trusted
    assert planner.price(with_logits).required_bytes >= 4096 * 5 * GRAD_RATE + with_logits.output_bytes
    assert required(planner, grad=409_600) >= 409_600 * 4.9 * GRAD_RATE


def test_outputs_that_grew_in_step_with_tokens_do_not_hide_the_cost_of_tokens():
    planner = Planner(DECODER)
    for size in (256, 1024, 4096):
        plan = work(planner, grad=size, logits=True)
        planner.observe(plan, size * GRAD_RATE + 2 * plan.output_bytes)
    assert required(planner, grad=4096) >= 4096 * GRAD_RATE


@pytest.mark.parametrize(
    ("shape", "mode", "widths", "outputs"),
    [
        (DECODER, "no_grad", 24, 1),
        (DECODER, "grad", 36 * 24, 3),
        (replace(DECODER, recompute=True), "grad", 96, 3),
    ],
)
def test_a_cold_estimate_is_the_stated_figure_plus_6_percent(shape, mode, widths, outputs):
    planner = Planner(shape)
    plan = work(planner, **{mode: 100}, logits=True)
    stated = 100 * widths * 896 * 2 + outputs * plan.output_bytes
    assert planner.price(plan).required_bytes == pytest.approx(1.06 * stated, abs=1)


def test_until_it_is_observed_a_forward_retains_everything_or_without_gradients_its_outputs():
    planner = Planner(DECODER)
    with_grad, without = work(planner, grad=1024), work(planner, no_grad=1024)
    planner.observe(with_grad, 1024 * GRAD_RATE)
    planner.observe(without, 1024 * NO_GRAD_RATE)
    assert planner.price(with_grad).retained_bytes == planner.price(with_grad).required_bytes
    assert 1 <= planner.price(without).retained_bytes / without.output_bytes <= 1.1


def test_of_groups_without_gradients_only_the_widest_counts_with_the_outputs_of_all():
    planner = Planner(DECODER)
    wide, narrow = (
        Request([1] * size, hidden_states=True, no_grad=True, checkpoint=name)
        for size, name in ((100, "a"), (60, "b"))
    )
    added = planner.lower_bound([wide, narrow]).required_bytes - planner.lower_bound([wide]).required_bytes
    assert 1 <= added / planner.plan([narrow]).output_bytes <= 1.1


def test_work_without_gradients_adds_only_what_it_was_seen_to_add_to_a_gradient_peak():
    planner = Planner(DECODER)
    planner.observe(work(planner, no_grad=8192), 8192 * NO_GRAD_RATE)
    planner.observe(work(planner, grad=256), 256 * GRAD_RATE)
    assert required(planner, grad=256, no_grad=8192) >= 256 * GRAD_RATE + 8192 * NO_GRAD_RATE
    planner.observe(work(planner, grad=256, no_grad=8192), 256 * GRAD_RATE)
    assert required(planner, grad=256, no_grad=8192) <= 1.1 * 256 * GRAD_RATE


def test_a_backward_peak_does_not_raise_what_the_forward_retains():
    planner = Planner(DECODER)
    plan = work(planner, grad=1024)
    planner.observe(plan, 10**9, 10**9 // 2)
    retained = planner.price(plan).retained_bytes
    planner.observe(plan, 3 * 10**9)
    assert planner.price(plan).required_bytes >= 3 * 10**9
    assert planner.price(plan).retained_bytes == retained < 0.6 * 10**9


def test_large_logits_do_not_hide_what_the_layers_need():
    planner = Planner(DECODER)
    for size in (600, 3300):
        plan = work(planner, no_grad=size, logits=True)
        planner.observe(plan, 1.01 * plan.output_bytes)
    for size in (2000, 10_000):
        assert planner.price(work(planner, no_grad=size)).trusted
        assert required(planner, no_grad=size) >= size * NO_GRAD_RATE


def test_layers_and_outputs_that_peak_in_turn_are_not_added_up():
    planner, sizes = Planner(DECODER), (1000, 4000)
    plans = [work(planner, no_grad=size, top_k=k) for size in sizes for k in (None, 3000, 30_000)]
    peaks = [max(plan.packed_tokens * NO_GRAD_RATE, 1.01 * plan.output_bytes) for plan in plans]
    for plan, peak in zip(plans, peaks, strict=True):
        planner.observe(plan, peak)
    assert all(
        planner.price(plan).required_bytes <= 1.15 * peak for plan, peak in zip(plans, peaks, strict=True)
    )


def test_work_that_skips_the_output_layer_does_not_vouch_for_work_that_uses_it():
    planner, head_rate = Planner(DECODER), 600_000
    planner.observe(planner.plan([Request(torch.arange(8000), hidden_states=True)]), 8000 * GRAD_RATE)
    planner.observe(work(planner, grad=1000), 1000 * (GRAD_RATE + head_rate))
    assert planner.price(work(planner, grad=4000)).trusted
    assert required(planner, grad=4000) >= 4000 * (GRAD_RATE + head_rate)
