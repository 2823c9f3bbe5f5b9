"""The measured loop: on a simulated device anywhere, and on a real one where there is a GPU."""

import gc
import pickle
import weakref

import pytest
import torch

from bystander.accelerated import (
    MemoryMeter,
    ModelShape,
    PackedModel,
    Planner,
    Request,
    WaveMemoryError,
    run_waves,
)
from bystander.accelerated.training.meter import Reading

WEIGHT_BYTES = 50_000


class Device(MemoryMeter):
    """Counts bytes as an allocator does. A token retains 100, and briefly needs more in each direction."""

    def __init__(self, available_bytes, forward_rate=300, backward_rate=900):
        super().__init__("cpu", limit_bytes=available_bytes)
        self.forward_rate, self.backward_rate = forward_rate, backward_rate
        self.allocated = self.peak = WEIGHT_BYTES
        self.failures = 0
        self.forwards = 0

    def read(self):
        reading = Reading(self.allocated, self.peak, self.failures)
        self.peak = self.allocated
        return reading

    def use(self, size, kept=0):
        if self.allocated + size > WEIGHT_BYTES + self.limit_bytes:
            self.failures += 1
            raise torch.OutOfMemoryError("simulated")
        self.peak = max(self.peak, self.allocated + size)
        self.allocated += kept

    def forward(self, plan):
        tokens = plan.packed_tokens
        self.forwards += 1
        self.use(tokens * (100 + self.forward_rate), kept=tokens * 100)
        graph = torch.ones((), requires_grad=True)
        graph.register_hook(lambda _: self.use(tokens * self.backward_rate))
        weakref.finalize(graph, self.use, 0, -tokens * 100)
        first_tokens = {
            index: int(group.tokens[rows[0]])
            for group in plan.groups
            for index, rows in zip(group.request_indices, group.rows, strict=True)
        }
        return [
            graph * first_tokens[index] if index in first_tokens else None for index in plan.request_indices
        ]


@pytest.fixture
def planner():
    return Planner(ModelShape(1, 1, 32, 2))


def rows(count, start=0):
    return [Request([token] * 10, hidden_states=True) for token in range(start, start + count)]


def step(planner, items, device, backward=lambda batch, loss: batch.backward(loss)):
    batches = []
    for batch in run_waves(planner, items, device.forward, device):
        backward(batch, sum(sum(item) if isinstance(item, list) else item for item in batch.outputs))
        batches.append(batch)
    return batches


@pytest.mark.parametrize(
    "backward", [lambda batch, loss: batch.backward(loss), lambda _, loss: loss.backward()]
)
def test_the_loop_learns_all_three_peaks_and_keeps_no_output_alive(planner, backward):
    device = Device(100_000)
    batches = step(planner, rows(32), device, backward)
    assert [len(batch.items) for batch in batches] == [1, 4, 9, 9, 9]
    for batch in batches:
        tokens = batch.wave.active_tokens
        assert batch.retained_bytes == 100 * tokens
        assert (batch.forward_peak_bytes, batch.backward_peak_bytes) == (400 * tokens, 1000 * tokens)
        assert not batch.wave.trusted or batch.wave.required_bytes >= batch.backward_peak_bytes
    assert device.allocated == WEIGHT_BYTES


def test_outputs_mirror_the_items_in_a_split_wave_whose_backward_is_learned(planner):
    device = Device(45_000)
    step(planner, rows(5), device)
    group = [*reversed(rows(8)), Request([9])]
    device.backward_rate = 925
    for batch in run_waves(planner, [iter(group), Request([1])], device.forward, device):
        (*values, idle), lone = batch.outputs
        assert len(batch.wave.admission.plans) == 4
        assert ([value.item() for value in values], idle, lone) == ([7, 6, 5, 4, 3, 2, 1, 0], None, None)
        device.use(30_000)
    assert (batch.retained_bytes, batch.backward_peak_bytes) == (8_000, 38_000)
    costs = [planner.price(plan) for plan in batch.wave.admission.plans]
    transient_bytes = max(cost.required_bytes - cost.retained_bytes for cost in costs)
    assert sum(cost.retained_bytes for cost in costs) + transient_bytes >= 38_000


