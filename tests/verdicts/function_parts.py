"""The pieces of source text that functions of a padded batch are made of.

Each output is computed by a function of its own: a transform turns the input `x` into `h`, [B, T], a mixer
lets the tokens of `h` see each other, and a reduction gives `out`. All but the leaks are correct in any
combination that their flags allow.
"""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Part:
    code: str
    setup: str = ""
    """What it needs at the top of the module."""
    right_padded: bool = False
    """It is correct only if each row's tokens come first."""
    mixes_rows: bool = False
    sums: bool = False
    """Its result grows with the number of tokens."""
    overflows_float16: bool = False
    quadratic: bool = False


@dataclass(frozen=True)
class Precision:
    dtype: torch.dtype
    """That of the layers, and of the coarsest arithmetic."""
    cast: str = ""
    declared: bool = False
    """Whether the gate asks for inputs of that type."""


PRECISIONS = {
    "as given": Precision(torch.float32),
    "cast to float32": Precision(torch.float32, cast="x = x.float()"),
    "cast to float64": Precision(torch.float64, cast="x = x.double()"),
    "cast to bfloat16": Precision(torch.bfloat16, cast="x = x.bfloat16()"),
    "bfloat16": Precision(torch.bfloat16, declared=True),
    "float16": Precision(torch.float16, declared=True),
}

MASKED_MEAN = """
def masked_mean(values, mask, dim=-1, keepdim=False):
    total = torch.where(mask, values, 0).sum(dim, keepdim=keepdim)
    return total / mask.sum(dim, keepdim=keepdim).clamp(min=1)
"""
WHITEN = """
def whiten(values, mask, dim):
    centred = values - masked_mean(values, mask, dim, keepdim=True)
    return centred * torch.rsqrt(masked_mean(centred**2, mask, dim, keepdim=True) + 1e-4)
"""
PROJECT = """
PROJECTION = torch.randn(3, 4)


def project(h):
    return [torch.sin(h[..., None] * weight.to(h)) for weight in PROJECTION]
"""
MLP = "MLP = nn.Sequential(nn.Linear(4, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 1)).to(DTYPE)"

# By the kind of input: [B, T] floats, [B, T, 4] floats, or [B, T] integers.
TRANSFORMS = {
    "values": {
        "identity": Part("h = x"),
        "tanh": Part("h = torch.tanh(x)"),
        "exp": Part("h = x.exp()"),
        "square": Part("h = 0.5 * x**2"),
        "log-sigmoid": Part("h = -F.logsigmoid(x)"),
        "clipped ratio": Part("h = x.exp().clamp(0.8, 1.25)"),
        "policy gradient": Part("h = -x * advantages[:, None].to(x)"),
    },
    "features": {
        "mlp": Part("h = MLP(x).squeeze(-1)", MLP),
        "linear": Part("h = LINEAR(x).squeeze(-1)", "LINEAR = nn.Linear(4, 1).to(DTYPE)"),
        "cross-entropy": Part("h = -x.log_softmax(-1)[..., 0]"),
        "entropy": Part("h = -(x.softmax(-1) * x.log_softmax(-1)).sum(-1)"),
    },
    "ids": {
        "embedding": Part("h = EMBEDDING(x).squeeze(-1)", "EMBEDDING = nn.Embedding(20, 1).to(DTYPE)"),
        "rating": Part("h = x.to(DTYPE) / 10 - 1"),
    },
}

MIXERS = {
    "none": Part(""),
    "centre": Part("h = h - masked_mean(h, mask, keepdim=True)"),
    "whiten rows": Part("h = whiten(h, mask, 1)", WHITEN, overflows_float16=True),
    "whiten batch": Part("h = whiten(h, mask, (0, 1))", WHITEN, mixes_rows=True, overflows_float16=True),
    "running mean": Part("h = torch.where(mask, h, 0).cumsum(1) / mask.cumsum(1).clamp(min=1)"),
    "next token": Part("h = h - 0.9 * F.pad(torch.where(mask, h, 0)[:, 1:], (0, 1))", right_padded=True),
    "attention": Part(
        "q, k, v = project(h)\n"
        "scores = (q @ k.mT).masked_fill(~mask[:, None], torch.finfo(h.dtype).min)\n"
        "h = (scores.softmax(-1) @ v).sum(-1)",
        PROJECT,
        quadratic=True,
    ),
    "fused attention": Part(
        "q, k, v = (each[:, None] for each in project(h))\n"
        "visible = mask | ~mask.any(1, keepdim=True)\n"
        "h = F.scaled_dot_product_attention(q, k, v, visible[:, None, None]).sum((1, 3))",
        PROJECT,
        quadratic=True,
    ),
}

