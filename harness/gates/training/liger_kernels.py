"""Liger's Triton losses. Most take tokens as rows, so a batch is flattened as a model's forward does."""

from typing import Any

import torch
from torch import Tensor

from bystander.harness.gates.any_release import call_with_all, part, unsupported_if
from bystander.properties import Total

from .shared import IGNORED, VOCAB, accumulation_steps, head

MODULE = "liger_kernel.transformers"
_EXTRAS = {"label_smoothing": 0.1, "lse_square_scale": 0.01}
_LOGGED = {"return_z_loss": True, "return_token_accuracy": True}


def _loss(name: str, **options: object) -> Any:
    return call_with_all(part(f"{MODULE}:{name}"), **options)


def _rows(values: Tensor) -> Tensor:
    """[B * T, ...]. It is a copy, since several kernels write the gradient over their input."""
    return values.flatten(0, 1).clone()


def _class_weights(like: Tensor) -> Tensor:
    return torch.linspace(0.5, 1.5, VOCAB).to(like)


def _with_metrics(output: Any) -> dict[str, Any]:
    return {"loss": output.loss, "metrics": {"z_loss": output.z_loss, "accuracy": output.token_accuracy}}


def _fused_linear_cross_entropy(hidden: Tensor, weight: Tensor, labels: Tensor, reduction: str) -> Tensor:
    function = part("liger_kernel.ops.fused_linear_cross_entropy:LigerFusedLinearCrossEntropyFunction")
    no_extras = (None, None, IGNORED, 0.0, 0.0)  # Bias, class weights, the ignored label, z-loss, smoothing.
    return function.apply(hidden.flatten(0, 1), weight, labels.flatten(), *no_extras, reduction)[0]


def masked_by_the_caller(hidden: Tensor, labels: Tensor, mask: Tensor) -> dict[str, Any]:
    weight = head(hidden).requires_grad_()
    loss = (
        _fused_linear_cross_entropy(hidden.requires_grad_(), weight, labels, "none") * mask.flatten()
    ).sum()
    loss.backward()
    return {"loss": loss, "gradient of the weight": weight.grad}


def masked_by_its_labels(hidden: Tensor, labels: Tensor) -> Tensor:
    return _fused_linear_cross_entropy(hidden, head(hidden), labels, "mean")


def fused_linear_extras(hidden: Tensor, labels: Tensor) -> dict[str, Any]:
    loss = _loss("LigerFusedLinearCrossEntropyLoss", ce_weight=_class_weights(hidden), **_EXTRAS, **_LOGGED)
    return _with_metrics(loss(head(hidden), _rows(hidden), labels.flatten()))


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return _loss("LigerCrossEntropyLoss")(_rows(logits), labels.flatten())


def cross_entropy_with_extras(logits: Tensor, labels: Tensor) -> dict[str, Any]:
    loss = _loss("LigerCrossEntropyLoss", weight=_class_weights(logits), **_EXTRAS, **_LOGGED)
    return _with_metrics(loss(_rows(logits), labels.flatten()))


def vocab_parallel_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """With the whole vocabulary on one rank. It takes time first, and gives 0 for an ignored label."""
    loss = _loss("LigerVocabParallelCrossEntropy", label_smoothing=0.1)
    return loss(
        logits.transpose(0, 1).clone(memory_format=torch.contiguous_format), labels.T.contiguous()
    ).sum(0)


def fused_linear_scaled_cross_entropy(hidden: Tensor, labels: Tensor) -> list[Tensor]:
    function = part("liger_kernel.ops:LigerFusedLinearScaledCrossEntropyFunction")
    nll, entropy = function.apply(_rows(hidden), head(hidden), labels.flatten(), 0.7, IGNORED, 1, True)
    return [nll.view_as(labels).sum(1), entropy.view_as(labels).sum(1)]


def jsd(logits: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
    return _loss("LigerJSD")(_rows(logits).log_softmax(-1), _rows(teacher).log_softmax(-1), labels.flatten())


def tvd(logits: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
    loss = _loss("LigerTVDLoss", ignore_index=IGNORED)
    return loss(_rows(logits).softmax(-1), _rows(teacher).softmax(-1), labels.flatten())


def kl_div(logits: Tensor, teacher: Tensor, mask: Tensor) -> Tensor:
    """It takes no mask, so its caller masks the unreduced loss."""
    loss = part(f"{MODULE}:LigerKLDIVLoss")(reduction="none")
    return loss(_rows(logits).log_softmax(-1), _rows(teacher).softmax(-1)).view_as(logits)


def fused_ce_tvd(logits: Tensor, teacher: Tensor, labels: Tensor) -> list[Tensor]:
    terms = _loss("LigerFusedCETVDLoss")(_rows(logits), _rows(teacher), labels.flatten())
    return [term.view_as(labels).sum(1) for term in terms]


def fused_linear_jsd(hidden: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
    loss = _loss("LigerFusedLinearJSD")
    return loss(_rows(hidden), head(hidden), _rows(teacher), head(teacher, seed=1), labels.flatten())


def fused_linear_kl_div(hidden: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
    loss = _loss("LigerFusedLinearKLDivLoss")
    return loss(_rows(hidden), head(hidden), _rows(teacher).softmax(-1), labels.flatten())


def fused_linear_score_centering(
    hidden: Tensor, tokens: Tensor, sampler: Tensor, advantages: Tensor, mask: Tensor, total: Total
) -> dict[str, Any]:
    logps = sampler.log_softmax(-1)
    top, drawn = logps.topk(2), logps.gather(-1, tokens[..., None])[..., 0]
    arguments = (hidden, head(hidden), tokens, mask.long(), advantages, drawn, top.indices, top.values)
    loss, metrics = _loss("LigerFusedLinearScoreCenteringLoss")(*arguments, num_items_in_batch=total.tokens)
    return {"loss": loss, "metrics": metrics}


def grpo_loss(
    options: dict[str, Any],
    logits: Tensor,
    tokens: Tensor,
    advantages: Tensor,
    old_per_token_logps: Tensor,
    ref_per_token_logps: Tensor,
    mask: Tensor,
    total: Total,
) -> dict[str, Any]:
    function = part(f"{MODULE}.grpo_loss:triton_grpo_loss")
    logits = torch.cat([logits, logits[:, :1].detach()], dim=1)  # It drops the last place's.
    arguments = (logits, old_per_token_logps, ref_per_token_logps, tokens, advantages, mask.int())
    steps = accumulation_steps(len(mask), total)
    if options["loss_type"] in ("dapo", "cispo", "vespo"):  # These take the whole step's count instead.
        options, steps = {**options, "num_items_in_batch": total.tokens}, 1
    with unsupported_if("Unsupported loss_type", f"loss type {options['loss_type']}"):
        loss, metrics = call_with_all(function, *arguments, max_completion_length=256, reduce=True, **options)
    return {"loss": loss / steps, "metrics": metrics}
