"""One rank of test_shared_model.py, which supplies RANK, SIZE and FOLDER. All scenarios share one group.

Each rank also computes, by itself and row by row on a plain copy, what all the ranks' work should give.
"""

import copy
import io
import json
import math
import runpy
import warnings
from contextlib import nullcontext, redirect_stdout
from functools import cache, partial
from pathlib import Path

import peft
import torch
import torch.distributed as dist
import transformers
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

from bystander.accelerated import MemoryMeter, PackedModel, Planner, Request, run_waves
from bystander.accelerated.planner import RankError
from tests.training.in_a_rank import join_group, record
from tests.training.recomputation import recompute_activations

RANK, SIZE, FOLDER = (globals()[name] for name in ("RANK", "SIZE", "FOLDER"))
ODD = RANK == SIZE - 1
TOKEN_BYTES = 10**6
LEARNING_RATE = 1e-4
# Rows of up to 8 tokens take the short factors, so a group that also has a longer row takes two forwards.
LONGROPE = {
    "rope_type": "longrope",
    "original_max_position_embeddings": 8,
    "short_factor": [1.0] * 8,
    "long_factor": [8.0] * 8,
    "factor": 256.0,
}


def make_model(*, seed=0, lora=False, recompute=None, weight_size=0.3, **settings):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=64, initializer_range=weight_size, **sizes, **settings)
    model = transformers.LlamaForCausalLM(config).train()
    if recompute is not None:
        recompute_activations(model, reentrant=recompute == "reentrant")
    if lora:
        model = peft.get_peft_model(model, peft.LoraConfig(init_lora_weights=False, task_type="CAUSAL_LM"))
    return model


def sharded(model, tail=False, mesh=None, **options):
    """tail: accelerate's grouping, with the final norm and the output layer apart from the root."""
    options["mesh"] = mesh or LINE
    body = model.get_decoder()
    for layer in body.layers:
        fully_shard(layer, **options)
    if tail:
        tied = [body.embed_tokens] if model.config.tie_word_embeddings else []
        if not tied:
            fully_shard(body.embed_tokens, **options)
        fully_shard([body.norm, *tied, model.get_output_embeddings()], reshard_after_forward=False, **options)
    return fully_shard(model, **options)


def sharded_and_recomputed(model):
    layers = model.get_decoder().layers
    for place, layer in enumerate(layers):
        layers[place] = checkpoint_wrapper(layer)
    return sharded(model)


def with_a_spare_parameter(model):
    """No rank uses it, so it must be left without a gradient."""
    model.spare = torch.nn.Parameter(torch.ones(3))
    return DistributedDataParallel(model, find_unused_parameters=True)


def without_root(model):
    fully_shard(model.get_decoder().layers[0], mesh=LINE)
    return model


def group(seed, count=2, **outputs):
    rows = [torch.tensor([seed, 2, 3, 4, 10 + ending, seed + ending]) for ending in range(count)]
    return [Request(row, **(outputs or {"target_tokens": row.roll(-1)})) for row in rows]


def work_of(rank, reference=None, no_grad=True):
    """Waves hold one item each. The ranks differ in their number, outputs, grad modes and splits."""
    frozen = group(7, top_k=2, no_grad=no_grad, checkpoint=reference)
    longer = Request(torch.tensor([1, 2, 3, 4, 10, 1, 7, 8, 9]), top_k=1)
    if rank == 0:
        return [
            [*group(1), longer],
            group(2) + frozen,
            group(3, hidden_states=True),
            group(4, count=8),
            frozen,
        ]
    if rank == SIZE - 1:
        return [[*group(5, count=8, logits=True), Request([1])], frozen, group(6, top_k=3, entropy=True)]
    return []


def loss_of(outputs):
    parts = [
        part.flatten().float()
        for each in outputs
        for part in (
            each.target_logprobs,
            each.top_k and each.top_k.logprobs,
            each.logits,
            each.hidden_states,
        )
        if part is not None
    ]
    return sum((part * torch.arange(len(part)).cos()).sum() for part in parts)


def loss_alone(model, request):
    with torch.set_grad_enabled(not request.no_grad):
        result = model(input_ids=request.input_tokens[None], output_hidden_states=True, use_cache=False)
        logprobs = result.logits[0].float().log_softmax(dim=-1)
        if request.target_tokens is not None:
            part = logprobs.gather(1, request.target_tokens[:, None])
        elif request.top_k:
            part = logprobs.topk(request.top_k).values
        else:
            part = result.logits if request.logits else result.hidden_states[-1]
        return (part.flatten() * torch.arange(part.numel()).cos()).sum()


