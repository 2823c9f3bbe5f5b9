"""Functions of packed, left-padded, grouped, cut and dealt batches. Each is correct with no `fault`."""

from contextlib import nullcontext
from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from bystander.harness import Gate
from bystander.properties import PerRow, PerToken

gate = Gate()
CORRECT, LAW_OF = [], {}
X, WIDE = {"x": PerToken()}, {"x": PerToken(shape=(3,))}
A_THOUSANDTH = "a_thousandth"


def declare(inputs, faults, **options):
    """`faults` gives each fault the law that must catch it."""

    def declare_all(function):
        gate.masked(inputs, **options, name=function.__name__)(partial(function, fault=None))
        CORRECT.append(function.__name__)
        for fault, law in faults.items():
            name = f"{fault} in {function.__name__}"
            gate.masked(inputs, **options, name=name)(partial(function, fault=fault))
            LAW_OF[name] = law

    return declare_all


def attend(queries, keys, allowed):
    scores = (queries @ keys.mT).masked_fill(~allowed, -1e9)
    return scores.softmax(-1) @ keys


@declare(
    WIDE,
    {
        "no boundaries": "row-alone",
        "positions go on": "row-order-free",
        "one token across": "neighbours-inert",
        A_THOUSANDTH: "neighbours-inert",
        "one token ahead": "future-inert",
    },
    output="token",
    grad="x",
    layout="packed",
    also=["future-inert", "idle-row-inert", "split-adds-up", "idle-part-inert"],
)
def packed_attention(x, seq_idx, position_ids, fault):
    places = torch.arange(len(x))
    allowed = (seq_idx[:, None] == seq_idx) | (fault == "no boundaries")
    allowed |= (places[:, None] == places + 1) & (fault == "one token across")
    allowed &= places <= places[:, None] + (fault == "one token ahead")
    x = x + (places if fault == "positions go on" else position_ids)[:, None].to(x.dtype).sin()
    return attend(x, x, allowed) + (1e-3 * x.mean(0) if fault == A_THOUSANDTH else 0)


@declare(
    X,
    {"an empty row counts": "idle-row-inert"},
    output=("row", "scalar"),
    layout="packed",
    also="idle-row-inert",
)
def running_sums(x, cu_seqlens, lengths, fault):
    """A row's sum is rounded by the rows before it."""
    assert cu_seqlens.dtype == torch.int32 and lengths.dtype == torch.int64
    sums = torch.cat([x.new_zeros(1), x.cumsum(0)])[cu_seqlens].diff()
    return sums, sums.sum() / (lengths >= (fault is None)).sum()


@declare(
    X, {"counts columns": "padding-inert"}, output="row", layout="left", also=["row-alone", "gaps-inert"]
)
def last_token(x, mask, position_ids, fault):
    assert torch.equal(mask[:, -1], mask.any(1))
    return x[:, -1] + (x.shape[1] - 1 if fault else position_ids[:, -1])


@declare(X, {A_THOUSANDTH: "future-inert"}, output="token", grad="x", also="future-inert")
def causal_filter(x, lengths, fault):
    """By a Fourier transform, so later tokens round the earlier ones."""
    x, size = x * (torch.arange(x.shape[1]) < lengths[:, None]), 2 * x.shape[1]
    taps = torch.fft.rfft(0.5 ** torch.arange(x.shape[1], dtype=x.dtype), size)
    filtered = torch.fft.irfft(torch.fft.rfft(x, size) * taps, size)[:, : x.shape[1]]
    return filtered + (1e-3 * x.sum(1, keepdim=True) if fault else 0)


@declare(
    X,
    {"the loss counts padding": "padding-inert", "the metric counts idle rows": "idle-row-inert"},
    output={"loss": "scalar", "logged": "metric", "tokens": "token"},
    grad="x",
    also=["split-adds-up", "row-alone"],
)
def named_outputs(x, mask, total, fault):
    count = mask.numel() if fault == "the loss counts padding" else total.tokens
    rows = len(mask) if fault == "the metric counts idle rows" else mask.any(1).sum()
    return {
        "loss": x[mask].sum() / count,
        "logged": x[mask].sum() / rows,
        "tokens": x.exp(),
        "cache": object(),
    }


