"""Faults that hide behind a large value, a size, another output or a refusal, and their correct twins."""

import hypothesis
import torch

from bystander.harness import Gate
from bystander.properties import PerToken

gate = Gate()
X, VECTORS = {"x": PerToken()}, {"x": PerToken(shape=(4,))}


def declare(name, function, inputs=X, output="scalar", **options):
    gate.masked(inputs, output=output, name=name, **options)(function)


def kept(x, mask):
    return x.masked_fill(~mask, 0)


def banned_logit(x, mask):
    """Attention with no key mask at all."""
    logits = (x @ x.mT).softmax(-1) @ x
    return logits.index_fill(-1, torch.tensor([0]), -1e9)


declare("banned logit", banned_logit, VECTORS, "token")


def first_blocks_mask(block):
    return lambda x, mask: kept(x, mask[:, torch.arange(x.shape[1]) % block]).sum(1)


def one_more_after_a_full_block(block):
    def row_sums(x, mask):
        lengths = mask.sum(1, keepdim=True)
        ends = lengths + ((lengths % block == 0) & (lengths > 0))
        return kept(x, torch.arange(x.shape[1]) < ends).sum(1)

    return row_sums


for block in (64, 128, 256, 1024):
    declare(f"first block's mask, {block}", first_blocks_mask(block), output="row")
for block in (32, 64):
    declare(f"full block, {block}", one_more_after_a_full_block(block), output="row")


def relative_lengths(x, mask):
    """In float32, a length over the width, times the width, can be more than the length."""
    width = x.shape[1]
    lengths = (mask.sum(1).float() / width) * width
    return kept(x, torch.arange(width) < lengths[:, None]).sum(1)


declare("relative lengths", relative_lengths, output="row")
declare("many rows", lambda x, mask: (x if len(x) > 64 else kept(x, mask)).sum())
declare("beyond the default", first_blocks_mask(4096), output="row", max_tokens=5000)

POSITIONS = torch.ones(300)
declare("a table of positions", lambda x, mask: (kept(x, mask) * POSITIONS[torch.arange(x.shape[1])]).sum())


def late_leak_beside_an_early_one(x, mask):
    loss = first_blocks_mask(256)(x, mask).sum()
    return {"loss": loss, "metric": x.sum(), "tokens": mask.sum(), "cache": None}


declare("two leaks", late_leak_beside_an_early_one)


def stacked(x, mask):
    return torch.stack([row[own] for row, own in zip(x, mask, strict=True) if own.any()]).mean()


def nan_for_unequal_rows(x, mask):
    lengths = mask.sum(1)
    return x[mask].mean() * (1 if len(set(lengths[lengths > 0].tolist())) == 1 else torch.nan)


def loses_a_row(x, mask):
    """A row of one token is joined to the next."""
    sums, lengths = kept(x, mask).sum(1), mask.sum(1)
    return sums[1:] if len(x) > 1 and lengths[0] == 1 else sums


def failed_check(x, mask):
    torch.testing.assert_close(x[mask].sum(), x[mask].sum() + 1)
    return x[mask].sum()


def picky(x, mask):
    if (mask.sum(1) == 7).any():
        raise ValueError("no rows of seven")
    return x[mask].sum()


def few_rows_only(discard):
    def total(x, mask):
        hypothesis.assume(len(x) == 1 or not discard)
        if len(x) > 1:
            raise ValueError("one row at a time")
        return x[mask].sum()

    return total


declare("stacked", stacked)
declare("NaN for unequal rows", nan_for_unequal_rows)
declare("loses a row", loses_a_row, output="row")
declare("failed check", failed_check)
declare("picky", picky)
declare("refuses most", few_rows_only(discard=False))
declare("assumes most away", few_rows_only(discard=True))
declare("mostly NaN", lambda x, mask: x[mask].sum() * (1 if len(x) == 1 else torch.nan))
declare("wide", lambda x, mask: x.sum(1), {"x": PerToken(shape=(300,))}, "row", min_tokens=200)
declare("always infinite", lambda x, mask: (x[mask] * 0).log().sum())
declare("infinite with padding", lambda x, mask: x.masked_fill(~mask, -torch.inf).mean())

declare("a rate at the range's end", lambda x, mask: ((x >= 1) & mask).float().mean(), {"x": PerToken(0, 1)})
declare("a rate of zeros", lambda x, mask: ((x == 0) & mask).float().mean())
declare("only in float32", lambda x, mask: x.sum() if x.dtype == torch.float32 else x[mask].sum())
declare(
    "5% in bfloat16",
    lambda x, mask: x * torch.where(mask.all(1, keepdim=True), 1, 0.95).to(x.dtype),
    {"x": PerToken(1, 2, dtype=torch.bfloat16)},
    "token",
)


@gate.masked({"x": PerToken(-0.3, 0.3)}, output="scalar", name="a clipped share")
def clipped_share(x, mask):
    """Most tokens compare two equal products."""
    ratio = x.exp()
    return ((-0.7 * ratio.clamp(0.75, 1.33) > -0.7 * ratio) & mask).float().mean()


@gate.masked(X, output="scalar", name="a mask at the dtype's limit")
def lowest_scores(x, mask):
    """Each padded place attends to nothing. One step lower, its scores would overflow and give NaN."""
    scores = x[:, None] + ~(mask[:, None] & mask[:, :, None]) * x.new_tensor(torch.finfo(x.dtype).min)
    return (scores.softmax(-1) @ x[..., None]).sum()


@gate.masked(X, output="scalar", name="a complex sum")
def complex_sum(x, mask):
    return torch.polar(x.exp(), x).sum().abs()


@gate.masked(X, output="scalar", name="a root of zero")
def root_of_zero(x, mask):
    """With other rounding, the difference may be negative."""
    total = x[mask].sum()
    return x.sum() + (total * 4 / 2 - total * 2).sqrt()
