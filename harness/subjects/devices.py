"""What an arena backend needs of the machine."""

import importlib.util
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ..errors import Unavailable


def _speed_up_interpreter() -> None:
    """Spare it two chores that take most of its time and change no result.

    It works out overflow checks that it then drops, and it patches all of `triton.language` again at each
    call of a device function, where once for each module in a launch is enough.
    """
    interpreter: Any = importlib.import_module("triton.runtime.interpreter")
    if not all(hasattr(interpreter, name) for name in ("_patch_lang", "GridExecutor", "interpreter_builder")):
        return
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=builder.options.debug)
    patch, launch, scopes = interpreter._patch_lang, interpreter.GridExecutor.__call__, {}

    def patch_once(function: Callable[..., object]) -> object:
        if id(function.__globals__) not in scopes:
            scopes[id(function.__globals__)] = patch(function)
        return scopes[id(function.__globals__)]

    def launch_afresh(*args: object, **kwargs: object) -> object:
        scopes.clear()
        return launch(*args, **kwargs)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_once, launch_afresh


def prepare_device(backend: str) -> str:
    """The torch device that the backend runs on."""
    if backend != "torch" and importlib.util.find_spec("triton") is None:
        raise Unavailable("triton is not installed")
    if backend == "cuda" and not torch.cuda.is_available():
        raise Unavailable("no CUDA device")
    if backend == "interpreter":
        _speed_up_interpreter()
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