@declare(
    WIDE,
    {"a frame of padding": "values-inert", "the padded length": "padding-inert", "a lost row": "row-alone"},
    output="row",
    grad="x",
    also="row-alone",
)
def subsampled(x, lengths, fault):
    if fault == "the padded length":
        return list(x[:, ::2])
    rows = [
        row[: length + (fault == "a frame of padding")].cumsum(0)
        for row, length in zip(x, lengths, strict=True)
    ]
    rows = [row.flip(0)[::2][: (length + 1) // 2] for row, length in zip(rows, lengths, strict=True)]
    return rows[:3] if fault == "a lost row" else rows


@declare(X, {"a letter of padding": "values-inert"}, output="row", grad="x", also="row-alone")
def transcripts(x, lengths, fault):
    rows = [row[: length + bool(fault)] for row, length in zip(x, lengths, strict=True)]
    return [
        {"text": "".join("ab"[int(n > 0)] for n in row), "score": row.sum(), "all": [row.tolist()]}
        for row in rows
    ]


@declare({"x": PerToken(), "labels": PerToken(scored=True)}, {}, output="scalar", layout="packed")
def shifted_loss(x, labels, loss_mask, fault):
    return ((x[:-1] - labels[1:]).square() * loss_mask[1:]).sum()


@declare(X, {"the second counts padding": "values-inert"}, output="row", also="row-alone")
def two_outputs_in_a_list(x, mask, fault):
    return [(x * mask).sum(1), (x if fault else x * mask).square().sum(1)]


@declare(
    {"source": PerToken(shape=(3,)), "x": PerToken(shape=(3,), axis="target")},
    {
        "no source mask": "values-inert",
        "the target's width": "padding-inert",
        "no causal mask": "future-inert",
    },
    output="target",
    grad=["source", "x"],
    also=["row-alone", "future-inert", "left-padding-inert"],
)
def cross_attention(source, x, mask, target_mask, target_lengths, fault):
    assert torch.equal(target_mask.sum(1), target_lengths)
    x = x * target_mask[..., None]
    x = x.sum(1, keepdim=True) + x if fault == "no causal mask" else x.cumsum(1)
    seen = attend(x, source, mask[:, None] | (fault == "no source mask"))
    return seen / x.shape[1] if fault == "the target's width" else seen


@declare(
    {"pixels": PerToken(axis=("height", "width"))},
    {"no mask of the width": "values-inert", "a gradient under the mask": "no-gradient"},
    output={"centred": ("height", "width"), "columns": "width"},
    grad="pixels",
    also="row-alone",
    max_tokens=130,
)
def image(pixels, mask, height_mask, width_mask, fault):
    assert torch.equal(mask, height_mask[:, :, None] & width_mask[:, None])
    kept = pixels * (height_mask[:, :, None] if fault else mask)
    return {"centred": pixels - kept.sum((1, 2), keepdim=True), "columns": kept.sum(1)}


@declare(
    {"logprobs": PerToken(-2, 0, scored=True), "hidden": PerToken()},
    {
        "no prompt mask": "context-unscored",
        "no mask of a tool's answer": "context-unscored",
        A_THOUSANDTH: "context-unscored",
    },
    output="scalar",
    grad="logprobs",
    also="gaps-inert",
)
def completion_loss(logprobs, hidden, mask, loss_mask, fault):
    assert not (loss_mask & ~mask).any() and torch.equal(loss_mask.any(1), mask.any(1))
    weights = {
        None: loss_mask,
        "no prompt mask": mask,
        "no mask of a tool's answer": mask & (loss_mask.cumsum(1) > 0),
        A_THOUSANDTH: loss_mask + 1e-3 * mask,
    }[fault]
    return (logprobs * weights * (hidden * mask).cumsum(1)).sum() / loss_mask.sum()


@declare(
    {"chosen": PerToken(scored=True, axis="chosen"), "rejected": PerToken(scored=True, axis="rejected")},
    {"the rejected prompt counts": "context-unscored"},
    output="row",
    layout="packed",
)
def packed_pairs(
    chosen, rejected, chosen_seq_idx, rejected_seq_idx, chosen_loss_mask, rejected_loss_mask, fault
):
    sums = chosen.new_zeros(int(chosen_seq_idx[-1]) + 1).index_add(
        0, chosen_seq_idx, chosen * chosen_loss_mask
    )
    return sums.index_add(0, rejected_seq_idx, -rejected * (rejected_loss_mask | bool(fault)))


@declare(
    {"rewards": PerRow(0, 1)},
    {"the batch's mean": "row-alone", "the first as the baseline": "row-order-free"},
    output="row",
    groups=(2, 4),
    also=["row-alone", "neighbours-inert", "split-adds-up"],
)
def advantages(rewards, mask, group_size, group_ids, fault):
    assert torch.equal(group_ids, torch.arange(len(rewards)) // group_size)
    assert mask.any(1).view(-1, group_size).unique(dim=1).shape[1] == 1
    groups = rewards.view(-1, group_size)
    baseline = {None: groups.mean(1, True), "the batch's mean": groups.mean()}.get(fault, groups[:, :1])
    return (groups - baseline).flatten()


def layer():
    return nn.Linear(3, 2).double()


def weights_gradient(model, x, mask, size, tokens, fault=None):
    parts = list(zip(x.split(size), mask.split(size), strict=True))
    for rows, own in parts:
        share = 1 / tokens
        if fault == "a mean of means":
            share = 1 / (len(parts) * own.sum().clamp(min=1))
        share *= 1 + 1e-3 * len(parts) * (fault == A_THOUSANDTH)
        if fault == "an idle part ends the step" and not own.any():
            break
        (model(rows.double()).square()[own].sum() * share).backward()
    return {name.removeprefix("module."): weight.grad for name, weight in model.named_parameters()}


@declare(
    WIDE,
    {
        "a mean of means": "micro-batch-size-free",
        A_THOUSANDTH: "micro-batch-size-free",
        "an idle part ends the step": "idle-part-inert",
    },
    output="scalar",
    also="idle-part-inert",
)
def accumulation(x, mask, micro_batch_size, fault):
    return weights_gradient(layer(), x, mask, micro_batch_size, mask.sum().double(), fault)


@declare(X, {}, output="scalar", grad="x", even_parts=True, groups=2, ranks="mean", skip="idle-row-inert")
def mean_of_even_parts(x, mask, micro_batch_size, fault):
    assert micro_batch_size % 2 == 0
    return (x * mask).sum(1).view(-1, micro_batch_size).mean(1).mean()


@declare(WIDE, {"no all_reduce": "ranks-agree"}, output="scalar", ranks="same", also="idle-part-inert")
def ddp_step(x, mask, fault):
    tokens = mask.sum().double()
    if not fault:
        dist.all_reduce(tokens)
        tokens /= dist.get_world_size()
    return weights_gradient(DistributedDataParallel(layer()), x, mask, len(x), tokens)


@declare(
    X,
    {"a local mean": "ranks-agree", A_THOUSANDTH: "ranks-agree", "an idle rank counts": "idle-part-inert"},
    output=("scalar", "token", "metric"),
    grad="x",
    ranks="mean",
    also="idle-part-inert",
)
def centred_over_ranks(x, mask, fault):
    sums = torch.stack([x[mask].sum().detach(), mask.sum().clamp(min=int(fault == "an idle rank counts"))])
    if fault != "a local mean":
        dist.all_reduce(sums)
    scale = dist.get_world_size() + 1e-3 * dist.get_rank() * (fault == A_THOUSANDTH)
    return x[mask].square().sum() / sums[1] * scale, x - sums[0] / sums[1], mask.sum()


@declare(
    WIDE,
    {"no_sync comes last": "micro-batch-size-free"},
    output="scalar",
    ranks="same",
    skip="idle-row-inert",
)
def ddp_accumulation(x, mask, micro_batch_size, fault):
    model, parts = DistributedDataParallel(layer()), torch.arange(len(x)).split(micro_batch_size)
    for index, rows in enumerate(parts):
        with nullcontext() if index == (0 if fault else len(parts) - 1) else model.no_sync():
            (model(x[rows].double())[mask[rows]].square().sum() * dist.get_world_size()).backward()
    return model.module.weight.grad


@declare(
    {"x": PerToken(scored=True)},
    {"the prompt is trained": "context-unscored"},
    output="scalar",
    grad="x",
    layout="packed",
)
def on_policy_loss(x, loss_mask, fault):
    return ((x - x.detach()).exp() * (loss_mask | bool(fault))).sum()


@declare(X, {"the last rank's differs": "ranks-agree"}, output="scalar", ranks="same")
def only_some_ranks_get_it(x, mask, fault):
    total = x[mask].sum()
    dist.all_reduce(total)
    return total + (bool(fault) and dist.get_rank() == 2)


@declare(
    X,
    {A_THOUSANDTH: "idle-part-inert"},
    output="scalar",
    layout="packed",
    ranks="sum",
    also="idle-part-inert",
)
def packed_sum(x, fault):
    return x.square().sum() + (1e-3 if fault else 0)
