"""Stops a kernel in Triton's interpreter at its first load or store outside the tensors that it was given."""

import gc
import inspect
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from ..errors import KernelFault
from .interpreter import interpreter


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


def _spans(name: str, argument: Any) -> Iterator[_Span]:
    if isinstance(argument, torch.Tensor):
        yield _span(name, argument)
    elif isinstance(argument, tuple):
        for item in argument:
            yield from _spans(name, item)
    elif isinstance(getattr(argument, "base", None), torch.Tensor):  # A descriptor, or `reinterpret`.
        yield _span(name, argument.base)


class _Launch:
    """The kernel that is running."""

    def __init__(self) -> None:
        self.kernel = ""
        self.spans: list[_Span] = []
        self.makes_pointers = False
        """A kernel that turns integers into pointers, as from a table of addresses, may reach any tensor."""
        self._others: list[weakref.ref[torch.Tensor]] = []

    def start(self, function: Any, args: Any, kwargs: dict[str, Any]) -> None:
        named = {**dict(zip(inspect.signature(function).parameters, args, strict=False)), **kwargs}
        self.kernel, self.makes_pointers = function.__name__, False
        self.spans = [span for name, argument in named.items() for span in _spans(name, argument)]

    def check(self, access: str, pointers: Any, mask: Any) -> None:
        addresses = pointers.data if mask is None else pointers.data[mask.data.astype(bool, copy=False)]
        if not addresses.size:
            return
        width = max(1, pointers.get_element_ty().primitive_bitwidth // 8)
        low, high = int(addresses.min()), int(addresses.max()) + width
        if any(span.start <= low and high <= span.stop for span in self.spans):
            return
        outside = _outside(addresses.ravel(), width, self.spans)
        if outside.size and self.makes_pointers:
            outside = self._outside_every_tensor(outside, width)
        if outside.size:
            raise self._fault(access, int(outside.min()), low)

    def _outside_every_tensor(self, addresses: np.ndarray, width: int) -> np.ndarray:
        def outside_others() -> np.ndarray:
            tensors = (reference() for reference in self._others)
            return _outside(addresses, width, [_span("", t) for t in tensors if t is not None])

        if not outside_others().size:
            return addresses[:0]
        tensors = (item for item in gc.get_objects() if type(item) in (torch.Tensor, torch.nn.Parameter))
        self._others = [weakref.ref(t) for t in tensors if t.is_cpu and t.layout == torch.strided]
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


def _outside(addresses: np.ndarray, width: int, spans: list[_Span]) -> np.ndarray:
    for span in spans:
        addresses = addresses[(addresses < span.start) | (addresses + width > span.stop)]
    return addresses


def check_every_access() -> None:
    launch, builder, executor = _Launch(), interpreter.interpreter_builder, interpreter.GridExecutor
    to_host, to_pointer = executor._init_args_hst, builder.create_int_to_ptr

    def start_launch(self: Any, *given: Any) -> Any:
        args, kwargs = to_host(self, *given)
        launch.start(self.fn, args, kwargs)
        return args, kwargs

    def make_pointer(*args: Any) -> Any:
        launch.makes_pointers = True
        return to_pointer(*args)

    def guard(method: str, access: str, pointers_at: int, mask_at: int | None) -> None:
        unguarded = getattr(builder, method)

        def guarded(*args: Any) -> Any:
            launch.check(access, args[pointers_at], None if mask_at is None else args[mask_at])
            return unguarded(*args)

        setattr(builder, method, guarded)

    executor._init_args_hst, builder.create_int_to_ptr = start_launch, make_pointer
    # Loads and stores of every other form end in the first two of these.
    guard("create_masked_load", "load", 0, 1)
    guard("create_masked_store", "store", 0, 2)
    guard("create_atomic_rmw", "store", 1, 3)
    guard("create_atomic_cas", "store", 0, None)
