"""What is put on a model's root takes effect in a packed call."""

import copy
import gc
import weakref
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist
from torch._dynamo.testing import CompileCounter
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from bystander.accelerated import MemoryMeter, PackedModel, Planner, Request, run_waves
from tests.training.alone import (
    TOLERANCE,
    assert_close,
    assert_same,
    run_alone,
    run_packed,
)


def rows(length, device="cpu"):
    tokens = torch.arange(length, device=device)
    return [Request(row, row, entropy=True) for row in (tokens, tokens.clamp(max=2))]


@pytest.fixture
def compiler():
    torch.compiler.reset()
    yield CompileCounter()
    torch.compiler.reset()


@pytest.fixture
def accelerator():
    accelerate = pytest.importorskip("accelerate")
    yield accelerate.Accelerator(cpu=True, mixed_precision="bf16")
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.parametrize("afterwards", [False, True])
def test_accelerates_mixed_precision_is_autocast(afterwards, accelerator, make_model):
    model = make_model()
    packed = PackedModel(model)
    (exact, _) = run_packed(packed, rows(9))
    with torch.autocast("cpu", torch.bfloat16):
        expected = run_packed(packed, rows(9))
    prepared = accelerator.prepare(model)
    actual = run_packed(packed if afterwards else PackedModel(prepared), rows(9))
    assert not torch.equal(actual[0].target_logprobs, exact.target_logprobs)
    assert_same(model, actual, expected, tolerance=0)


def test_a_compiled_model_runs_compiled_and_settles(compiler, make_model):
    model = make_model(num_hidden_layers=1)
    packed, graphs = PackedModel(torch.compile(model, backend=compiler, dynamic=True)), []
    for length in (5, 9, 20):
        assert_same(model, run_packed(packed, rows(length)), [run_alone(model, row) for row in rows(length)])
        graphs.append(compiler.frame_count)
    assert graphs[0] > 0
    assert graphs[1] == graphs[2]


def test_fullgraph_is_refused_with_the_cause(compiler, make_model):
    model = make_model()
    model.model.layers[0].self_attn.compile(backend=compiler, fullgraph=True)
    with pytest.raises(ValueError, match="compiled with fullgraph=True"):
        run_packed(PackedModel(model), rows(5))


def test_a_wave_frees_its_activations_without_the_garbage_collector(make_model, cleanup):
    model, states = make_model(), []
    packed = PackedModel(model)
    model.model.norm.register_forward_hook(lambda _layer, _inputs, hidden: states.append(weakref.ref(hidden)))
    gc.disable()
    cleanup.callback(gc.enable)
    for _ in run_waves(Planner(packed.shape), [rows(5), rows(9), rows(7)], packed, MemoryMeter("cpu")):
        assert [state() for state in states[:-1]] == [None] * (len(states) - 1)
    assert [state() for state in states] == [None] * 3


def shard(model):
    mesh = init_device_mesh("cuda", (1,))
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh)
    return model


@pytest.mark.gpu
@pytest.mark.parametrize(
    "wrap",
    [lambda model: DistributedDataParallel(model, device_ids=[0]), shard, torch.compile],
    ids=["ddp", "fully_shard", "compile"],
)
def test_wrappers_with_flex_attention_and_nccl(wrap, make_model, monkeypatch, cleanup):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    cleanup.callback(dist.destroy_process_group)
    plain = make_model("qwen2").cuda()
    model = copy.deepcopy(plain)
    packed, items = PackedModel(wrap(model)), [rows(length, "cuda") for length in (9, 200, 40)]
    items.append([replace(row, no_grad=True) for row in items[0]])
    for batch in run_waves(Planner(packed.shape), items, packed, MemoryMeter("cuda")):
        batch.backward(sum(each.target_logprobs.sum() for outputs in batch.outputs for each in outputs))
    sum(run_alone(plain, row).target_logprobs.sum() for item in items for row in item).backward()
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        whole = ours.grad.full_tensor() if wrap is shard else ours.grad
        assert_close(whole, theirs.grad, 5 * TOLERANCE)  # Attention's sums are longer than on a CPU.
