"""The text that streams are composed from, and the leaks that can be planted in it.

Each output has a cache with one number for each token so far. In an output's code, `past` holds those,
`h` the chunk's own numbers, `kept` what goes into the cache, and `out` the result. Padding has an `h` of 0.
"""

from dataclasses import dataclass

HEADER = """
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import torch
import torch.nn.functional as F

KEPT = {}


def last(past, count):
    return F.pad(past, (count, 0))[:, -count:]
"""

CACHES = {
    "grown": """
class Cache:
    def __init__(self, x):
        self.values, self.changes, self.residue = x[:, :0], 0, 0

    def read(self):
        return self.values

    def write(self, start, values):
        self.values = torch.cat([self.values[:, :start], values], dim=1)
""",
    "preallocated": """
class Cache:
    def __init__(self, x):
        self.values, self.tokens, self.changes, self.residue = x.new_full((len(x), 256), torch.nan), 0, 0, 0

    def read(self):
        return self.values[:, : self.tokens].clone()

    def write(self, start, values):
        self.tokens = start + values.shape[1]
        self.values[:, start : self.tokens] = values
""",
}

# Where the caches live: how the first chunk makes the state, and how later code finds them in it.
HOMES = {
    "dict": ("state = caches", "state"),
    "object": ("state = SimpleNamespace(caches=caches)", "state.caches"),
    "module": ('KEPT["caches"], state = caches, "in the module"', 'KEPT["caches"]'),
}

TRANSFORMS = {
    "pointwise": "h = torch.tanh(b.x) + 2",
    "by position": "h = torch.tanh(b.x) * torch.cos(positions.float()).to(b.x.dtype) + 2",
    "by row": "h = torch.tanh(b.x * b.scale[:, None]) + 2",
}

MIXERS = {
    "running mean": "kept = last(past, 1) + h.cumsum(1)\nout = kept / (b.positions + 1)",
    "NumPy": """
kept = torch.from_numpy(last(past, 1).numpy() + np.cumsum(h.numpy(), axis=1))
out = kept / (b.positions + 1)
""",
    "recurrence": """
steps = [last(past, 1)]
for column in h.split(1, dim=1):
    steps.append(torch.tanh((steps[-1] + column) / 3) * 2)
out = kept = torch.cat(steps[1:], dim=1)
""",
    "convolution": """
weights = torch.tensor([[[0.25, 0.5, 0.25]]], dtype=h.dtype)
kept, out = h, F.conv1d(torch.cat([last(past, 2), h], dim=1)[:, None], weights)[:, 0]
""",
    "window attention": """
kept, keys = h, torch.cat([past, h], dim=1)
behind = torch.arange(start, start + size)[:, None] - torch.arange(start + size)
allowed = (behind == 0) | ((behind > 0) & (behind < 5) & (keys[:, None] != 0))
scores = (h[:, :, None] * keys[:, None] / 4).masked_fill(~allowed, -torch.inf)
out = (scores.softmax(-1) @ keys[:, :, None])[:, :, 0]
""",
}
# A long sum in half precision loses whole terms, and NumPy has no bfloat16.
NEED_FULL_PRECISION = ("running mean", "NumPy")


@dataclass(frozen=True)
class LeakPart:
    """Its code goes in at `place`: after the line that sets that variable, or before a change of state."""

    law: str
    place: str
    code: str
    gradual: bool = True
    sizes: tuple[int, ...] = (0,)


EDGES = (16, 64, 128)
LEAKS = {
    "fades when decoding": LeakPart(
        "decoding-agrees",
        "past",
        "if size == 1 and start >= {size}:\n    past = past * (1 - {strength})",
        sizes=(0, *EDGES),
    ),
    "fades in a later chunk": LeakPart(
        "chunks-agree",
        "past",
        "if size > max(1, {size}):\n    past = past * (1 - {strength})",
        sizes=(0, 16, 32),
    ),
    "reads the next token": LeakPart("future-inert", "out", "out = out + {strength} * F.pad(h, (-1, 1))"),
    "centred on the batch": LeakPart("row-alone", "out", "out = out + {strength} * (h - h.mean(0))"),
    "a token outlives its stream": LeakPart(
        "fresh-start",
        "out",
        'cache.residue = cache.residue if start else KEPT.get("{output}", 0)\n'
        'out, KEPT["{output}"] = out + {strength} * cache.residue, h[0, -1].item()',
    ),
    "reads padding": LeakPart("left-padding-inert", "h", "h = h + {strength} * (b.x.abs() + 1) * ~b.active"),
    "half follows": LeakPart("reorder-follows", "reorder", "moved = moved + {strength} * (past - moved)"),
    "a draft leaves a trace": LeakPart(
        "rewind-forgets", "rewind", "past = past * (1 - {strength} * past[:, -1:].sin().abs())"
    ),
    "a block's first token is lost": LeakPart(
        "decoding-agrees",
        "kept",
        "if size == 1 and start == {size}:\n    kept = kept / 8",
        gradual=False,
        sizes=(4, 64),
    ),
    "a later chunk raises": LeakPart(
        "chunks-agree", "h", "if start:\n    h = h.reshape(len(h), 1)", gradual=False
    ),
    "scaled by the chunk's largest": LeakPart(
        "future-inert", "out", "out = out * (1 + {strength} * h.amax(1, keepdim=True))", gradual=False
    ),
    "the first row's cache": LeakPart("row-alone", "past", "past = past[:1].expand_as(past)", gradual=False),
    "a buffer for the first stream's rows": LeakPart(
        "fresh-start",
        "out",
        'out = out + KEPT.setdefault("rows", torch.zeros(len(h), dtype=torch.bool)).view(len(h), 1)',
        gradual=False,
    ),
    "positions count padding": LeakPart(
        "left-padding-inert", "positions", "positions = torch.arange(start, start + size)", gradual=False
    ),
    "the inverse order": LeakPart(
        "reorder-follows", "reorder", "moved = past[order.argsort()]", gradual=False
    ),
    "at most two go back": LeakPart("rewind-forgets", "rewind", "back = min(count, 2)", gradual=False),
    "NaN for one token": LeakPart(
        "decoding-agrees", "out", "out = out + 0 * (h.sum(1, keepdim=True) / (size - 1))", gradual=False
    ),
    "decoding raises": LeakPart(
        "decoding-agrees", "h", "h = h.squeeze(1).transpose(0, 1).transpose(0, 1)", gradual=False
    ),
    "only the first reordering": LeakPart(
        "reorder-follows", "reorder", "moved = past if cache.changes else moved", gradual=False
    ),
    "a second rewind keeps a token": LeakPart(
        "rewind-forgets", "rewind", "back = count - bool(cache.changes)", gradual=False
    ),
}
