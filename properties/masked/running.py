"""Calls a function on one arrangement of a case, and reads back what takes part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import NamedTuple

from ...reference.masked.layout import Layout, active_places, fill_rows, fill_tokens
from ..trace import trace
from .cases import Rows, Values
from .declaration import Declaration, Input
from .protocol import Answer, Array, Batch, MaskedSubject, Precision, Total
from .shapes import own_shape

FLOAT32_UNIT = 2.0**-23
# They differ, since the plain sum of a softmax or of whitened values has no gradient at all.
_WEIGHTS = (1.0, 2.0, 0.5, 1.5, 3.0, 0.25, 2.5)


class Arrangement(NamedTuple):
    """One way to give a case's rows to the function: as one batch, or as several."""

    title: str
    parts: Sequence[Layout]
    refill: Values | None = None


@dataclass
class Quantity:
    """An output or a gradient, without its masked places and idle rows."""

    kind: str
    """Whether it is per "token", per "row" or a "scalar"."""
    shapes: set[tuple[int, ...]] = field(default_factory=set)
    """Its shape after the batch's own dimensions, in each part."""
    by_row: dict[int, Sequence[float]] = field(default_factory=dict)
    """A scalar is summed over the parts, and stands as row 0."""

    @property
    def numbers(self) -> list[float]:
        return [number for row in sorted(self.by_row) for number in self.by_row[row]]

    def add(self, array: Array, layout: Layout) -> None:
        shape = own_shape(self.kind, array.shape, layout)
        self.shapes.add(shape)
        if self.kind != "scalar":
            for row, places in active_places(layout, math.prod(shape), self.kind == "token").items():
                self.by_row[row] = [array.numbers[place] for place in places]
        elif self.by_row:
            self.by_row[0] = [a + b for a, b in zip(self.by_row[0], array.numbers, strict=False)]
        else:
            self.by_row[0] = array.numbers


Quantities = dict[str, Quantity]


class Run(NamedTuple):
    batches: list[Batch]
    answers: list[Answer]
    quantities: Quantities

    @property
    def results(self) -> list[float]:
        """The numbers of every output that take part."""
        return [number for name in self.answers[0].outputs for number in self.quantities[name].numbers]


def gradient_name(name: str) -> str:
    return f"gradient of {name}"


def gradient_of(name: str, batch: Batch, answer: Answer) -> Array:
    given = batch.inputs[name]
    return answer.gradients.get(name) or Array(given.shape, [0.0] * len(given.numbers))


def _nudge(random: Random) -> float:
    """Its size varies, so that two equal values come apart."""
    return FLOAT32_UNIT * random.choice((-1, 1)) * random.uniform(0.5, 1.5)


def _nudged(declared: Input, numbers: list[float], random: Random | None) -> list[float]:
    """A unit at the scale of the range, since a unit of 0 itself would move nothing."""
    if random is None or declared.dtype is int:
        return numbers
    low, high = declared.low, declared.high
    scale = max(abs(low), abs(high))
    return [min(high, max(low, number + scale * _nudge(random))) for number in numbers]


def batches_of(
    declaration: Declaration, case: Rows, arrangement: Arrangement, nudging: Random | None = None
) -> list[Batch]:
    total = Total(sum(case.lengths), len(case.lengths), len(arrangement.parts))
    batches = [Batch(layout, {}, total) for layout in arrangement.parts]
    fillers = case.filler | (arrangement.refill or {})
    for name, declared in declaration.inputs.items():
        rows = [_nudged(declared, row[name], nudging) for row in case.rows]
        filler = fillers.get(name, []) if declared.pad is None else [declared.dtype(declared.pad)]
        for layout, inputs, _ in batches:
            if declared.per_token:
                shape, fill = (len(layout), len(layout[0].mask)), fill_tokens
            else:
                shape, fill = (len(layout),), fill_rows
            inputs[name] = Array((*shape, *declared.shape), fill(layout, rows, filler, declared.size))
    return batches


def _weights(kind: str, layout: Layout, table: Sequence[float], shape: tuple[int, ...]) -> list[float]:
    """An output's weight goes with its row and token, wherever they are laid out."""
    size, weights = math.prod(own_shape(kind, shape, layout)), [0.0] * math.prod(shape)
    by_row = {0: range(size)} if kind == "scalar" else active_places(layout, size, kind == "token")
    for row, places in by_row.items():
        for index, place in enumerate(places):
            weights[place] = table[(3 * row + index) % len(table)]
    return weights


def precisions(declaration: Declaration, exact: bool) -> tuple[Precision, ...]:
    """The second is for a function that raises with the first, as a layer with weights of its own does."""
    if declaration.kernels:
        return ("float32",)
    return ("float32", "float64") if exact else ("float64", "float32")


def run(
    subject: MaskedSubject,
    case: Rows,
    arrangement: Arrangement,
    precision: Precision,
    nudging: Random | None = None,
) -> Run:
    """With `nudging`, each input and each output's weight is moved by about one float32 unit."""
    declaration = subject.declaration
    table = [weight * (1 + _nudge(nudging)) for weight in _WEIGHTS] if nudging else _WEIGHTS
    done = Run(batches_of(declaration, case, arrangement, nudging), [], {})
    for batch in done.batches:
        trace.at_step(0)  # Each call has the whole time limit.
        answer = subject.call(batch, precision, partial(_weights, declaration.output, batch.layout, table))
        done.answers.append(answer)
        for name, array in answer.outputs.items():
            done.quantities.setdefault(name, Quantity(declaration.output)).add(array, batch.layout)
        for name in declaration.grad:
            quantity = Quantity("token" if declaration.inputs[name].per_token else "row")
            quantity = done.quantities.setdefault(gradient_name(name), quantity)
            quantity.add(gradient_of(name, batch, answer), batch.layout)
    return done