def expected_losses(model, work, reference):
    """Leaves the mean over ranks in `.grad`, and returns each rank's summed loss."""
    totals = []
    for items in work:
        losses = []
        for request in (request for item in items for request in item if len(request.input_tokens) > 1):
            if isinstance(reference, torch.nn.Module) and request.checkpoint:
                losses.append(loss_alone(reference, request))
                continue
            with model.disable_adapter() if request.checkpoint else nullcontext():
                losses.append(loss_alone(model, request))
        total = sum(losses, torch.zeros(()))
        if total.requires_grad:
            (total / SIZE).backward()
        totals.append(total.item())
    return totals


def gradient_of(model):
    gradients = [each.grad for each in model.parameters() if each.grad is not None]
    return torch.cat(
        [(each.full_tensor() if isinstance(each, DTensor) else each).flatten() for each in gradients]
    )


def relative_error(actual, expected):
    """Never NaN, which `max` would pass over."""
    return ((actual - expected).abs().max() / expected.abs().max()).nan_to_num(math.inf).item()


def step(packed, items, body=lambda batch, loss: batch.backward(loss), forward=None, group=None):
    """Returns the summed loss, and each wave's chunks. A group of 8 does not fit, and is split."""
    planner = Planner(packed.shape, group=group)
    for no_grad in (False, True):
        plan = planner.plan([Request(torch.arange(16), logits=True, no_grad=no_grad)])
        planner.observe(plan, 16 * TOKEN_BYTES * (0.1 if no_grad else 1), 0)
    meter = MemoryMeter("cpu", limit_bytes=(10 if ODD else 14) * TOKEN_BYTES)
    total, chunks = 0.0, []
    for batch in run_waves(planner, items, forward or packed, meter):
        loss = loss_of([output for item in batch.outputs for output in item])
        body(batch, loss)
        total += torch.as_tensor(loss).item()
        chunks.append(len(batch.wave.admission.plans) if batch.items else 0)
    return total, chunks


def make_reference():
    return make_model(seed=1).requires_grad_(False)


def work_of_all(reference=None, no_grad=True):
    return [work_of(rank, reference and "ref", no_grad) for rank in range(SIZE)]


@cache
def expected_step(number, reference, no_grad, settings_json):
    """This rank's loss, the gradient and the updated model. Many scenarios expect the same."""
    if number:
        model = copy.deepcopy(expected_step(number - 1, reference, no_grad, settings_json)[-1])
    else:
        model = make_model(**json.loads(settings_json))
    frozen = make_reference() if reference == "sharded" else None
    loss = expected_losses(model, work_of_all(reference, no_grad), frozen)[RANK]
    gradient = gradient_of(model)
    torch.optim.SGD(model.parameters(), lr=LEARNING_RATE).step()
    model.zero_grad()
    return loss, gradient, model


def train(wrap, *, reference=None, no_grad=True, run=step, steps=2, share_prefixes=True, **settings):
    """The worst errors over steps with an update between them, which a stale parameter would not survive."""
    model = wrap(make_model(**settings))
    checkpoints = {}
    if reference == "adapter":
        checkpoints["ref"] = getattr(model, "module", model).disable_adapter
    elif reference == "sharded":
        checkpoints["ref"] = sharded(make_reference())
    packed = PackedModel(model, checkpoints=checkpoints, share_prefixes=share_prefixes)
    optimizer = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE)
    items, errors = work_of_all(reference, no_grad)[RANK], []
    for number in range(steps):
        total, chunks = run(packed, items)
        loss, gradient, _ = expected_step(number, reference, no_grad, json.dumps(settings))
        errors.append(relative_error(gradient_of(model), gradient))
        errors.append(abs(total - loss) / max(100, abs(loss)))
        optimizer.step()
        optimizer.zero_grad()
    return {"error": max(errors), "chunks": chunks}


def plain_backward(packed, items):
    return step(packed, items, lambda _, loss: getattr(loss, "requires_grad", False) and loss.backward())


