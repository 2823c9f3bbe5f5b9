"""What lets one gate call many releases of a trainer, and the little that stands in for a model."""

import importlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from bystander.harness import CannotRun, Unsupported
from bystander.properties import Total

WIDTH, VOCAB, IGNORED = 2, 5, -100


class NotSupplied(CannotRun, AttributeError):
    """The gate's own gap, which must not pass for a finding."""

    def __init__(self, name: str) -> None:
        super().__init__(f"this release reads {name!r}, which the gate does not supply")


class Settings(dict[str, Any]):
    """In the place of a configuration, which is read both by attribute and with `get`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise NotSupplied(name)
        return self[name]


@cache
def part(path: str) -> Any:
    """What this release has at `module:name`."""
    module, _, name = path.partition(":")
    try:
        found = getattr(importlib.import_module(module), name, None)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        found = None
    if found is None:
        raise Unsupported(f"this release has no {module}.{name}")
    return found


@cache
def parameters(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def call(function: Callable[..., Any], /, **offered: object) -> Any:
    """With those of the arguments that this release's function has."""
    return function(**{name: value for name, value in offered.items() if name in parameters(function)})


def call_with_all(function: Callable[..., Any], /, *arguments: object, **options: object) -> Any:
    """For options without which the target would check something other than its name says."""
    if lacking := options.keys() - parameters(function):
        raise Unsupported(f"this release's {function.__name__} takes no {', '.join(sorted(lacking))}")
    return function(*arguments, **options)


@contextmanager
def unsupported_if(refusal: str, what: str) -> Iterator[None]:
    """A release refuses a mode that it does not have yet with a ValueError that holds `refusal`."""
    try:
        yield
    except ValueError as error:
        if refusal in str(error):
            raise Unsupported(f"this release has no {what}") from None
        raise


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rows_with_padding(rows: int, total: Total) -> int:
    """The whole batch's size from one part's. Idle rows count, where the batch is not cut."""
    return rows if total.parts == 1 else total.rows


def accumulation_steps(rows: int, total: Total) -> float:
    """A trainer's micro-batches are all of one size, so each rank takes as many as fill the batch."""
    return rows_with_padding(rows, total) / rows / world_size()


def head(like: Tensor, seed: int = 0) -> Tensor:
    """The weight of an output layer, [VOCAB, WIDTH]."""
    return torch.randn(VOCAB, WIDTH, generator=torch.Generator().manual_seed(seed)).to(like)


def stacked(first: Tensor, second: Tensor, pad: float) -> Tensor:
    """Two [B, T, ...] tensors of different widths as one of 2B rows, as a collator stacks a pair's sides."""
    width = max(first.shape[1], second.shape[1])
    widened = [
        torch.cat([side, side.new_full((len(side), width - side.shape[1], *side.shape[2:]), pad)], dim=1)
        for side in (first, second)
    ]
    return torch.cat(widened)
