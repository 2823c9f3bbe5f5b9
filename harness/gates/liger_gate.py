"""The gate of LinkedIn's Liger Kernel: chunked JSD, chunked GRPO and the fused linear cross-entropy."""

import inspect
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bystander.harness import Gate, Unsupported, stand_ins
from bystander.properties import PerRow, PerToken

RECOGNISED_BY = "liger_kernel/ops/fused_linear_cross_entropy.py"

with stand_ins("transformers"):
    import liger_kernel
    from liger_kernel.ops.fused_linear_cross_entropy import LigerFusedLinearCrossEntropyFunction

gate = Gate("Liger Kernel", ["The chunked losses run without torch.compile."])
# They import torch's compiler, which the Triton targets do not need.
gate.preload("liger_kernel.chunked_loss.grpo_loss", target="fused_linear_grpo.*")
gate.preload("liger_kernel.chunked_loss.jsd_loss", target="fused_linear_jsd")

WIDTH, VOCAB, IGNORED = 2, 5, -100
HIDDEN, LOGPROBS = PerToken(shape=(WIDTH,)), PerToken(-3, 0)
TOKENS, LABELS = PerToken(0, VOCAB - 1, dtype=int), PerToken(0, VOCAB - 1, dtype=int, pad=IGNORED)


def chunked_loss(name: str, **options: object) -> Any:
    loss = getattr(getattr(liger_kernel, "chunked_loss", None), name, None)
    if loss is None:
        raise Unsupported(f"this release has no {name}")
    if lacking := options.keys() - inspect.signature(loss).parameters.keys():
        raise Unsupported(f"this release's {name} takes no {', '.join(sorted(lacking))}")
    return loss(compiled=False, **options)


def head(like: Tensor, seed: int = 0) -> Tensor:
    """The weight of an output layer, [VOCAB, WIDTH]."""
    return torch.randn(VOCAB, WIDTH, generator=torch.Generator().manual_seed(seed)).to(like)


@gate.masked(
    {"student": HIDDEN, "teacher": HIDDEN, "labels": LABELS},
    output="scalar",
    grad="student",
    also=["left-padding-inert", "gaps-inert"],
)
def fused_linear_jsd(student: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
    loss = chunked_loss("LigerFusedLinearJSDLoss", chunk_size=16)
    student, teacher = student.flatten(0, 1), teacher.flatten(0, 1)
    return loss(student, head(student), teacher, head(teacher, seed=1), labels.flatten())


def grpo(loss_type: str, hidden: Tensor, tokens: Tensor, mask: Tensor, **inputs: Tensor) -> Tensor:
    options = {"loss_type": loss_type, "chunk_size": 2, "max_completion_length": 256}
    if loss_type == "luspo":  # It is defined at the level of sequences.
        options["importance_sampling_level"] = "sequence"
    loss = chunked_loss("LigerFusedLinearGRPOLoss", **options)
    try:
        return loss(hidden, head(hidden), tokens, mask.long(), **inputs)[0]
    except ValueError as error:
        if "Unknown loss type" in str(error):
            raise Unsupported(f"this release has no loss type {loss_type}") from None
        raise


GRPO_INPUTS = {
    "hidden": HIDDEN,
    "tokens": TOKENS,
    "advantages": PerRow(),
    "old_per_token_logps": LOGPROBS,
    "ref_per_token_logps": LOGPROBS,
}
for loss_type in ("grpo", "bnpo", "dr_grpo", "dapo", "cispo", "sapo", "luspo", "vespo"):
    gate.masked(
        GRPO_INPUTS, output="scalar", grad="hidden", also="gaps-inert", name=f"fused_linear_grpo.{loss_type}"
    )(partial(grpo, loss_type))


def cross_entropy(hidden: Tensor, weight: Tensor, labels: Tensor, reduction: str) -> Tensor:
    no_extras = (None, None, IGNORED, 0.0, 0.0)  # Bias, class weights, the ignored label, z-loss, smoothing.
    flat = (hidden.flatten(0, 1), weight, labels.flatten())
    return LigerFusedLinearCrossEntropyFunction.apply(*flat, *no_extras, reduction)[0]


@gate.masked(
    {"hidden": HIDDEN, "labels": TOKENS},
    output="scalar",
    also="left-padding-inert",
    kernels=True,
    name="fused_linear_cross_entropy.none",
)
def masked_by_the_caller(hidden: Tensor, labels: Tensor, mask: Tensor) -> dict[str, Any]:
    weight = head(hidden).requires_grad_()
    loss = (cross_entropy(hidden.requires_grad_(), weight, labels, "none") * mask.flatten()).sum()
    loss.backward()
    return {"loss": loss, "gradient of the weight": weight.grad}


@gate.masked(
    {"hidden": HIDDEN, "labels": LABELS},
    output="scalar",
    grad="hidden",
    kernels=True,
    name="fused_linear_cross_entropy.mean",
)
def masked_by_its_labels(hidden: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(hidden, head(hidden), labels, "mean")
