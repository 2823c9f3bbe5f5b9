"""Shows in plain Torch, with no code of bystander's, which outputs of a function depend on the layout."""

from dataclasses import dataclass

import numpy as np
import torch

from .designs import Evidence, gap_in_margins
from .function_parts import BLOCKS
from .functions import GRADIENT

IDLE = None


@dataclass(frozen=True)
class Layout:
    order: tuple[int | None, ...] | None = None
    """The row at each position. By default, all of them in their own order."""
    padding: int = 0
    filler_seed: int = 0
    spread: str = "right"

    def places(self, length, width):
        if self.spread == "left":
            return torch.arange(width - length, width)
        if self.spread == "gaps":
            return torch.arange(length) + (torch.arange(length) > 0) * (width - length)
        return torch.arange(length)


@dataclass(frozen=True)
class Witness:
    """Rows of these lengths must give the same outputs in both layouts."""

    lengths: tuple[int, ...]
    other: Layout
    plain: Layout = Layout()
    law: str | None = None
    """The optional law that it stands for, if any."""

    @property
    def has_one_mask(self):
        return self.other == Layout(padding=self.plain.padding, filler_seed=1)


def refilled(*lengths, padding=0):
    return Witness(lengths, Layout(padding=padding, filler_seed=1), Layout(padding=padding))


WITNESSES = [
    refilled(5, 1, 3),
    refilled(2, padding=3),
    Witness((5, 1, 3), Layout(padding=12)),
    Witness((2, 2), Layout(padding=6)),
    Witness((3, 2), Layout(order=(IDLE, 0, IDLE, 1, IDLE))),
    Witness((4, 1, 6), Layout(order=(2, 0, 1))),
    Witness((5, 1, 3), Layout(spread="left"), law="left-padding-inert"),
    Witness((5, 2, 3), Layout(spread="gaps"), law="gaps-inert"),
    Witness((5, 2, 3), Layout(order=(1,)), law="row-alone"),
    # In float32, 13 / 22 * 22 is more than 13.
    refilled(13, 22),
    refilled(6, *[3] * 63, 1, 2),
    *(refilled(block, block + 9, 3, padding=20) for block in BLOCKS),
    *(Witness((block - 1, 3), Layout(padding=2)) for block in BLOCKS),
]


class WrongShape:
    """Stands for an output that does not have a place for each row or token."""


def measure(design):
    forward, evidence = design.load().forward, Evidence()
    for witness in WITNESSES:
        width = max(witness.lengths) + witness.other.padding
        if witness.law not in (None, design.also) or width > (design.max_tokens or width):
            continue
        unpadded = (width,) * len(witness.other.order or witness.lengths)
        try:
            draws = [_gaps(design, forward, witness, seed=0)]
        except (ValueError, RuntimeError):
            if _raises(design, forward, unpadded):
                evidence.refused += 1
            else:
                evidence.add({design.ROOT: float("inf")})
            continue
        # A leak that needs lucky values, as one through a maximum does, is not one that a search must find.
        if max(draws[0].values()) > 1:
            draws += [_gaps(design, forward, witness, seed) for seed in (1, 2, 3)]
        evidence.add(*draws)
    return evidence


def _raises(design, forward, lengths):
    try:
        _run(design, forward, lengths, Layout(), seed=0)
    except (ValueError, RuntimeError):
        return True
    return False


def _gaps(design, forward, witness, seed):
    plain, stray_plain = _run(design, forward, witness.lengths, witness.plain, seed)
    other, stray_other = _run(design, forward, witness.lengths, witness.other, seed)
    units = {design.path(head.name): _unit(design, head, witness) for head in design.heads}
    units[GRADIENT] = max(units.values())
    gaps = {}
    for name in plain.keys() & other.keys():  # No gradient is taken of a result with a wrong shape.
        if WrongShape in (plain[name], other[name]):
            gaps[name] = float("inf")
            continue
        expected, actual = (torch.cat([side[name][row] for row in other[name]]) for side in (plain, other))
        unit = max(units[name], float(expected.abs().max())) if name == GRADIENT else units[name]
        gaps[name] = gap_in_margins(expected, actual, precision=torch.finfo(design.dtype).eps, unit=unit)
        if witness.has_one_mask and not torch.equal(expected, actual):
            # Two batches with one mask must give equal results, so no gap here passes for rounding.
            gaps[name] = max(gaps[name], 0.5)
    if stray_plain or stray_other:
        gaps[GRADIENT] = float("inf")  # No rounding turns a zero into anything else.
    return gaps


def _unit(design, head, witness):
    """The size of the terms that a head adds up. Their rounding errors grow as a random walk does."""
    terms = sum(witness.lengths) if any(part.sums for part in design.parts_of(head)) else 1
    return design.floor * head.scale * design.gain * terms**0.5


def _values(design, shape, *seed):
    generator = np.random.RandomState(seed)  # Unlike NumPy's newer ones, its numbers never change.
    shape = (*shape, 4) if design.input == "features" else shape
    if design.input == "ids":
        return torch.tensor(generator.randint(design.low, design.high + 1, shape))
    return torch.tensor(generator.uniform(design.low, design.high, shape)).to(design.input_dtype)


def _run(design, forward, lengths, layout, seed):
    """Returns each output's active values by row, and whether any gradient reached a masked place."""
    order = layout.order or range(len(lengths))
    positions = {row: position for position, row in enumerate(order) if row is not IDLE}
    width = max(lengths[row] for row in positions) + layout.padding
    places = {row: layout.places(lengths[row], width) for row in positions}

    tokens = _values(design, (len(lengths), max(lengths)), seed)
    x = _values(design, (len(order), width), seed, 1 + layout.filler_seed)
    advantages = torch.full((len(order),), 1.0 - layout.filler_seed)
    mask = torch.zeros(len(order), width, dtype=torch.bool)
    for row, position in positions.items():
        x[position, places[row]] = tokens[row, : lengths[row]]
        advantages[position] = [1.5, -0.75, 1.0][row % 3]
        mask[position, places[row]] = True
    inputs = {"x": x.requires_grad_(design.grad), "advantages": advantages, "mask": mask}

    def by_row(value, kind):
        if kind == "scalar":
            return {0: value.flatten()}
        if kind == "row" and len(value) == len(mask):
            return {row: value[position].flatten() for row, position in positions.items()}
        if kind == "token" and value.shape[:2] == mask.shape:
            return {row: value[position, places[row]].flatten() for row, position in positions.items()}
        return WrongShape

    result = design.unpack(forward(*(inputs[name] for name in design.arguments)))
    outputs = {name: by_row(value, design.output) for name, value in result.items()}
    if not design.grad or WrongShape in outputs.values():
        return outputs, False
    total = sum(
        (value * torch.cos(torch.arange(len(value)) + row)).sum()
        for rows in outputs.values()
        for row, value in rows.items()
    )
    (gradient,) = torch.autograd.grad(total, x)
    return outputs | {GRADIENT: by_row(gradient, "token")}, bool(gradient[~mask].any())
