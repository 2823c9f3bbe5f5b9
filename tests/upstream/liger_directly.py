"""Prints whether Liger gives the same result for the two fillers of a case, which it reads from stdin."""

import json
import sys

import torch

WEIGHT = torch.linspace(-1, 1, 10).reshape(5, 2).sin()


def flat(case, filler, name, *shape):
    """The first row, and one masked token after it."""
    size = torch.Size(shape).numel()
    return torch.tensor(case["rows"][0][name] + (filler.get(name, [-100]) * size)[:size]).reshape(-1, *shape)


def jsd(case, filler):
    from liger_kernel.chunked_loss.jsd_loss import LigerFusedLinearJSDLoss

    student, teacher = (flat(case, filler, name, 2) for name in ("student", "teacher"))
    loss = LigerFusedLinearJSDLoss(compiled=False)
    return loss(student, WEIGHT, teacher, WEIGHT.flip(0), flat(case, filler, "labels"))


def cross_entropy(case, filler):
    from liger_kernel.ops.fused_linear_cross_entropy import LigerFusedLinearCrossEntropyFunction as Function

    weight, hidden = WEIGHT.clone().requires_grad_(), flat(case, filler, "hidden", 2).requires_grad_()
    losses = Function.apply(hidden, weight, flat(case, filler, "labels"), None, None, -100, 0.0, 0.0, "none")[
        0
    ]
    losses[:-1].sum().backward()
    return weight.grad


if __name__ == "__main__":
    function, case = {"jsd": jsd, "cross_entropy": cross_entropy}[sys.argv[1]], json.load(sys.stdin)
    same = torch.equal(function(case, case["filler"]), function(case, case["filler"] | case["refill"]))
    print("same" if same else "different")
