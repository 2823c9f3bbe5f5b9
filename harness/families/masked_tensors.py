"""Turns a masked batch into tensors, calls a gate's function, and turns its result into outputs."""

import inspect
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch

from ...properties.kit.finding import Misdeclared, Raised
from ...properties.kit.inputs import Input
from ...properties.kit.outputs import Outputs, leaves, value_of
from ...properties.masked.declaration import Declaration
from ...properties.masked.protocol import Answer, Batch, Gather
from ..core.engine.inside.open_target import seed_generators
from .calling import Calls
from .rounding import OtherRounding, RandomDraws, generator_state

OFFERED = ("mask", "total", "device")


def _tensor(given: Gather, dtype: torch.dtype, device: str | torch.device) -> torch.Tensor:
    windows = torch.from_numpy(given.table).to(device, dtype).unfold(0, math.prod(given.shape), 1)
    gathered = windows[torch.from_numpy(given.starts.reshape(-1)).to(device)]
    return gathered.view((*given.starts.shape, *given.shape))


def _dtype(declared: Input, batch: Batch) -> torch.dtype:
    return {int: torch.int64, float: getattr(torch, batch.precision)}.get(declared.dtype, declared.dtype)


def _outputs(found: dict[str, Any]) -> Outputs:
    if not found:
        raise Misdeclared("gave None as its result. Return a tensor, or a tuple or dict of tensors")
    outputs = {}
    for name, leaf in found.items():
        try:
            outputs[name] = value_of(leaf)
        except TypeError as error:
            raise Misdeclared(
                f"gave {error} as its {name}. Return only tensors, or a tuple or dict of them"
            ) from None
    return outputs


class TensorFunction:
    def __init__(self, function: Callable[..., Any], declaration: Declaration, device: str) -> None:
        self.declaration = declaration
        self._function, self._device, self._calls = function, device, Calls()
        parameters = inspect.signature(function).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        self._wanted = [name for name in OFFERED if name in parameters or (name == "mask" and takes_any)]

    def call(self, batch: Batch, *, seed: int = 0, rounding: int | None = None) -> Answer:
        return self._call(
            batch, seed, lambda mask: nullcontext() if rounding is None else OtherRounding(rounding, mask)
        )

    def random_draws(self, batch: Batch) -> list[object]:
        seed_generators()
        unmoved, watch = generator_state(self._device), RandomDraws(self._device)
        with suppress(Raised):
            self.call(batch)
            if generator_state(self._device) != unmoved:
                self._call(batch, 0, lambda mask: watch)
        return watch.draws

    def _call(
        self, batch: Batch, seed: int, watching: Callable[[torch.Tensor], AbstractContextManager[Any]]
    ) -> Answer:
        declared = self.declaration.inputs
        inputs = {
            name: _tensor(given, _dtype(declared[name], batch), self._device)
            for name, given in batch.inputs.items()
        }
        sources = {name: inputs[name].requires_grad_() for name in self.declaration.grad}
        mask = torch.from_numpy(batch.grid.mask).to(self._device)
        offered = {"mask": mask, "total": batch.total, "device": self._device}
        # The function gets copies, since a leaf could not be changed in place as a model's output can.
        arguments = inputs | {name: source.clone() for name, source in sources.items()}
        seed_generators(seed)
        watch = watching(mask)
        with self._calls.to_the_target(), watch:
            returned = self._function(**arguments, **{name: offered[name] for name in self._wanted})
        found = dict(leaves(returned, "result"))
        outputs = _outputs(found)
        ends, weights = self._ends(batch, found) if sources else ([], [])
        if ends:
            # Given weights, `backward` imports sympy, which takes longer than most laws.
            sums = [(end * weight).sum() for end, weight in zip(ends, weights, strict=True)]
            with self._calls.to_the_target(runs_its_graph=True), watch:
                torch.autograd.backward(sums)
        return Answer(
            outputs, {name: value_of(each.grad) for name, each in sources.items() if each.grad is not None}
        )

    def _ends(self, batch: Batch, found: dict[str, Any]) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """The outputs that send a gradient back, and its weights. What is ignored gets exactly 0."""
        ends, weights = [], []
        for leaf in found.values():
            if isinstance(leaf, torch.Tensor) and leaf.requires_grad:
                end = torch.view_as_real(leaf.resolve_conj()) if leaf.is_complex() else leaf
                if given := batch.weigh(tuple(end.shape)) if end.numel() else None:
                    ends.append(end)
                    # Two outputs that cancel must not hide each other's gradient.
                    scale = 1 + len(weights) % 7
                    weights.append(_tensor(given._replace(table=scale * given.table), end.dtype, end.device))
        return ends, weights
