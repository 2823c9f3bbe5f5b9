"""Keeps each operator's output, with its site and the operations that made its operands."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.backends import mha
from torch.nn.attention import SDPBackend, sdpa_kernel

from ....properties.kit.outputs import leaves
from ....properties.kit.recording import Operation, Recording, Site
from ..operators import Watcher, tensors_in, unit_of
from .lineage import Lineage
from .places import Places

_MAX_BYTES = 256 * 2**20
_MAX_BYTES_OF_ONE = _MAX_BYTES // 32
# These leave nothing of what their first operand held, or read only its form.
_OVERWRITING = ("copy_", "fill_", "zero_")
# Each is kept even if its output has all of its operand's values, since the other run's may not.
_CHOOSING = ("slice", "select", "lift_fresh")
# The Python numbers that these get are values, and not axes.
_TAKING_NUMBERS = (
    *("add", "sub", "rsub", "mul", "div", "pow", "clamp"),
    *("full", "scalar_tensor", "arange", "topk", "roll"),
)


def _is_plain(tensor: torch.Tensor) -> bool:
    return (
        tensor.layout == torch.strided
        and type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and not tensor.is_meta
    )


class Recorder(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self.recording = Recording()
        self._places, self._lineage = Places(), Lineage()
        self._spare_bytes = _MAX_BYTES
        self._forward_sites: dict[int, Site] = {}
        """By the number that autograd gave each operator."""
        self._items: dict[float, int] = {}
        """The operation that last turned each number into a Python one."""
        self._seeds: list[int] = []
        """The losses whose backward pass is running."""
        self._is_paused = False

    def __enter__(self) -> Any:
        """Attention has one backend and no fast path, which torch would choose by the mask."""
        enter = self.while_watching.enter_context
        enter(sdpa_kernel(SDPBackend.MATH))
        self.while_watching.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)
        enter(self._places.noting_lines(self.recording))
        enter(patch.object(torch.autograd, "backward", self._seeded(torch.autograd.backward)))
        if kernel := getattr(sys.modules.get("triton"), "KernelInterface", None):
            launcher = kernel.__getitem__
            enter(patch.object(kernel, "__getitem__", lambda *key: self._launch(launcher(*key))))
        return super().__enter__()

    def keep_outputs(self, outputs: dict[str, Any]) -> None:
        for name, output in outputs.items():
            own = [leaf for _, leaf in leaves(output, "")]
            numbers = [self._items[each] for each in own if isinstance(each, float) and each in self._items]
            self.recording.outputs[name] = (*self._makers_of(tensors_in(own)), *numbers)

    def _makers_of(self, tensors: Iterable[torch.Tensor]) -> tuple[int, ...]:
        makers = (maker for tensor in filter(_is_plain, tensors) for maker in self._lineage.makers_of(tensor))
        return tuple(dict.fromkeys(makers))

    def _values(self, tensor: torch.Tensor) -> np.ndarray | None:
        size_bytes = tensor.numel() * max(tensor.element_size(), 4)
        if size_bytes > min(self._spare_bytes, _MAX_BYTES_OF_ONE):
            return None
        self._spare_bytes -= size_bytes
        tensor = tensor.detach()
        tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
        return (tensor.float() if is_narrow else tensor).numpy(force=True).copy()

    def _add(
        self,
        site: Site | None,
        output: torch.Tensor,
        parents: tuple[int, ...],
        numbers: tuple[float, ...] = (),
    ) -> int:
        operations = self.recording.operations
        unit = max(
            [
                unit_of(output.real if output.is_complex() else output),
                *(operations[parent].unit for parent in parents),
            ]
        )
        operations.append(Operation(site, self._values(output) if site else None, parents, numbers, unit))
        return len(operations) - 1

    def _site(self, operator: str) -> Site | None:
        """An operator of the backward pass has the line of its forward one, unless it has one of its own."""
        node = torch._C._current_autograd_node()
        site = self._places.site(operator, is_backward=node is not None)
        if node is None:
            if site:
                self._forward_sites.setdefault(torch.autograd._get_sequence_nr() - 1, site)  # pyright: ignore[reportPrivateImportUsage]
            return site
        forward = self._forward_sites.get(node._sequence_nr())
        if forward and site:
            return site._replace(stack=(*forward.stack[:-1], *site.stack))
        return site or (
            forward and forward._replace(operator=f"{operator} of {forward.operator}", is_backward=True)
        )

    @contextmanager
    def _paused(self) -> Iterator[None]:
        before, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = before

    def _launch(self, launch: Callable[..., Any]) -> Callable[..., Any]:
        """A kernel is one operator. Its outputs are the tensors that it changed."""

        def recorded(*args: Any, **kwargs: Any) -> Any:
            if self._is_paused:
                return launch(*args, **kwargs)
            operands = list(filter(_is_plain, tensors_in([*args, *kwargs.values()])))
            with self._paused():
                before = [each.detach().clone() for each in operands]
                result, parents = launch(*args, **kwargs), self._makers_of(operands)
                for number, (old, new) in enumerate(zip(before, operands, strict=True)):
                    if not torch.isclose(old, new, rtol=0, atol=0, equal_nan=True).all():
                        made = self._add(self._site(f"kernel {number}"), new, parents)
                        self._lineage.note(new, (made,), is_written=True)
            return result

        return recorded

    def _seeded(self, backward: Callable[..., Any]) -> Callable[..., Any]:
        """Gradients add up, so the losses that they come from must add up too."""

        def recorded(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            with self._paused():
                site = self._places.site("backward")
                site = site and site._replace(is_backward=True)
                self._seeds = [
                    self._add(site, each, self._makers_of([each])) for each in tensors_in([tensors]) if site
                ]
            try:
                return backward(tensors, *args, **kwargs)
            finally:
                self._seeds = []

        return recorded

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if self._is_paused or "c10d" in func.namespace:  # A collective may still be writing its output.
            return result
        name, given = func.overloadpacket.__name__, [*args, *(kwargs or {}).values()]
        operands = list(filter(_is_plain, tensors_in(given)))
        reads_only_a_form = name in _OVERWRITING or name.endswith("_like") or name.startswith("new_")
        parents = self._makers_of(operands[1:] if reads_only_a_form else operands)
        parents += tuple(self._seeds)
        if name == "_local_scalar_dense" and not isinstance(result, bool):
            self._items[result] = self._add(self._site(name), operands[0], parents)
        numbers = (
            tuple(each for each in given if type(each) in (int, float))
            if name.rstrip("_") in _TAKING_NUMBERS
            else ()
        )
        parents += tuple(self._items[each] for each in numbers if each in self._items)
        outputs = list(filter(_is_plain, tensors_in([result])))
        for number, output in enumerate(outputs):
            viewed = [each for each in operands if each.untyped_storage() is output.untyped_storage()]
            is_written = func._schema.is_mutable and torch.Tag.inplace_view not in func.tags
            if viewed and not is_written and name not in _CHOOSING and output.numel() >= viewed[0].numel():
                self._lineage.note(output, parents, is_written=False)  # The same values, in another shape.
                continue
            if "empty" in name:
                output.zero_()  # What it held would pass for a difference.
            made = self._add(
                self._site(f"{name} {number}" if outputs[1:] else name), output, parents, numbers
            )
            self._lineage.note(output, (made,), is_written=is_written or not viewed)
        return result
