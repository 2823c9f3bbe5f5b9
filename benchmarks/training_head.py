"""Log-probabilities and their backward on a GPU, beside Liger and the four matrix products that they need."""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import torch
from torch import Tensor

from bystander.accelerated.training import head, softmax
from bystander.harness.core.sources.releases import fetch_release

from .frame import Row, require_cuda

PEER = "Liger 0.8.7"
ROWS, HIDDEN_SIZE, VOCAB_SIZE = 9_600, 896, 151_936

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]  # of hidden states, the weight and the labels


def our_loss(hidden: Tensor, weight: Tensor, labels: Tensor, temperature: float, entropy: bool) -> Tensor:
    rows = torch.arange(len(hidden), device=hidden.device)
    distributions = head.Distributions(rows, torch.full_like(rows, temperature, dtype=torch.float32))
    layer = head.Head(weight, None, 1, None, len(hidden))
    logprobs, entropies = layer.score(hidden, distributions, softmax.Pairs(rows, labels), entropy)
    return -logprobs.sum() if entropies is None else -logprobs.sum() - 0.01 * entropies.sum()


def liger_loss(hidden: Tensor, weight: Tensor, labels: Tensor, reduction: str, widths: int) -> Tensor:
    """Given "sum", Liger makes the gradients in the forward, with three products. A loss that weighs each
    token's log-probability, as a policy's does, needs "none" and four.
    """
    from liger_kernel.ops.fused_linear_cross_entropy import LigerFusedLinearCrossEntropyFunction

    # An autograd function takes no keywords. All are its defaults but the reduction and the workspace.
    options = (None, None, -100, 0.0, 0.0, reduction, None, False, None, False, False, False, None, None)
    return LigerFusedLinearCrossEntropyFunction.apply(hidden, weight, labels, *options, widths)[0].sum()


def step(loss_of: Loss, hidden: Tensor, weight: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    loss = loss_of(hidden, weight, labels)
    return loss.detach(), *torch.autograd.grad(loss, (hidden, weight))


@torch.no_grad()
def four_products(hidden: Tensor, weight: Tensor) -> None:
    """The logits, the logits again, and the two gradients, each as one whole product."""
    for _ in range(2):
        logits = hidden @ weight.T
    _ = logits @ weight, logits.T @ hidden


def measure(call: Callable[[], object], repeats: int = 15) -> tuple[float, int]:
    """The median wall time of a call, host work included, and its peak bytes above what it was given."""
    call()
    times, before_bytes = [], torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    for _ in range(repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times), torch.cuda.max_memory_allocated() - before_bytes


def require_close(ours: tuple[Tensor, ...], theirs: tuple[Tensor, ...], roundings: int) -> None:
    """Independent bfloat16 roundings, of 2**-8 each, add up as the root of their number."""
    for name, one, other in zip(("loss", "hidden gradient", "weight gradient"), ours, theirs, strict=True):
        if not torch.dist(one.float(), other.float()) <= roundings**0.5 * 2**-8 * other.float().norm():
            raise AssertionError(f"our {name} differs from the peer's, so timing them would mean nothing")


def make_inputs(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The logits have a standard deviation of 3."""
    torch.manual_seed(0)
    hidden = torch.randn(ROWS, HIDDEN_SIZE, device=device, dtype=torch.bfloat16)
    weight = 0.1 * torch.randn(VOCAB_SIZE, HIDDEN_SIZE, device=device, dtype=torch.bfloat16)
    return hidden.requires_grad_(), weight.requires_grad_(), torch.randint(VOCAB_SIZE, (ROWS,), device=device)


def suite() -> Iterator[Row]:
    inputs = make_inputs(require_cuda())
    sys.path.append(str(fetch_release("liger-kernel", "0.8.7")))
    plain, sampled = (
        partial(step, partial(our_loss, temperature=temperature, entropy=entropy), *inputs)
        for temperature, entropy in ((1.0, False), (0.7, True))
    )
    with mock.patch.object(head, "_backend", return_value=softmax):
        expected, (_, torch_bytes) = sampled(), measure(plain, repeats=1)
    require_close(sampled(), expected, roundings=2)

    def liger(reduction: str, widths: int) -> tuple[float, int]:
        call = partial(step, partial(liger_loss, reduction=reduction, widths=widths), *inputs)
        require_close(plain(), call(), roundings=150)  # Liger rounds its sum after each of up to 150 chunks.
        return measure(call)

    liger_s, liger_bytes = liger("sum", widths=1)
    floor_s, _ = measure(partial(four_products, *inputs[:2]))
    (plain_s, plain_bytes), (sampled_s, sampled_bytes) = measure(plain), measure(sampled)
    for name, seconds in (("log-probabilities", plain_s), ("the same at 0.7, with entropy", sampled_s)):
        note = f"Liger's peak is {liger_bytes / 1e6:.0f} MB"
        yield Row(name, "s", seconds, liger_s, PEER, floor_s, min_speedup=1, max_over_floor=1.5, note=note)
    for reduction in ("none", "sum"):
        roomy_s, roomy_bytes = liger(reduction, widths=6)  # Chunks of 512 rows, about our workspace.
        name = f'against chunk_mem_const=6, reduction="{reduction}"'
        yield Row(name, "s", plain_s, roomy_s, PEER, note=f"Liger's peak is {roomy_bytes / 1e6:.0f} MB")
    peak_bytes = max(plain_bytes, sampled_bytes)
    yield Row("peak memory, with both gradients", "B", peak_bytes, torch_bytes, "Torch path", min_speedup=1)
