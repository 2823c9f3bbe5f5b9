"""Launches a kernel through its compiled form, since Triton's dispatch takes longer than the kernels run."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import triton
from torch import Tensor


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit` for an entry point whose code depends on its constants and pointer types alone.

    By default Triton also specialises on values and alignments, which a cached launch would not notice.
    """
    parameters = [name for name in inspect.signature(function).parameters if not name.isupper()]
    return triton.jit(do_not_specialize=parameters, do_not_specialize_on_alignment=parameters)(function)


class Launcher:
    """A kernel with fixed constants. Its parameters are its pointers, then its numbers, then those."""

    def __init__(self, kernel: Any, num_warps: int, **constants: int) -> None:
        self.kernel = kernel
        self.constants = constants
        # Fusing a multiplication and an addition would round once where the arena's rules round twice.
        self.options = {"num_warps": num_warps, "enable_fp_fusion": False}
        self._values = [constants[name] for name in kernel.arg_names if name in constants]
        self._compiled: dict[tuple[int, torch.dtype], tuple[Any, Any]] = {}

    def __call__(
        self, rows: int, tiles: int, tensors: tuple[Tensor, ...], numbers: tuple[float, ...]
    ) -> None:
        """Of the tensors, only the first may have another dtype from one call to the next."""
        grid, device = (rows, tiles, 1), tensors[0].get_device()
        key = (device, tensors[0].dtype)
        cached = self._compiled.get(key)
        if cached and device == torch.cuda.current_device():
            compiled, current_stream = cached
            compiled[grid](
                *map(Tensor.data_ptr, tensors), *numbers, *self._values, stream=current_stream(device)
            )
        elif isinstance(self.kernel, triton.JITFunction):
            with torch.cuda.device(device):
                compiled = self.kernel[grid](*tensors, *numbers, *self._values, **self.options)
            driver: Any = triton.runtime.driver.active
            self._compiled[key] = compiled, driver.get_current_stream
        else:  # The interpreter.
            self.kernel[grid](*tensors, *numbers, *self._values)
