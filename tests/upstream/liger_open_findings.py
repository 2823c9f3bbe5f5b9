"""Prints, for each finding that is open in Liger, its own result for two arrangements of the same rows."""

import json

import torch
from liger_kernel.chunked_loss import (
    LigerFusedLinearDPOLoss,
    LigerFusedLinearGRPOLoss,
    LigerFusedLinearKTOLoss,
)
from liger_kernel.transformers.grpo_loss import triton_grpo_loss

WEIGHT = torch.linspace(0, 3, 10).reshape(5, 2).sin()
HIDDEN = torch.tensor([[[1.0, 2.0], [-1.0, 0.5], [0.0, 1.0]], [[0.5, 0.5], [2.0, -1.0], [1.0, 1.0]]])
SEQUENCES = {"loss_type": "luspo", "importance_sampling_level": "sequence"}


def batch(mask, first_row=0):
    mask = torch.tensor(mask)
    hidden = HIDDEN[first_row : first_row + len(mask), : mask.shape[1] + 1].clone().requires_grad_()
    return hidden, torch.zeros_like(mask), mask, torch.full(mask.shape, -1.5)


def chunked(mask, first_row=0, count=None, **options):
    hidden, tokens, mask, logps = batch(mask, first_row)
    given = {"old_per_token_logps": logps, "ref_per_token_logps": logps, "num_items_in_batch": count}
    loss = LigerFusedLinearGRPOLoss(compiled=False, **options)
    return loss(hidden[:, :-1], WEIGHT, tokens, mask, torch.ones(len(mask)), **given)[0].item()


def triton(mask, **options):
    hidden, tokens, mask, logps = batch(mask)
    arguments = (hidden @ WEIGHT.T, logps, logps, tokens, torch.ones(len(mask)), mask)
    return triton_grpo_loss(*arguments, reduce=True, **options)[0].item()


def in_micro_batches(count=None, **options):
    """Without the count, each is divided by the two steps of accumulation, as TRL 1.10.0 does."""
    parts = chunked([[1, 0]], count=count, **options) + chunked([[1, 1]], 1, count=count, **options)
    return chunked([[1, 0], [1, 1]], **options), parts if count else parts / 2


def logged_logits(kind, width):
    hidden, labels = HIDDEN[:, :width].clone(), torch.tensor([[0, -100], [0, -100]])[:, :width]
    if kind == "dpo":
        return LigerFusedLinearDPOLoss(compiled=False, use_ref_model=False)(WEIGHT, hidden, labels)[1][
            2
        ].item()
    desirable = torch.tensor([True, False])
    return LigerFusedLinearKTOLoss(compiled=False)(hidden, WEIGHT, labels, None, desirable)[1][2].item()


if __name__ == "__main__":
    pairs = {"dapo in micro-batches, given the count": in_micro_batches(count=3, loss_type="dapo")}
    for loss_type in ("dapo", "cispo", "vespo"):
        pairs[f"{loss_type} in micro-batches"] = in_micro_batches(loss_type=loss_type)
    for name, loss in {"chunked": chunked, "triton": triton}.items():
        pairs[f"{name} grpo with an idle row"] = [
            loss(mask, loss_type="grpo") for mask in ([[1]], [[1], [0]])
        ]
        for level, options in {"sequences": SEQUENCES, "tokens": {"loss_type": "luspo", "beta": 0.0}}.items():
            pairs[f"{name} luspo of {level}, padded"] = [loss(mask, **options) for mask in ([[1]], [[1, 0]])]
    for kind in ("dpo", "kto"):
        pairs[f"{kind}'s logits, padded"] = [logged_logits(kind, width) for width in (1, 2)]
    print(json.dumps(pairs))
