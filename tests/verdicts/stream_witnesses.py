"""Shows in plain Torch, with no code of bystander's, which outputs depend on how a stream is fed."""

from dataclasses import dataclass
from functools import partial

import torch

from . import stream_parts as parts
from .designs import Evidence, gap_in_margins

ROWS, DRAWS = 3, 2
ORDER = [1, 2, 0]


@dataclass(frozen=True)
class Tokens:
    x: torch.Tensor
    scale: torch.Tensor

    def rows(self, rows):
        return Tokens(self.x[rows], self.scale[rows])


class Feeder:
    """One stream."""

    def __init__(self, design, module, padding=0):
        self.design, self.module, self.padding = design, module, padding
        self.state, self.tokens = None, 0

    def feed(self, tokens, sizes):
        """Each output over these chunks."""
        chunks = []
        for x in tokens.x[:, : sum(sizes)].split(sizes, dim=1):
            self.tokens += x.shape[1]
            places = torch.arange(self.tokens).expand(len(x), -1) - self.padding
            positions = places.clamp(min=0)[:, -x.shape[1] :]
            given = {"x": x, "scale": tokens.scale, "position_ids": positions, "mask": places >= 0}
            given["state"] = self.state
            result, self.state = self.module.forward(**{name: given[name] for name in self.design.arguments})
            chunks.append(self.design.unpack(result))
        return _joined(chunks, dim=1)


def _joined(outputs, dim):
    return {name: torch.cat([each[name] for each in outputs], dim) for name in outputs[0]}


def _columns(outputs, columns):
    return {name: each[:, columns] for name, each in outputs.items()}


# A witness gives the outputs of its plain way, or of its other one. `start()` begins a stream.


def _cut(sizes, start, own, others, is_plain):
    return start().feed(own, [sum(sizes)] if is_plain else sizes)


def _other_future(start, own, others, is_plain):
    x = own.x if is_plain else torch.cat([own.x[:, :2], others.x], dim=1)
    return _columns(start().feed(Tokens(x, own.scale), [6]), slice(2))


def _in_company(start, own, others, is_plain):
    batches = [[row] for row in range(ROWS)] if is_plain else [list(range(ROWS))]
    return _joined([start().feed(own.rows(rows), [2, 1, 1]) for rows in batches], dim=0)


def _after_a_stream(rows, start, own, others, is_plain):
    if not is_plain:
        start().feed(others.rows(list(range(rows))), [3])
    return start().feed(own, [2, 1])


def _padded(start, own, others, is_plain):
    padding = 0 if is_plain else 2
    x = torch.cat([others.x[:, :padding], own.x], dim=1)
    return _columns(start(padding).feed(Tokens(x, own.scale), [padding + 2, 1]), slice(padding, None))


def _reordered(times, start, own, others, is_plain):
    """Before each reordering, all rows read two more tokens."""
    stream = start()
    for turn in range(times):
        tokens = Tokens(own.x[:, 2 * turn :], own.scale)
        for _ in range(times - turn if is_plain else 0):
            tokens = tokens.rows(ORDER)
        stream.feed(tokens, [1, 1])
        if not is_plain:
            stream.state = stream.module.reorder(stream.state, torch.tensor(ORDER))
        own = Tokens(own.x, own.scale[ORDER])
    return stream.feed(Tokens(others.x, own.scale), [1, 1])


def _rewound(times, start, own, others, is_plain):
    stream = start()
    for turn in range(times):
        stream.feed(Tokens(own.x[:, 2 * turn :], own.scale), [1, 1])
        if not is_plain:
            stream.feed(Tokens(others.x, own.scale), [1, 1, 1])
            stream.state = stream.module.rewind(stream.state, 3)
            stream.tokens -= 3
    return stream.feed(Tokens(own.x[:, 2 * times :], own.scale), [1, 1])


WITNESSES = {
    "decoding-agrees": [partial(_cut, [prompt, 1, 1, 1, 1]) for prompt in (1, 3, 15, 63, 127)],
    "chunks-agree": [partial(_cut, sizes) for sizes in ([1, 2], [3, 2, 4], [5, 40])],
    "future-inert": [_other_future],
    "row-alone": [_in_company],
    "fresh-start": [partial(_after_a_stream, rows) for rows in (1, ROWS)],
    "left-padding-inert": [_padded],
    "reorder-follows": [partial(_reordered, times) for times in (1, 2)],
    "rewind-forgets": [partial(_rewound, times) for times in (1, 2)],
}


def _tokens(design, generator):
    dtype = torch.bfloat16 if design.precision == "bfloat16" else torch.float32
    x, scale = torch.rand(ROWS, 140, generator=generator), torch.rand(ROWS, generator=generator)
    return Tokens((4 * x - 2).to(dtype), (0.5 + scale / 2).to(dtype))


def _outputs(design, witness, own, others, is_plain):
    """None if it raises."""
    start = partial(Feeder, design, design.load())  # A new module, so nothing is left from another stream.
    try:
        return witness(start, own, others, is_plain)
    except (RuntimeError, ValueError, IndexError):
        return None


def _gaps(design, witness, seed):
    """None if both ways are refused."""
    generator = torch.Generator().manual_seed(seed)
    own, others = _tokens(design, generator), _tokens(design, generator)
    plain, other = (_outputs(design, witness, own, others, is_plain) for is_plain in (True, False))
    if plain is None or other is None:
        return None if plain is other else {design.ROOT: float("inf")}
    scales = {"precision": torch.finfo(own.x.dtype).eps, "unit": design.floor * design.gain}
    return {name: gap_in_margins(plain[name], other[name], **scales) for name in plain}


def measure(design):
    """A gap counts as repeated only under the law that its leak must break."""
    evidence = Evidence()
    for law in (each.removeprefix("stream.") for each in design.laws()):
        meant = {design.broken_output(leak) for leak in design.leaks if parts.LEAKS[leak.kind].law == law}
        for witness in WITNESSES[law]:
            draws = [_gaps(design, witness, seed) for seed in range(DRAWS)]
            if None in draws:
                evidence.refused += 1
                continue
            evidence.add(*draws, {})
            evidence.add(*({name: gaps[name] for name in meant & gaps.keys()} for gaps in draws))
    return evidence
