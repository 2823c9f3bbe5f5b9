"""What a gate says about a function of a batch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..kit.inputs import Input, PerToken
from ..kit.sizes import DEFAULT_MAX_TOKENS
from .kinds import SCALARS, OutputKinds, axes_of, kind_of_input

LAYOUTS = ("right", "left", "packed")
REDUCTIONS = ("same", "mean", "sum")
MAX_RANKS = 3


@dataclass(frozen=True)
class Declaration:
    """The arguments of `gate.masked`, once checked."""

    inputs: Mapping[str, Input] = field(default_factory=dict)
    output: Any = "scalar"
    grad: tuple[str, ...] = ()
    laws: frozenset[str] = frozenset()
    """Those that are on, without `masked.`. Idle rows, left padding and gaps come only with their law."""
    min_tokens: int = 1
    max_tokens: int = DEFAULT_MAX_TOKENS
    exact: bool = True
    bitwise: bool = False
    rtol: float = 1e-5
    kernels: bool = False
    layout: str = "right"
    groups: tuple[int, int] | None = None
    """The least and the most rows in a group."""
    ranks: str | None = None
    even_parts: bool = False
    cuts_micro_batches: bool = False
    """Whether the function takes `micro_batch_size`."""
    left_to_defaults: tuple[str, ...] = ()
    """The function's parameters that ask about the batch, and get nothing since they have a default."""
    carries_state: bool = False
    """Whether it is a stream, which is fed in chunks."""

    @property
    def packed(self) -> bool:
        return self.layout == "packed"

    @property
    def may_get_float64(self) -> bool:
        """Whether it has `float` inputs, none in half precision, and no kernels."""
        dtypes = {each.dtype for each in self.inputs.values()}
        return dtypes - {int} == {float} and not self.kernels

    @cached_property
    def outputs(self) -> OutputKinds:
        return OutputKinds(self.output)

    @cached_property
    def axes(self) -> list[str]:
        named = (axis for each in self.inputs.values() for axis in axes_of(kind_of_input(each)))
        return list(dict.fromkeys(named)) or ["token"]

    @property
    def output_axes(self) -> list[str]:
        return [axis for axis in self.axes if axis in self.outputs.all]

    @cached_property
    def scored(self) -> list[str]:
        return [name for name, each in self.inputs.items() if isinstance(each, PerToken) and each.scored]

    @property
    def scored_axes(self) -> list[str]:
        return list(dict.fromkeys(self.kinds[name] for name in self.scored))

    @property
    def unpadded(self) -> list[str]:
        """The inputs that may hold anything in some masked place."""
        idle_rows = not self.laws.isdisjoint({"idle-row-inert", "idle-part-inert"})
        return [
            name for name, each in self.inputs.items() if each.pad is None and (each.per_token or idle_rows)
        ]

    @property
    def numbers_per_token(self) -> int:
        """With rows of the usual length along each further axis."""
        further = {name: len(axes_of(self.kinds[name])) - 1 for name in self.inputs}
        sizes = (
            each.size * (self.min_tokens + 3) ** further[name]
            for name, each in self.inputs.items()
            if each.per_token
        )
        return sum(sizes) or 1

    @cached_property
    def kinds(self) -> dict[str, str]:
        """Of each input, by name."""
        return {name: kind_of_input(each) for name, each in self.inputs.items()}

    def kind_of(self, output: str) -> str:
        """Of a gradient too. It is empty for an output that `output=` leaves out."""
        gradients = (self.kinds[name] for name in self.grad if gradient_name(name) == output)
        return next(gradients, None) or self.outputs.of(output) or ""

    def meaning_of(self, kind: str) -> str:
        if kind in SCALARS:
            return "one result for the whole batch"
        sizes = ["T" if axis == "token" else axis for axis in axes_of(kind)]
        return "[N, ...]" if self.packed and sizes else f"[{', '.join(['B', *sizes])}, ...]"


def gradient_name(name: str) -> str:
    return f"gradient of {name}"
