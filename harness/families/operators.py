"""What all watchers of torch's operators share."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class Watcher(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or torch imports its compiler at the first operator, which takes seconds."""
        return False


def tensors_in(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def unit_of(tensor: torch.Tensor) -> float:
    is_a_float = tensor.is_floating_point() or tensor.is_complex()
    return torch.finfo(tensor.dtype).eps if is_a_float and tensor.element_size() > 1 else 0.0
