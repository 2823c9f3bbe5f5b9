"""The text that functions of real batches are composed from, and the leaks that can be planted in it.

A function first brings its batch into one form, `[B, T]` with a mask, whatever the layout. In an
output's code, `h` holds a number for each token and `out` is the result.
"""

from dataclasses import dataclass

HEADER = """
from dataclasses import dataclass
from types import SimpleNamespace

import torch
import torch.distributed as dist
import torch.nn.functional as F


def mask_of(lengths, width):
    return torch.arange(width) < lengths[:, None]


def padded(packed, mask):
    return packed.new_zeros(mask.shape).masked_scatter(mask, packed)


def row_sums(values):
    return values.flatten(1).sum(1, keepdim=True)


def row_means(values, mask):
    return row_sums(values * mask) / row_sums(mask).clamp(min=1)


def summed_over_ranks(value):
    value = value.detach().clone()
    dist.all_reduce(value)
    return value
"""

# For each layout and each parameter that tells the rows apart, how to get an axis's mask from it.
MASKS = {
    "right": {"mask": "{given}", "lengths": "mask_of({given}, {width})"},
    "left": {"mask": "{given}", "lengths": "mask_of({given}, {width}).flip(1)"},
    "packed": {
        "lengths": "mask_of({given}, max({given}.max(), 1))",
        "cu_seqlens": "mask_of({given}.diff(), max({given}.diff().max(), 1))",
    },
}

# Each is causal, and reads only the scored tokens.
TRANSFORMS = {
    "pointwise": "h = torch.tanh(b.x) + 2",
    "by position": "h = b.x * torch.cos(b.position_ids) + 3",
    "running sum": "h = (b.x * b.scored).cumsum(1).sin() + 2",
}

ADVANTAGES = """
groups = b.rewards.view(-1, b.group_size)
h = h + (groups - groups.mean(1, keepdim=True)).view(-1, 1) / 4
""".strip()

# For each form of output: its kind in `output=`, its code, and how it is returned.
FORMS = {
    "scalar": ("scalar", "out = sum(part.sum() for part in (h * b.scored).split(size)) / count", "out"),
    "metric": ("metric", "out = (h * b.scored).sum() / b.scored.sum().clamp(min=1)", "out.detach()"),
    "row": ("row", "out = row_means(h, b.scored)[:, 0]", "out"),
    "ragged": ("row", "out = h * b.scored", "[row[keep] for row, keep in zip(out, b.mask & kept)]"),
    "token": ("token", "out = h * b.scored", "out"),
    "other axes": (None, "out = (b.y.flatten(1).cos() + row_means(h, b.scored)).view_as(b.y)", "out"),
}

# What a rank does with its share of the whole scalar.
RANKS = {
    "same": "out = summed_over_ranks(out)",
    "mean": "out = out * dist.get_world_size()",
    "sum": "",
}


@dataclass(frozen=True)
class LeakPart:
    law: str
    """The one that it must break. It may break others too."""
    needs: set[str]
    """Among `Arranged.features`, and the form of the output that it spoils."""
    h: str = ""
    count: str = ""
    out: str = ""
    gradual: bool = True


LEAKS = {
    "columns as positions": LeakPart(
        "padding-inert", {"left"}, h="h = h + {strength} * (torch.arange(h.shape[1]) - b.position_ids)"
    ),
    "positions run on": LeakPart(
        "row-order-free",
        {"packed"},
        h="h = h * (1 + {strength} * (row_sums(b.mask).cumsum(0) - row_sums(b.mask)).cos())",
    ),
    "state carried over": LeakPart(
        "neighbours-inert",
        {"packed"},
        h="h = h + {strength} * F.pad(row_sums(b.x * b.scored), (0, 0, 1, -1))",
    ),
    "sees the future": LeakPart("future-inert", {"token"}, h="h = h + {strength} * row_sums(b.x * b.scored)"),
    "prompt scored": LeakPart(
        "context-unscored", {"prompts"}, h="h = h + {strength} * row_sums(b.x * (b.mask & ~b.scored))"
    ),
    "other axis unmasked": LeakPart(
        "values-inert", {"axes"}, h="h = h + {strength} * row_sums(b.y * ~b.y_mask)"
    ),
    "other axis's width": LeakPart("padding-inert", {"axes"}, h="h = h + {strength} * b.y.shape[-1]"),
    "baseline of the batch": LeakPart(
        "row-alone",
        {"groups"},
        h="h = h - {strength} * row_means(b.rewards[None], b.mask.any(1)[None])",
    ),
    "first row as baseline": LeakPart(
        "row-order-free",
        {"groups"},
        h="h = h - {strength} * groups[:, :1].expand_as(groups).reshape(-1, 1)",
    ),
    "subsampled by column": LeakPart(
        "padding-inert", {"left", "ragged"}, out="kept = torch.arange(h.shape[1]) % 2 == 0", gradual=False
    ),
    "mean of means": LeakPart(
        "micro-batch-size-free",
        {"micro-batches", "scalar"},
        out="pairs = zip(h.split(size), b.scored.split(size))\n"
        "means = torch.cat([row_means(part[None], scored[None]) for part, scored in pairs])\n"
        "out = out + {strength} * (means.mean() - row_means(h[None], b.scored[None]).sum())",
    ),
    "short last micro-batch": LeakPart(
        "micro-batch-size-free",
        {"micro-batches", "scalar", "uneven parts"},
        out="out = out * (1 - {strength} * (-len(h) % size) / size)",
    ),
    "idle micro-batch counted": LeakPart(
        "idle-part-inert",
        {"micro-batches", "scalar"},
        out="out = out / (1 + {strength} * sum(not part.any() for part in b.mask.split(size)))",
    ),
    "each rank's own count": LeakPart(
        "ranks-agree",
        {"ranks", "scalar"},
        count="count = count + {strength} * (own_count * dist.get_world_size() - count)",
    ),
    "third rank left out": LeakPart(
        "ranks-agree", {"ranks", "scalar"}, out="out = out * (1 - {strength} * (dist.get_rank() == 2))"
    ),
    "centred on each rank": LeakPart(
        "ranks-agree", {"ranks", "row"}, h="h = h - {strength} * row_means(b.x[None], b.scored[None])"
    ),
    "idle rank counted": LeakPart(
        "idle-part-inert",
        {"ranks", "scalar"},
        out="out = out / (1 + {strength} * summed_over_ranks((~b.mask.any()).long()))",
    ),
    "NaN in an idle micro-batch": LeakPart(
        "idle-part-inert",
        {"micro-batches", "scalar"},
        out="for part in b.mask.split(size):\n    out = out * (part.sum() / part.sum())",
        gradual=False,
    ),
    "stacks micro-batches": LeakPart(
        "micro-batch-size-free",
        {"micro-batches", "uneven parts"},
        h="torch.stack(h.split(size))",
        gradual=False,
    ),
    "stacks packed rows": LeakPart(
        "row-alone",
        {"packed"},
        h="if b.mask.any():\n    torch.stack([row[own] for row, own in zip(h, b.mask) if own.any()])",
        gradual=False,
    ),
}
