"""Knows which operations made a tensor. It goes by storage, so views and writes in place are followed."""

from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch


@dataclass
class _History:
    """Of one storage."""

    writes: list[int] = field(default_factory=list)
    views: dict[object, tuple[tuple[int, ...], int]] = field(default_factory=dict)
    """For each part of it that was seen: its makers, and how many writes came before."""


def _part(tensor: torch.Tensor) -> object:
    return tensor.storage_offset(), tensor.shape, tensor.stride()


class Lineage:
    def __init__(self) -> None:
        self._histories = WeakKeyDictionary[Any, _History]()

    def makers_of(self, tensor: torch.Tensor) -> tuple[int, ...]:
        history = self._histories.get(tensor.untyped_storage(), _History())
        makers, writes_before = history.views.get(_part(tensor), ((), 0))
        return (*makers, *history.writes[writes_before:])

    def note(self, tensor: torch.Tensor, makers: tuple[int, ...], *, is_written: bool) -> None:
        history = self._histories.setdefault(tensor.untyped_storage(), _History())
        history.writes += makers if is_written else ()
        history.views[_part(tensor)] = (makers, len(history.writes))
