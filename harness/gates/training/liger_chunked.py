"""Liger's chunked losses, without `torch.compile`. GRPO, DPO and KTO get what TRL 1.10.0 gives them."""

from typing import Any

import torch
from torch import Tensor

from bystander.harness.gates.any_release import call_with_all, part, takes, unsupported_if
from bystander.properties import Total

from .shared import IGNORED, accumulation_steps, head, stacked

MODULE = "liger_kernel.chunked_loss"
_REFERENCE_SCALE = 0.9  # A reference model is close to the policy.


def _loss(name: str, **options: object) -> Any:
    return call_with_all(part(f"{MODULE}:LigerFusedLinear{name}Loss"), compiled=False, **options)


def _chunk_size(rows: int, chunks: int) -> int:
    """Rows in a chunk, with `micro_batch_size` as the number of chunks.

    Under all laws but one that is the whole batch, which gives Liger's default of 1.
    """
    return max(1, rows // chunks)


def distillation(name: str, student: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
    student, teacher = student.flatten(0, 1), teacher.flatten(0, 1)
    return _loss(name, chunk_size=16)(
        student, head(student), teacher, head(teacher, seed=1), labels.flatten()
    )


def grpo(
    options: dict[str, Any],
    is_given_the_count: bool,
    hidden: Tensor,
    tokens: Tensor,
    mask: Tensor,
    total: Total,
    **inputs: Tensor,
) -> dict[str, Any]:
    """TRL does not pass `num_items_in_batch`, and divides each loss by the steps of accumulation."""
    if takes(part(f"{MODULE}:LigerFusedLinearGRPOLoss"), "use_bias_correction_kl"):
        options = {**options, "use_bias_correction_kl": True}  # TRL's default.
    function = _loss("GRPO", chunk_size=2, max_completion_length=256, **options).forward
    steps = accumulation_steps(len(mask), total)
    if is_given_the_count:
        inputs["num_items_in_batch"], steps = torch.tensor(total.tokens), 1
    with unsupported_if("Unknown loss type", f"loss type {options['loss_type']}"):
        loss, metrics = call_with_all(function, hidden, head(hidden), tokens, mask.long(), **inputs)
    return {"loss": loss / steps, "metrics": metrics}


def paired(
    name: str,
    options: dict[str, Any],
    chosen: Tensor,
    chosen_labels: Tensor,
    rejected: Tensor,
    rejected_labels: Tensor,
    micro_batch_size: int,
) -> dict[str, Any]:
    hidden, labels = stacked(chosen, rejected, 0), stacked(chosen_labels, rejected_labels, IGNORED)
    weight, size = head(hidden), _chunk_size(len(chosen), micro_batch_size)
    reference = (
        {"ref_input": hidden.detach(), "ref_weight": weight * _REFERENCE_SCALE} if name == "DPO" else {}
    )
    with unsupported_if("Unsupported loss_type", f"loss type {options.get('loss_type')}"):
        loss, outputs = _loss(name, chunk_size=size, **options)(weight, hidden, labels, **reference)
    chosen_logps, rejected_logps, chosen_logits, rejected_logits, *others = outputs
    return {
        "loss": loss,
        "logps": torch.stack([chosen_logps, rejected_logps], dim=1).detach(),
        "logits": {"chosen": chosen_logits, "rejected": rejected_logits},
        # The NLL term, and rewards either of each row or already averaged. Trainers log their means.
        "rewards": [torch.as_tensor(each).detach().mean() for each in others],
    }


def kto(hidden: Tensor, labels: Tensor, desirable: Tensor, micro_batch_size: int) -> dict[str, Any]:
    weight, size = head(hidden), _chunk_size(len(hidden), micro_batch_size)
    reference = {"ref_input": hidden.detach(), "ref_weight": weight * _REFERENCE_SCALE}
    loss, outputs = _loss("KTO", use_ref_model=True, chunk_size=size)(
        hidden, weight, labels, preference_labels=desirable.bool(), kl=hidden.new_tensor([0.1]), **reference
    )
    chosen_logps, rejected_logps, chosen_logits, rejected_logits, *rewards = outputs
    return {
        "loss": loss,
        "rewards": rewards,
        "logps": {"chosen": chosen_logps, "rejected": rejected_logps},
        "logits": {"chosen": chosen_logits, "rejected": rejected_logits},
    }
