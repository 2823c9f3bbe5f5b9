"""What all watchers of torch's operators share."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class Watcher(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.while_watching = ExitStack()

    def __enter__(self) -> Any:
        """Compiled code runs as it is written. Torch would try to compile the watcher too."""
        if "torch._dynamo" in sys.modules:
            self.while_watching.enter_context(torch.compiler.set_stance("force_eager"))
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        super().__exit__(*error)
        self.while_watching.close()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """With True, torch would import its compiler at the first operator, which takes seconds."""
        return False


def tensors_in(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def unit_of(tensor: torch.Tensor) -> float:
    return torch.finfo(tensor.dtype).eps if tensor.is_floating_point() and tensor.element_size() > 1 else 0.0
