"""Targets for what a declaration means: wrong ones, what a function is called with, and tolerances."""

import torch

from bystander.harness import Gate
from bystander.properties import PerRow, PerToken

gate = Gate()
X = {"x": PerToken()}


def declare(name, function, inputs=X, output="scalar", **options):
    gate.masked(inputs, output=output, name=name, **options)(function)


RESULTS = {
    "scalar": lambda x, mask: (x * mask).sum() * torch.ones(3),
    "row": lambda x, mask: (x * mask).sum(1, keepdim=True) * torch.ones(2),
    "token": lambda x, mask: x * 2,
}
for actual, function in RESULTS.items():
    for declared in RESULTS.keys() - {actual}:
        declare(f"{actual} declared as {declared}", function, output=declared, grad="x")

declare("None", lambda x, mask: None)
declare("pairs of tokens", lambda x, mask: x[:, None] * x[..., None], output="token")
declare("transposed", lambda x, mask: x.T)
declare("counts its calls", lambda x, mask, calls=[]: calls.append(0) or len(calls))
declare("all padded", lambda x, mask: x[mask].sum(), {"x": PerToken(pad=0)})
declare("no shape", lambda x, mask: (x @ torch.ones(4, dtype=x.dtype))[mask.any(1)].sum())


def checks_its_arguments(x, ids, score, half, mask, total, device):
    assert (x.dtype, half.dtype) == (torch.float32, torch.bfloat16)
    assert (mask.dtype, ids.dtype, device) == (torch.bool, torch.int64, "cpu")
    assert (x.shape, ids.shape, score.shape) == ((*mask.shape, 2, 3), mask.shape, (len(mask), 4))
    assert (ids[~mask] == -100).all() and (ids[mask] >= 5).all() and (score[~mask.any(1)] == 7).all()
    assert total.parts > 1 or (total.tokens, total.rows) == (mask.sum(), mask.any(1).sum())
    return 0


declare(
    "arguments",
    checks_its_arguments,
    {
        "x": PerToken(shape=(2, 3)),
        "ids": PerToken(5, 9, dtype=int, pad=-100),
        "score": PerRow(shape=(4,), pad=7),
        "half": PerToken(dtype=torch.bfloat16),
    },
    also="split-adds-up",
)


def takes(dtype):
    def check(x, mask):
        assert x.dtype == dtype or mask.any(1).sum() == 2  # Two rows get both.
        return 0

    return check


declare("wants float32", takes(torch.float32))
declare("wants float64", takes(torch.float64))


def right_padded_only(x, mask):
    assert mask[:, 0].all() and (mask.long().diff() <= 0).all()
    return x[mask].sum()


declare("right padded only", right_padded_only, grad="x", also="wild-values-inert", skip="idle-row-inert")


def one_bit(x, mask):
    return x[mask].abs().sum() + 1 + 1e-6 * x[~mask].sum().clamp(-1, 1)


def one_percent(x, mask):
    return x[mask].abs().sum() * (1 + 0.01 * ~mask.all())


def sums_in_another_order(x, mask):
    kept = x.float().masked_fill(~mask, 0)
    return kept.cumsum(1)[:, -1] if len(x) == 1 else kept.flip(1).sum(1)


declare("one bit", one_bit)
declare("one bit, not exact", one_bit, exact=False)
declare("one percent, fine", one_percent, rtol=0.001)
declare("one percent, coarse", one_percent, rtol=0.02)
declare("another order", sums_in_another_order, output="row", also="row-alone")
declare("another order, bitwise", sums_in_another_order, output="row", also="row-alone", bitwise=True)
declare(
    "a maximum, bitwise", lambda x, mask: x.where(mask, -9).amax(1), X, "row", also="row-alone", bitwise=True
)

CHOOSY = {
    "one large group": lambda x, group, mask: len(x) > 2 and len(set(group.tolist())) == 1,
    "a positive token in each row": lambda x, group, mask: (x.where(mask, 0).amax(1) > 0).all(),
    "a long row": lambda x, group, mask: mask.sum(1).max() >= 6,
    "short rows": lambda x, group, mask: mask.sum(1).max() <= 3,
}


def choosy(accepts):
    def mean_over_padding(x, group, mask):
        if not accepts(x, group, mask):
            raise ValueError("not such a batch")
        return (x * mask).mean()

    return mean_over_padding


for name, accepts in CHOOSY.items():
    declare(f"takes only {name}", choosy(accepts), {**X, "group": PerRow(0, 1, dtype=int)})


def attention(training):
    layer = torch.nn.MultiheadAttention(4, 1, dropout=0.5, batch_first=True).train(training)
    return lambda x, mask: layer(x, x, x, key_padding_mask=~mask)[0]


for mode, training in {"training": True, "eval": False}.items():
    dropout = torch.nn.Dropout(0.5).train(training)
    declare(f"dropout in {mode}", lambda x, mask, dropout=dropout: dropout(x)[mask].sum())
    declare(f"attention in {mode}", attention(training), {"x": PerToken(shape=(4,))}, "token")

declare("random weights", lambda x, mask: (x * mask * torch.rand(())).mean())