@pytest.mark.parametrize("pricing", ["fitted", "art"])
@pytest.mark.parametrize(("phase", "touched"), [("forward_rate", False), ("backward_rate", True)])
def test_running_out_of_memory_is_reported_and_the_retry_is_smaller(pricing, phase, touched):
    planner, device = Planner(ModelShape(1, 1, 32, 2), pricing=pricing), Device(100_000)
    step(planner, rows(32), device)
    setattr(device, phase, 1100)
    device.forwards = 0
    with pytest.raises(
        WaveMemoryError, match=r"items 0 to 8 .* trusted estimate .* 100,000 available"
    ) as caught:
        step(planner, rows(32), device)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.active_tokens, error.gradients_touched, device.forwards) == (90, touched, 1)
    assert 90_000 <= error.required_bytes <= error.available_bytes == 100_000
    assert isinstance(error, torch.OutOfMemoryError)
    del caught
    gc.collect()
    assert 4 <= len(step(planner, rows(32), device)[0].items) < 9


def test_a_forward_that_fails_after_an_earlier_backward_says_that_gradients_were_touched(planner):
    with pytest.raises(WaveMemoryError, match="zero them") as caught:
        device = Device(100_000)
        step(planner, rows(9), device, lambda *_: setattr(device, "forward_rate", 10**6))
    assert caught.value.indices == (1, 2, 3, 4)


def test_a_plain_backward_that_runs_out_of_memory_still_teaches(planner):
    device = Device(100_000)
    step(planner, rows(32), device)
    device.backward_rate = 1100
    with pytest.warns(RuntimeWarning, match="items 0 to 8"), pytest.raises(torch.OutOfMemoryError):
        step(planner, rows(32), device, lambda _, loss: loss.backward())
    assert planner.lower_bound(rows(9)).required_bytes > 100_000


def test_a_swallowed_failure_does_not_let_the_loop_go_on(planner):
    device = Device(100_000, backward_rate=10**6)
    with pytest.raises(RuntimeError, match="zero the gradients"):
        for batch in run_waves(planner, rows(2), device.forward, device):
            with pytest.raises(WaveMemoryError):
                batch.backward(batch.outputs[0])
    assert device.forwards == 1


def test_leaving_the_loop_frees_the_outputs_and_teaches_no_half_measured_peak(planner):
    device, before = Device(100_000), planner.state_dict()
    for _batch in run_waves(planner, rows(2), device.forward, device):
        break
    assert (device.allocated, planner.state_dict()) == (WEIGHT_BYTES, before)


def test_misuse_is_named(planner):
    device = Device(100_000)
    with pytest.raises(ValueError, match="one for each request"):
        next(run_waves(planner, rows(1), lambda plan: [], device))
    with pytest.raises(ValueError, match="loss must be a tensor"):
        step(planner, rows(1), device, lambda batch, _: batch.backward(0.5))
    with pytest.raises(ValueError, match="item 1, request 0"):
        step(planner, [*rows(1), Request([], logits=True)], device)
    for name, value in (("headroom", 1), ("limit_bytes", -1)):
        with pytest.raises(ValueError, match=name):
            MemoryMeter("cpu", **{name: value})


def test_on_a_cpu_nothing_is_measured_and_gradients_add_up_over_waves(make_model):
    model, requests = make_model(), [Request(request.input_tokens, [3] * 10) for request in rows(3)]
    packed = PackedModel(model)
    planner = Planner(packed.shape)
    sum(output.target_logprobs.sum() for output in packed(planner.plan(requests))).backward()
    expected = model.lm_head.weight.grad
    model.zero_grad()
    for batch in run_waves(planner, requests, packed, MemoryMeter("cpu")):
        batch.backward(batch.outputs[0].target_logprobs.sum())
        assert (len(batch.items), batch.forward_peak_bytes) == (1, None)
    torch.testing.assert_close(model.lm_head.weight.grad, expected)


@pytest.mark.gpu
def test_a_real_device_is_measured_and_a_real_failure_makes_the_retry_fit(planner):
    meter, token_bytes = MemoryMeter("cuda", headroom=0.1), 2**20

    def forward(plan):
        torch.empty(plan.packed_tokens * token_bytes, dtype=torch.uint8, device="cuda")
        return [torch.empty(2**10, dtype=torch.uint8, device="cuda") for _ in plan.request_indices]

    def widths():
        return [len(batch.items) for batch in run_waves(planner, rows(200), forward, meter)]

    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(
        (torch.cuda.memory_reserved() + 2**30) / torch.cuda.mem_get_info()[1]
    )
    try:
        assert 0.9 * 2**30 - 2**20 <= meter.available_bytes() <= 2**30
        widest = max(widths())
        assert 80 <= widest <= 92
        token_bytes = 5 * 2**18
        with pytest.raises(WaveMemoryError):
            widths()
        assert max(widths()) < widest
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
