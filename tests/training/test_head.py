"""What the output layer's laws leave out: compiled code, real sizes, mixed dtypes, and their own reach."""

import os
from unittest import mock

import pytest
import torch
from hypothesis import HealthCheck, given, settings

from bystander.accelerated.training import head, softmax
from bystander.harness.gates.own.head_cases import calls, labels_of


def test_the_cases_reach_the_edges_of_slices_and_tiles():
    drawn = []

    @settings(max_examples=200, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
    @given(calls())
    def collect(call):
        drawn.append(call)

    collect()
    states = {
        "entropy over slices": lambda call: call["entropy"] and call["slice_width"] < call["vocab_size"],
        "a second tile": lambda call: call["slice_width"] > 1024,
        "a slice of banned tokens": lambda call: call["banned"] == call["slice_width"],
        "a second tile of labels": lambda call: any(len(labels_of(ask)) > 128 for ask in call["asks"]),
        "a shared row": lambda call: len({ask["row"] for ask in call["asks"]}) < len(call["asks"]),
        "a second block": lambda call: call["block_rows"] < len(call["asks"]),
    }
    assert [name for name, reached in states.items() if sum(map(reached, drawn)) < 0.03 * len(drawn)] == []


@pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") == "1", reason="needs TRITON_INTERPRET to be unset")
def test_the_kernels_compile_for_sm_90_with_wide_loads():
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from bystander.accelerated.training import softmax_kernels as kernels

    constants = {"ENTROPY": True, "CAPPED": True, "STEP": 8, "COLUMNS": 1024}
    for kernel in (kernels.fold_kernel, kernels.differentiate_kernel):
        signature = {
            p.name: "constexpr" if p.is_constexpr else p.annotation or "*fp32" for p in kernel.params
        }
        own = {name: value for name, value in constants.items() if name in signature}
        source = triton.compiler.ASTSource(kernel, signature | {"p_logits": "*bf16"}, own)
        assert (
            "ld.global.v4" in triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": 1}).asm["ptx"]
        )


def score(hidden, weight, labels, packed_tokens):
    """The log-probabilities, the entropies, and the gradients of a loss of both."""
    rows = torch.arange(len(hidden), device=hidden.device)
    distributions = head.Distributions(rows, torch.full_like(rows, 0.7, dtype=torch.float32))
    layer = head.Head(weight, None, 1, None, packed_tokens)
    logprobs, entropies = layer.score(hidden, distributions, softmax.Pairs(rows, labels), entropy=True)
    loss = (logprobs * rows.cos() + entropies * rows.sin()).sum()
    return logprobs.detach(), entropies.detach(), *torch.autograd.grad(loss, (hidden, weight))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("rows", "vocab_size", "weight_dtype", "packed_tokens"),
    [
        pytest.param(3000, 51_865, torch.float32, 3000, id="float32 weights, as under autocast"),
        pytest.param(14_200, 151_936, torch.bfloat16, 10**7, id="a slice of more than 2**31 logits"),
    ],
)
def test_the_kernels_equal_the_torch_path_and_never_wait(rows, vocab_size, weight_dtype, packed_tokens):
    torch.manual_seed(0)
    hidden = torch.randn(rows, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    weight = (0.3 * torch.randn(vocab_size, 64, device="cuda", dtype=weight_dtype)).requires_grad_()
    labels = torch.randint(vocab_size, (rows,), device="cuda")
    with mock.patch.object(head, "_backend", return_value=softmax):
        expected = score(hidden, weight, labels, rows)
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = score(hidden, weight, labels, packed_tokens)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    for ours, theirs in zip(actual, expected, strict=True):
        # Row by row, so that one wrong row shows. A logit's gradient and its product are each rounded once.
        errors = (ours.float() - theirs.float()).reshape(len(ours), -1).norm(dim=1)
        sizes = theirs.float().reshape(len(ours), -1).norm(dim=1)
        assert (errors <= 2 * torch.finfo(torch.bfloat16).eps * (sizes + sizes.mean())).all()
