"""What an arena backend needs of the machine."""

import importlib.util
from collections.abc import Callable
from typing import Any

import torch

from ..errors import Unavailable


def device_for(backend: str) -> str:
    if backend != "torch" and importlib.util.find_spec("triton") is None:
        raise Unavailable("triton is not installed")
    if backend == "cuda" and not torch.cuda.is_available():
        raise Unavailable("no CUDA device")
    return "cuda" if backend == "cuda" else "cpu"


def kernel_features(backend: str) -> frozenset[str]:
    return frozenset({"torch": (), "interpreter": ("twin",), "cuda": ("twin", "graphs")}[backend])


def poison_new_tensors() -> None:
    """Fill what `empty` returns, so that an output that was never written cannot be right by luck."""

    def poisoning(allocate: Callable[..., torch.Tensor]) -> Any:
        def empty(*args: object, **kwargs: object) -> torch.Tensor:
            tensor = allocate(*args, **kwargs)
            return tensor.fill_(torch.nan if tensor.is_floating_point() else 0x55)

        return empty

    torch.empty, torch.empty_like = poisoning(torch.empty), poisoning(torch.empty_like)
    torch.Tensor.new_empty = poisoning(torch.Tensor.new_empty)
