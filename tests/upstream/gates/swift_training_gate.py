"""ms-swift's accuracy of each packed row, and its advantages within groups."""

import torch

from bystander.harness import Gate, stand_ins
from bystander.properties import PerRow, PerToken

with stand_ins("transformers", "swift.utils", lazy=["swift"]):
    from swift.metrics.acc import compute_acc
    from swift.rl_core.advantage import compute_advantages

gate = Gate()
tokens = {"preds": PerToken(0, 1, dtype=int), "labels": PerToken(0, 1, dtype=int, scored=True)}


@gate.masked(tokens, output="row", layout="packed")
def accuracy(preds, labels, loss_mask, cu_seqlens):
    labels = labels.masked_fill(~loss_mask, -100)
    metrics = compute_acc(preds[None], labels[None], acc_strategy="seq", cu_seqlens=cu_seqlens)
    return torch.tensor(metrics["seq_acc"])


@gate.masked({"rewards": PerRow(shape=(2,))}, output="row", groups=(2, 4))
def advantages(rewards, group_size):
    return compute_advantages(rewards, torch.tensor([1.0, 0.5]), group_size)