# From [B, T] to [B].
REDUCTIONS = {
    "sum": Part("out = (h * mask).sum(1)", sums=True),
    "mean": Part("out = masked_mean(h, mask)"),
    "max": Part("out = h.masked_fill(~mask, torch.finfo(h.dtype).min).amax(1)"),
    "logsumexp": Part("out = h.masked_fill(~mask, torch.finfo(h.dtype).min).logsumexp(1)"),
    "last token": Part(
        "out = h.gather(1, (mask.sum(1, keepdim=True) - 1).clamp(min=0))[:, 0]", right_padded=True
    ),
    "variance": Part("out = masked_mean(h**2, mask) - masked_mean(h, mask) ** 2", overflows_float16=True),
    "ratio minus one": Part("out = masked_mean(h.tanh().exp() ** 2, mask) - 1"),
    "count": Part("out = mask.sum(1)", sums=True),
}
NO_REDUCTION = Part("out = h")

# From [B] to a scalar.
AGGREGATES = {
    "mean of rows": Part("out = masked_mean(out, mask.any(1))"),
    "sum of rows": Part("out = torch.where(mask.any(1), out, 0).sum()", sums=True, overflows_float16=True),
    "mean by tokens": Part("out = (torch.where(mask.any(1), out, 0) * (mask.sum(1) / mask.sum())).sum()"),
}

BANNED_LOGIT = "out = torch.stack([out, torch.full_like(out, -1e9), -out], dim=-1)"


@dataclass(frozen=True)
class LeakPart:
    """Text that goes before the transform, before the mixer, or after the reduction."""

    mask: str = ""
    h: str = ""
    out: str = ""
    sizes: tuple[int, ...] = (0,)
    outputs: tuple[str, ...] = ("scalar", "row", "token")


BLOCKS = (32, 64, 128, 256, 512, 1024)
LENGTHS = "lengths, places = mask.sum(1, keepdim=True), torch.arange(mask.shape[1])\n"

LEAKS = {
    "no mask": LeakPart(mask="mask = torch.ones_like(mask)"),
    "one token too many": LeakPart(mask=LENGTHS + "mask = places <= lengths"),
    "relative lengths": LeakPart(mask=LENGTHS + "mask = places < lengths / len(places) * len(places)"),
    "first block's mask": LeakPart(
        mask="mask = mask[:, torch.arange(mask.shape[1]) % {size}]", sizes=BLOCKS[1:]
    ),
    "later blocks unmasked": LeakPart(
        mask=LENGTHS + "mask = mask | ((places >= {size}) & (places // {size} * {size} < lengths))",
        sizes=BLOCKS[1:],
    ),
    "row fills a block": LeakPart(
        mask=LENGTHS + "mask = mask | ((places == lengths) & (lengths > 0) & (lengths % {size} == 0))",
        sizes=BLOCKS,
    ),
    "rows wrap around": LeakPart(mask="mask = mask[torch.arange(len(mask)) % {size}]", sizes=(64,)),
    "unmasked penalty": LeakPart(out="out = out + {strength} * h.abs().mean()"),
    "width": LeakPart(out="out = out * (1 - {strength} * (1 - mask.sum(1).max() / mask.shape[1]))"),
    "divided by blocks": LeakPart(out="out = out / math.ceil(mask.shape[1] / {size})", sizes=BLOCKS[1:]),
    "idle rows counted": LeakPart(out="out = out * (1 - {strength} * (~mask.any(1)).float().mean())"),
    "decay by row": LeakPart(h="h = h * ((1 - {strength}) ** torch.arange(len(h))[:, None]).to(h)"),
    "first row as baseline": LeakPart(h="h = h - masked_mean(h, mask)[mask.any(1)][0]"),
    "straight-through": LeakPart(out="out = out + (h - h.detach()).mean()"),
    "stacks ragged rows": LeakPart(
        out="tokens = torch.stack([row[keep] for row, keep in zip(h, mask) if keep.any()])\n"
        "out = out * (tokens.numel() / int(mask.sum()))"
    ),
    "rejects idle rows": LeakPart(mask='if not mask.any(1).all():\n    raise ValueError("a row is empty")'),
    "NaN when ragged": LeakPart(
        out="lengths = mask.sum(1)[mask.any(1)]\n"
        "full = lengths.min() // lengths.max()\n"
        "out = out * full / full"
    ),
    "loses a row": LeakPart(out="out = out[: max(len(out) - 1, 1)]", outputs=("row", "token")),
    "drops idle rows": LeakPart(out="out = out[mask.any(1)]", outputs=("row", "token")),
}
