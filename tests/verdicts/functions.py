"""Functions of a padded batch, composed at random from `function_parts`."""

from dataclasses import dataclass

import torch

from . import function_parts as parts
from .designs import CONTAINERS, Design, Leak, define, join_blocks

GRADIENT = "gradient of x"
IMPORTS = """
import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn
"""


@dataclass(frozen=True)
class Head:
    """How one output is computed."""

    name: str
    transform: str
    mixer: str
    reduction: str | None
    aggregate: str | None
    offset: float
    scale: float
    banned_logit: bool
    detached: bool

    def __str__(self):
        steps = [self.transform, self.mixer != "none" and self.mixer, self.reduction, self.aggregate]
        steps += [self.offset and f"+ {self.offset}", self.scale != 1 and f"* {self.scale:g}"]
        steps += [self.banned_logit and "banned logit", self.detached and "detached"]
        return f"{self.name}: {' > '.join(filter(None, steps))}"


@dataclass(frozen=True, kw_only=True)
class Function(Design):
    ROOT = "result"
    LEAKS = tuple(parts.LEAKS)
    GRADUAL_LEAKS = ("unmasked penalty", "width", "idle rows counted", "decay by row")
    RAISING_LEAKS = ("stacks ragged rows", "rejects idle rows")
    NAN_LEAK = "NaN when ragged"

    input: str
    low: float
    high: float
    precision: str
    output: str
    grad: bool
    heads: tuple[Head, ...]
    also: str | None = None
    limit_tokens: int | None = None
    """The longest row that the function itself accepts."""

    @classmethod
    def draw(cls, random):
        while True:
            design = cls._draw_any(random)
            if design._parts_fit():
                return design

    @classmethod
    def _draw_any(cls, random):
        input = random.choice(["values", "values", "features", "ids"])
        precision = "as given" if input == "ids" else random.choice(["as given", *parts.PRECISIONS])
        half = parts.PRECISIONS[precision].dtype.itemsize == 2
        # Half precision cannot tell apart the values of a narrow range, so no leak could be confirmed there.
        ranges = [(-2, 2)] if half else [(-2, 2), (-0.1, 0.1), (-4, 0), (0, 1)]
        low, high = (0, 19) if input == "ids" else random.choice(ranges)
        output = random.choice(["scalar", "row", "token"])
        container = random.choice(["bare", *CONTAINERS])
        names = ["loss", "kl", "score"][: 1 if container == "bare" else random.randint(2, 3)]
        heads = [
            Head(
                name=name,
                transform=random.choice(list(parts.TRANSFORMS[input])),
                mixer=random.choice(["none"] * 4 + list(parts.MIXERS)),
                reduction=None if output == "token" else random.choice(list(parts.REDUCTIONS)),
                aggregate=random.choice(list(parts.AGGREGATES)) if output == "scalar" else None,
                offset=random.choice([0, 0, 0, 0, 1, 100]),
                scale=1 if precision == "float16" else random.choice([1, 1, 1, 1e-9, 1e-3, 1e4, 1e12]),
                banned_logit=precision != "float16" and random.random() < 0.2,
                detached=name != "loss" and random.random() < 0.5,
            )
            for name in names
        ]
        return cls(
            container=container,
            input=input,
            low=low,
            high=high,
            precision=precision,
            output=output,
            grad=input != "ids" and random.random() < 0.5,
            heads=tuple(heads),
            also=random.choice([None] * 9 + ["left-padding-inert", "gaps-inert", "row-alone"]),
            limit_tokens=random.choice([None] * 18 + [128, 512]),
        )

    def _parts_fit(self):
        used = self._used_parts()
        if self.precision == "float16" and any(part.overflows_float16 for part in used):
            return False
        if self.also == "row-alone" and (self.output == "scalar" or any(part.mixes_rows for part in used)):
            return False
        if self.also in ("left-padding-inert", "gaps-inert") and any(part.right_padded for part in used):
            return False
        # Rounding in a mixer can break a tie for the maximum, and then the gradient rightly jumps.
        if self.grad and any(head.reduction == "max" and head.mixer != "none" for head in self.heads):
            return False
        return not (self.grad and self.heads[0].reduction == "count")

    def draw_leak(self, random, kind):
        part = parts.LEAKS[kind]
        if self.output not in part.outputs or (kind == "straight-through" and not self.grad):
            return None
        strength = random.choice([0.002, 0.05, 0.5]) if kind in self.GRADUAL_LEAKS else 0.5
        return Leak(kind, random.choice(self.variables()), strength, random.choice(part.sizes))

    @classmethod
    def leak_sizes(cls, kind):
        return parts.LEAKS[kind].sizes

    def parts_of(self, head):
        found = [parts.TRANSFORMS[self.input][head.transform], parts.MIXERS[head.mixer]]
        found.append(parts.REDUCTIONS[head.reduction] if head.reduction else parts.NO_REDUCTION)
        if head.aggregate:
            found.append(parts.AGGREGATES[head.aggregate])
        return found

    def _used_parts(self):
        return [part for head in self.heads for part in self.parts_of(head)]

    @property
    def dtype(self):
        return parts.PRECISIONS[self.precision].dtype

    @property
    def input_dtype(self):
        if self.input == "ids":
            return torch.int64
        return self.dtype if parts.PRECISIONS[self.precision].declared else torch.float32

    @property
    def max_tokens(self):
        """What the gate declares, if anything. Attention on the longest rows would take most of a run."""
        return 300 if any(part.quadratic for part in self._used_parts()) else None

    @property
    def arguments(self):
        if any(head.transform == "policy gradient" for head in self.heads):
            return ["x", "advantages", "mask"]
        return ["x", "mask"]

    def variables(self):
        return [head.name for head in self.heads]

    def can_be_rescaled(self):
        return self.dtype.itemsize > 2 and not any(part.sums for part in self._used_parts())

    def laws(self):
        names = ["values-inert", "padding-inert", "idle-row-inert", "row-order-free"]
        return [f"masked.{name}" for name in [*names, self.grad and "no-gradient", self.also] if name]

    def broken_output(self, leak):
        return GRADIENT if leak.kind == "straight-through" else super().broken_output(leak)

    def touched_outputs(self, leak):
        touched = {self.broken_output(leak)}
        head = self.heads[self.variables().index(leak.output)]
        if self.grad and not head.detached and leak.kind not in self.RAISING_LEAKS:
            touched.add(GRADIENT)
        return touched

    def source(self):
        arguments = ", ".join(self.arguments)
        body = [parts.PRECISIONS[self.precision].cast]
        if limit := 16 if self.refuses else self.limit_tokens:
            body.append(f'if x.shape[1] > {limit}:\n    raise ValueError("at most {limit} tokens fit")')
        body += [f"{name} = compute_{name}({arguments})" for name in self.variables()]
        return join_blocks(
            f"{IMPORTS}\ntorch.manual_seed(0)\nDTYPE = {self.dtype}",
            self.container_class(),
            parts.MASKED_MEAN,
            *dict.fromkeys(part.setup for part in self._used_parts()),
            *(define(f"compute_{head.name}({arguments})", self._head_body(head)) for head in self.heads),
            define(f"forward({arguments})", [*body, f"return {self.packed()}"]),
        )

    def _head_body(self, head):
        def leaking(place):
            own = [leak for leak in self.leaks if leak.output == head.name]
            return [getattr(parts.LEAKS[leak.kind], place).format(**vars(leak)) for leak in own]

        transform, *others = (part.code for part in self.parts_of(head))
        body = [*leaking("mask"), transform, *leaking("h"), *others, *leaking("out")]
        if offset := head.offset + self.shift:
            body.append(f"out = out + {offset}")
        if (scale := head.scale * self.gain) != 1:
            body.append(f"out = out * {float(scale)!r}")
        if head.banned_logit:
            body.append(parts.BANNED_LOGIT)
        return [*body, "return out.detach()" if head.detached else "return out"]

    def declaration(self, module):
        x = [str(self.low), str(self.high)]
        if self.input == "features":
            x.append("shape=(4,)")
        if self.input_dtype != torch.float32:
            x.append(f"dtype={'int' if self.input == 'ids' else self.input_dtype}")
        inputs = f'"x": PerToken({", ".join(x)})'
        if "advantages" in self.arguments:
            inputs += ', "advantages": PerRow()'
        options = {
            "output": self.output,
            "grad": self.grad and "x",
            "also": self.also and [self.also],
            "max_tokens": self.max_tokens,
            "name": module,
        }
        given = ", ".join(f"{name}={value!r}" for name, value in options.items() if value)
        return f"gate.masked({{{inputs}}}, {given})({module}.forward)"
