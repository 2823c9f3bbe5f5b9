"""Stops a kernel in Triton's interpreter at its first load or store outside the tensors that it was given."""

import gc
import inspect
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from ..errors import KernelFault


class _Span(NamedTuple):
    """The addresses from a tensor's first element to just past its last."""

    name: str
    start: int
    stop: int
    item_bytes: int


def _span(name: str, tensor: torch.Tensor) -> _Span:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    start, item_bytes = tensor.data_ptr(), tensor.element_size()
    return _Span(name, start, start + (last + 1) * item_bytes if tensor.numel() else start, item_bytes)


def _has_addresses(tensor: torch.Tensor) -> bool:
    try:
        return tensor.is_cpu and tensor.layout == torch.strided and _span("", tensor).start != 0
    except RuntimeError:  # It only wraps or imitates a tensor.
        return False


def _spans(name: str, argument: Any) -> Iterator[_Span]:
    if isinstance(argument, torch.Tensor):
        yield _span(name, argument)
    elif isinstance(argument, tuple):
        for item in argument:
            yield from _spans(name, item)
    elif isinstance(getattr(argument, "base", None), torch.Tensor):  # A descriptor, or `reinterpret`.
        yield _span(name, argument.base)


class Bounds:
    """Watches the kernel that is running."""

    def __init__(self) -> None:
        self.kernel = ""
        self.spans: list[_Span] = []
        self.makes_pointers = False
        """A kernel that turns integers into pointers, as from a table of addresses, may reach any tensor."""
        self._others: list[weakref.ref[torch.Tensor]] = []

    def launched(self, function: Any, args: Any, kwargs: dict[str, Any]) -> None:
        named = {**dict(zip(inspect.signature(function).parameters, args, strict=False)), **kwargs}
        self.kernel, self.makes_pointers = function.__name__, False
        self.spans = [span for name, argument in named.items() for span in _spans(name, argument)]

    def made_pointer(self) -> None:
        self.makes_pointers = True

    def accessed(self, access: str, addresses: np.ndarray, width_bytes: int) -> None:
        if not addresses.size:
            return
        low, high = int(addresses.min()), int(addresses.max()) + width_bytes
        if any(span.start <= low and high <= span.stop for span in self.spans):
            return
        outside = _outside(addresses.ravel(), width_bytes, self.spans)
        if outside.size and self.makes_pointers:
            outside = self._outside_every_tensor(outside, width_bytes)
        if outside.size:
            raise self._fault(access, int(outside.min()), low)

    def _outside_every_tensor(self, addresses: np.ndarray, width_bytes: int) -> np.ndarray:
        def outside_others() -> np.ndarray:
            tensors = (reference() for reference in self._others)
            return _outside(addresses, width_bytes, [_span("", t) for t in tensors if t is not None])

        if not outside_others().size:
            return addresses[:0]
        gc.unfreeze()  # What was made as the subject loaded is frozen, and so would not be listed.
        tensors = (item for item in gc.get_objects() if issubclass(type(item), torch.Tensor))
        self._others = [weakref.ref(tensor) for tensor in tensors if _has_addresses(tensor)]
        return outside_others()

    def _fault(self, access: str, address: int, lowest: int) -> KernelFault:
        what = f"a {access} in the kernel {self.kernel}"
        if not self.spans:
            return KernelFault(what, expected="an address inside a tensor", actual="it was given none")
        span = min(self.spans, key=lambda span: max(span.start - lowest, lowest - span.stop + 1))
        count, index = ((end - span.start) // span.item_bytes for end in (span.stop, address))
        return KernelFault(
            what, expected=f"one of the {count} elements of {span.name}", actual=f"element {index}"
        )


def _outside(addresses: np.ndarray, width_bytes: int, spans: list[_Span]) -> np.ndarray:
    for span in spans:
        addresses = addresses[(addresses < span.start) | (addresses + width_bytes > span.stop)]
    return addresses
