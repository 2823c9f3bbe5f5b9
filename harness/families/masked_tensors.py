"""Turns a masked batch into tensors, calls a gate's function, and turns its results back into numbers."""

import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from hypothesis.errors import UnsatisfiedAssumption
from torch.overrides import TorchFunctionMode

from ...properties import Violation
from ...properties.masked.declaration import Declaration
from ...properties.masked.protocol import Answer, Array, Batch, CannotCheck, Precision, Raised, Weigh
from ..core.engine.blame import is_for_want_of_something
from ..core.engine.runner import seed_generators
from ..core.errors import CannotRun, Unsupported
from ..core.subjects import is_library

OFFERED = ("mask", "total", "device")


@contextmanager
def _the_functions_own_errors() -> Iterator[None]:
    try:
        yield
    except (CannotRun, Unsupported, UnsatisfiedAssumption, Violation):
        raise
    except Exception as error:
        if is_for_want_of_something(error):
            raise
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        own = [f" (at {file}:{line})" for file, line in frames if file != __file__ and not is_library(file)]
        raise Raised(error, own[-1] if own else "") from error


def _outputs(name: str, returned: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """A tuple or a dict holds several outputs."""
    if isinstance(returned, torch.Tensor):
        yield name, torch.view_as_real(returned) if returned.is_complex() else returned
    elif isinstance(returned, Mapping | tuple):
        for key, item in returned.items() if isinstance(returned, Mapping) else enumerate(returned):
            yield from _outputs(f"{name}[{key!r}]", item)
    elif isinstance(returned, int | float | np.ndarray | np.number | np.bool_):
        yield from _outputs(name, torch.from_numpy(np.array(returned)))
    else:
        what = "None" if returned is None else f"a {type(returned).__name__}"
        raise CannotCheck(f"gave {what} as its {name}. Return a tensor, or a tuple or dict of tensors")


def _array(tensor: torch.Tensor) -> Array:
    flat = tensor.detach().reshape(-1)
    return Array(tuple(tensor.shape), (flat.long() if flat.dtype == torch.bool else flat).tolist())


class _DropoutWatch(TorchFunctionMode):
    seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "dropout" in getattr(func, "__name__", "") and kwargs.get("training") and kwargs.get("p"):
            self.seen = True
        return func(*args, **kwargs)


class TensorFunction:
    def __init__(self, function: Callable[..., Any], declaration: Declaration, device: str) -> None:
        self.declaration = declaration
        self._function, self._device = function, device
        parameters = inspect.signature(function).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        self._wanted = [name for name in OFFERED if name in parameters or (name == "mask" and takes_any)]
        self._answered: tuple[Batch, Precision, Weigh] | None = None

    def drops_out(self) -> bool:
        """Whether dropout was on in the last call that gave an answer."""
        with _DropoutWatch() as watch, suppress(Raised):
            if self._answered:
                self.call(*self._answered)
        return watch.seen

    def _tensor(self, array: Array, dtype: torch.dtype) -> torch.Tensor:
        return torch.tensor(array.numbers, dtype=dtype, device=self._device).reshape(array.shape)

    def call(self, batch: Batch, precision: Precision, weigh: Weigh) -> Answer:
        dtypes = {int: torch.int64, float: getattr(torch, precision)}
        inputs = {
            name: self._tensor(array, dtypes[self.declaration.inputs[name].dtype])
            for name, array in batch.inputs.items()
        }
        leaves = {name: inputs[name].requires_grad_() for name in self.declaration.grad}
        mask = torch.tensor([line.mask for line in batch.layout], device=self._device)
        offered = {"mask": mask, "total": batch.total, "device": self._device}
        # The function gets copies, since a leaf could not be changed in place as a model's output can.
        arguments = inputs | {name: leaf.clone() for name, leaf in leaves.items()}
        seed_generators()
        with _the_functions_own_errors():
            returned = self._function(**arguments, **{name: offered[name] for name in self._wanted})
        self._answered = (batch, precision, weigh)
        outputs = dict(_outputs("result", returned))
        arrays = {name: _array(tensor) for name, tensor in outputs.items()}
        if leaves:
            self._backward([tensor for tensor in outputs.values() if tensor.requires_grad], weigh)
        return Answer(
            arrays, {name: _array(leaf.grad) for name, leaf in leaves.items() if leaf.grad is not None}
        )

    def _backward(self, outputs: list[torch.Tensor], weigh: Weigh) -> None:
        """An ignored output gets a gradient of exactly 0, even if it is NaN itself."""
        terms = []
        for index, output in enumerate(outputs):
            shape = tuple(output.shape)
            weights = torch.tensor(weigh(shape), dtype=torch.float64, device=output.device).reshape(shape)
            terms.append((output * (weights * (index + 1))).sum())
        if terms:
            with _the_functions_own_errors():
                sum(terms[1:], terms[0]).backward()