def with_a_collective_in_the_body(packed, items):
    return step(packed, items, lambda batch, loss: (batch.backward(loss), dist.all_reduce(torch.ones(999))))


def after_a_failed_attempt(body):
    def run(packed, items):
        try:
            step(packed, items, body if ODD else lambda batch, loss: batch.backward(loss))
        except (ZeroDivisionError, RankError):
            packed._checkpoints[None].decoder.wrapped.model.zero_grad()
            return step(packed, items)
        raise AssertionError("the failure went unnoticed")

    return run


def reductions(accumulate):
    """How many buckets DistributedDataParallel reduces in two loops, and the error of their sum."""
    alone, calls = make_model(), []
    model = DistributedDataParallel(copy.deepcopy(alone))
    model.register_comm_hook(None, lambda _, bucket: calls.append(1) or allreduce_hook(None, bucket))
    packed, work = PackedModel(model), work_of_all()
    for context in (model.no_sync if accumulate else nullcontext, nullcontext):
        with context():
            step(packed, work[RANK])
        expected_losses(alone, work, None)
    return {"error": relative_error(gradient_of(model), gradient_of(alone)), "reductions": len(calls)}


def weights_left_out(**options):
    """Those without a gradient after each of three loops, and those that AdamW never moved."""
    model = make_model()
    model.spare = torch.nn.Parameter(torch.ones(3))
    before, optimizer = copy.deepcopy(model.state_dict()), torch.optim.AdamW(model.parameters())
    packed = PackedModel(DistributedDataParallel(model, **options))
    states = group(1, hidden_states=True, top_k=1)
    without_gradient = []
    # The output layer is in no rank's loss, then in one rank's, and then in none again.
    for scored in (False, ODD, False):
        for batch in run_waves(Planner(packed.shape), [states], packed, MemoryMeter("cpu")):
            first = batch.outputs[0][0]
            batch.backward((first.top_k.logprobs if scored else first.hidden_states).mul_(2).sum())
        without_gradient.append([name for name, each in model.named_parameters() if each.grad is None])
        optimizer.step()
        optimizer.zero_grad()
    unmoved = [name for name, each in model.named_parameters() if torch.equal(each, before[name])]
    return {"without gradient": without_gradient, "unmoved": unmoved}


def accumulated_unsharded():
    """As accelerate's `no_sync` does. Some rank has no work in the loop that reduces."""
    alone = make_model()
    model = sharded(copy.deepcopy(alone))
    packed = PackedModel(model)
    for reduces, work in ((False, work_of_all()), (True, [[group(1)], []])):
        model.set_requires_gradient_sync(reduces)
        step(packed, work[RANK])
        expected_losses(alone, work, None)
    return {"error": relative_error(gradient_of(model), gradient_of(alone))}


def direct(wrap, odd_work=None):
    """Two calls and one backward, without the loop."""
    alone = make_model()
    model = wrap(copy.deepcopy(alone))
    packed = PackedModel(model)
    work = [[group(1 + rank), group(9) + group(8, top_k=1, no_grad=True)] for rank in range(SIZE)]
    work[-1] = odd_work or [group(5, hidden_states=True), group(6, logits=True)]
    for _ in range(2):
        sum(loss_of(packed(Planner(packed.shape).plan(item))) for item in work[RANK]).backward()
        expected_losses(alone, work, None)
    return {"error": relative_error(gradient_of(model), gradient_of(alone))}


def example():
    model = make_model(eos_token_id=None)
    torch.manual_seed(RANK)
    with redirect_stdout(io.StringIO()) as printed:
        script = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "policy_gradient.py"))
        script["train"](model, 1, 500_000 if ODD else None)
    return {"weights": model.lm_head.weight.tolist(), "printed": printed.getvalue()}


def misused(wrap, use):
    model = wrap(make_model())
    return use(PackedModel(model), model)


def late_backward(packed, _model):
    losses = []
    step(packed, [group(1)], lambda _, loss: losses.append(loss))
    losses[0].backward()


def early_update(packed, model):
    optimizer = torch.optim.SGD(model.parameters())
    step(packed, [group(1)], lambda batch, loss: (batch.backward(loss), optimizer.step()))


def leave_early(packed, _model):
    with warnings.catch_warnings(record=True) as caught:
        for batch in run_waves(Planner(packed.shape), [group(1), group(2)], packed, MemoryMeter("cpu")):
            batch.backward(loss_of(batch.outputs[0]))
            break
    return " ".join(str(each.message) for each in caught)


