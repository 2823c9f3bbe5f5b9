"""The gate of LinkedIn's Liger Kernel: chunked JSD, chunked GRPO and the fused linear cross-entropy."""

import inspect
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from bystander.harness import Gate, Unsupported, stand_ins
from bystander.properties import PerRow, PerToken, Total

RECOGNISED_BY = "liger_kernel/ops/fused_linear_cross_entropy.py"

gate = Gate("Liger Kernel", ["The chunked losses run without torch.compile."])

WIDTH, VOCAB, IGNORED = 2, 5, -100
HIDDEN, LOGPROBS = PerToken(shape=(WIDTH,)), PerToken(-3, 0)
LOSS_TYPES = ("grpo", "bnpo", "dr_grpo", "dapo", "cispo", "sapo", "luspo", "vespo")


def load(module: str, name: str) -> Any:
    """None if this release lacks the module."""
    with stand_ins("transformers"):
        try:
            return getattr(import_module(f"liger_kernel.{module}"), name)
        except ModuleNotFoundError as error:
            if not f"liger_kernel.{module}".startswith(error.name or "?"):
                raise
            return None


JSD = load("chunked_loss.jsd_loss", "LigerFusedLinearJSDLoss")
GRPO = load("chunked_loss.grpo_loss", "LigerFusedLinearGRPOLoss")
CROSS_ENTROPY = load("ops.fused_linear_cross_entropy", "LigerFusedLinearCrossEntropyFunction")


def head(like: Tensor, seed: int = 0) -> Tensor:
    """The weight of an output layer, [VOCAB, WIDTH]."""
    return torch.randn(VOCAB, WIDTH, generator=torch.Generator().manual_seed(seed)).to(like)


@gate.masked(
    {"student": HIDDEN, "teacher": HIDDEN, "labels": PerToken(0, VOCAB - 1, dtype=int, pad=IGNORED)},
    output="scalar",
    grad="student",
    also=["left-padding-inert", "gaps-inert"],
)
def fused_linear_jsd(student: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
    if JSD is None:
        raise Unsupported("this release has no chunked JSD")
    loss = JSD(compiled=False, chunk_size=16)
    return loss(
        student.flatten(0, 1), head(student), teacher.flatten(0, 1), head(teacher, 1), labels.flatten()
    )


def grpo(
    loss_type: str, hidden: Tensor, tokens: Tensor, mask: Tensor, total: Total, **inputs: Tensor
) -> Tensor:
    if GRPO is None or "loss_type" not in inspect.signature(GRPO).parameters:
        raise Unsupported("this release has no chunked GRPO loss with loss types")
    # LUSPO is defined at the level of sequences.
    options = {"importance_sampling_level": "sequence"} if loss_type == "luspo" else {}
    try:
        if options and "importance_sampling_level" not in inspect.signature(GRPO).parameters:
            raise ValueError("Unknown loss type")
        loss = GRPO(compiled=False, chunk_size=2, loss_type=loss_type, max_completion_length=256, **options)
        return loss(hidden, head(hidden), tokens, mask.long(), **inputs)[0]
    except ValueError as error:
        if "Unknown loss type" in str(error):
            raise Unsupported(f"this release has no loss type {loss_type}") from None
        raise


GRPO_INPUTS = {
    "hidden": HIDDEN,
    "tokens": PerToken(0, VOCAB - 1, dtype=int),
    "advantages": PerRow(),
    "old_per_token_logps": LOGPROBS,
    "ref_per_token_logps": LOGPROBS,
}
for loss_type in LOSS_TYPES:
    gate.masked(
        GRPO_INPUTS, output="scalar", grad="hidden", also="gaps-inert", name=f"fused_linear_grpo.{loss_type}"
    )(partial(grpo, loss_type))


@gate.masked(
    {"hidden": HIDDEN, "labels": PerToken(0, VOCAB - 1, dtype=int)},
    output="scalar",
    also="left-padding-inert",
    kernels=True,
    name="fused_linear_cross_entropy.none",
)
def masked_by_the_caller(hidden: Tensor, labels: Tensor, mask: Tensor) -> dict[str, Any]:
    weight, flat = head(hidden).requires_grad_(), hidden.flatten(0, 1).requires_grad_()
    losses = cross_entropy(flat, weight, labels.flatten(), "none")
    loss = (losses * mask.flatten()).sum()
    loss.backward()
    return {"loss": loss, "gradient of the weight": weight.grad}


@gate.masked(
    {"hidden": HIDDEN, "labels": PerToken(0, VOCAB - 1, dtype=int, pad=IGNORED)},
    output="scalar",
    grad="hidden",
    kernels=True,
    name="fused_linear_cross_entropy.mean",
)
def masked_by_its_labels(hidden: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(hidden.flatten(0, 1), head(hidden), labels.flatten(), "mean")


def cross_entropy(hidden: Tensor, weight: Tensor, labels: Tensor, reduction: str) -> Tensor:
    return CROSS_ENTROPY.apply(hidden, weight, labels, None, None, IGNORED, 0.0, 0.0, reduction)[0]
