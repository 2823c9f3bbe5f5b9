"""Readies a process to run a target's kernels, so that a fault in one cannot pass by luck."""

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..errors import KernelFault, Unavailable
from . import interpreter
from .bounds import Bounds

# What CUDA says when a kernel has gone wrong, as against the machine, such as by running out of memory.
_CUDA_FAULTS = ("illegal", "misaligned address", "device-side assert", "launch failure", "invalid address")


def _poison_new_tensors() -> None:
    """Fill what `empty` returns, so that an output that was never written cannot be right by luck."""

    def poisoning(allocate: Callable[..., torch.Tensor]) -> Any:
        def empty(*args: object, **kwargs: object) -> torch.Tensor:
            tensor = allocate(*args, **kwargs)
            inexact = tensor.is_floating_point() or tensor.is_complex()
            (tensor.detach() if tensor.requires_grad else tensor).fill_(torch.nan if inexact else 0x55)
            return tensor

        return empty

    for name in ("empty", "empty_like", "empty_strided"):
        setattr(torch, name, poisoning(getattr(torch, name)))
    for name in ("new_empty", "new_empty_strided"):
        setattr(torch.Tensor, name, poisoning(getattr(torch.Tensor, name)))


def prepare(backend: str) -> None:
    if backend in ("interpreter", "cuda") and importlib.util.find_spec("triton") is None:
        raise Unavailable("triton is not installed")
    if backend == "cuda" and not torch.cuda.is_available():
        raise Unavailable("no CUDA device")
    if backend == "interpreter":
        interpreter.prepare()
        interpreter.watch(Bounds())
    _poison_new_tensors()


@contextmanager
def catching_cuda_faults() -> Iterator[None]:
    """A launch returns before its kernel runs, so a fault surfaces at a later call, which may be anyone's."""
    try:
        try:
            yield
        finally:
            torch.cuda.synchronize()
    except RuntimeError as error:
        message = str(error).partition("\n")[0]
        if "CUDA" not in message or not any(fault in message for fault in _CUDA_FAULTS):
            raise
        raise KernelFault("a kernel on the GPU", expected="no fault", actual=message) from error