def bad_token(packed, _model):
    step(packed, [group(99 if ODD else 1)])


def hook_on_one_rank(packed, model):
    if ODD:
        model.register_forward_hook(lambda *_: None)
    return step(packed, [group(1)])[1]


join_group(RANK, SIZE, FOLDER)
LINE = init_device_mesh("cpu", (SIZE,))
GRID = init_device_mesh("cpu", (SIZE, 1), mesh_dim_names=("replicate", "shard"))
BFLOAT16 = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
WRAPPERS = {"ddp": DistributedDataParallel, "fsdp": sharded}

SCENARIOS = {}
for kind, wrap in WRAPPERS.items():
    SCENARIOS[f"{kind}: plain"] = partial(train, wrap, steps=3)
    SCENARIOS[f"{kind}: adapter as reference"] = partial(train, wrap, lora=True, reference="adapter")
    if SIZE > 2:  # The rest do not depend on the number of ranks.
        continue
    for name, scenario in {
        "tied, recomputed": partial(train, wrap, tie_word_embeddings=True, recompute="plain", steps=1),
        "reentrant": partial(train, wrap, recompute="reentrant", steps=1),
        "sharded reference": partial(train, wrap, reference="sharded", steps=1),
        "unshared": partial(train, wrap, reference="sharded", steps=1, share_prefixes=False),
        "two RoPEs": partial(train, wrap, rope_parameters=LONGROPE, steps=1),
        "adapter, both with gradients": partial(train, wrap, lora=True, reference="adapter", no_grad=False),
        "plain backward": partial(train, wrap, run=plain_backward, steps=1),
        "own collective": partial(train, wrap, run=with_a_collective_in_the_body, steps=1),
        "retry": partial(train, wrap, run=after_a_failed_attempt(lambda *_: 1 / 0), steps=1),
        "direct": partial(direct, wrap),
        "direct, no gradients": partial(direct, wrap, [group(5, top_k=1, no_grad=True)]),
        "late backward": partial(misused, wrap, late_backward),
        "bad token": partial(misused, wrap, bad_token),
        "local planner": partial(misused, wrap, lambda packed, _: step(packed, [], group="local")),
    }.items():
        SCENARIOS[f"{kind}: {name}"] = scenario
if SIZE == 2:
    SCENARIOS |= {
        "ddp: unused": partial(train, with_a_spare_parameter),
        "ddp: bucket views": partial(train, partial(DistributedDataParallel, gradient_as_bucket_view=True)),
        "ddp: left out": weights_left_out,
        "ddp: left out, searched for": partial(weights_left_out, find_unused_parameters=True),
        "ddp: left out, bucket views": partial(weights_left_out, gradient_as_bucket_view=True),
        "ddp: each loop": partial(reductions, accumulate=False),
        "ddp: accumulated": partial(reductions, accumulate=True),
        "ddp: early update": partial(misused, DistributedDataParallel, early_update),
        "ddp: static": partial(misused, partial(DistributedDataParallel, static_graph=True), None),
        "fsdp: tail": partial(train, partial(sharded, tail=True)),
        "fsdp: tied tail": partial(train, partial(sharded, tail=True), tie_word_embeddings=True),
        "fsdp: checkpoint_wrapper": partial(train, sharded_and_recomputed, steps=1),
        "fsdp: accumulated": accumulated_unsharded,
        "ddp: example": example,
        "ddp: left early": partial(misused, DistributedDataParallel, leave_early),
        "fsdp: root resharded": partial(train, partial(sharded, reshard_after_forward=True), steps=1),
        "fsdp: hybrid": partial(train, partial(sharded, mesh=GRID), steps=1),
        # Sharp attention would magnify the rounding, which is all that this one is about.
        "fsdp: bfloat16": partial(train, partial(sharded, mp_policy=BFLOAT16), steps=1, weight_size=0.05),
        "fsdp: hook on one rank": partial(misused, sharded, hook_on_one_rank),
        "fsdp: hidden": partial(
            misused, sharded, lambda packed, _: step(packed, [group(1)], forward=lambda plan: packed(plan))
        ),
        "fsdp: no root": partial(misused, without_root, None),
    }

record(SCENARIOS, RANK, FOLDER)
dist.destroy_process_group()
