"""Supplies the usual functions of CUDA's libdevice, of which Triton's interpreter has none."""

import inspect
from functools import partial
from typing import Any

import numpy as np
import torch

MODULES = ("triton.language.extra.libdevice", "triton.language.extra.cuda.libdevice")
_NAMED_AS_IN_TORCH = """floor ceil trunc sqrt rsqrt exp exp2 expm1 log log2 log10 log1p pow fmod hypot
    sin cos tan sinh cosh tanh asin acos atan atan2 asinh acosh atanh erf erfc erfinv lgamma copysign"""
_TORCH_NAMES = {name: name for name in _NAMED_AS_IN_TORCH.split()} | {
    "rint": "round",
    "nearbyint": "round",
    "div_rn": "div",
    "fast_dividef": "div",
    "fast_expf": "exp",
    "fast_logf": "log",
    "fast_tanhf": "tanh",
}


def _call(name: str, *arguments: Any) -> Any:
    if name not in _TORCH_NAMES:
        raise NotImplementedError(f"Triton's interpreter has no libdevice.{name}, so this kernel needs a GPU")
    result: Any = sum(arguments, 0.0)  # A new tensor, with the shape and type that Triton would give.
    values = (each.handle.data if hasattr(each, "handle") else float(each) for each in arguments)
    exact = getattr(torch, _TORCH_NAMES[name])(*(torch.tensor(np.asarray(each, float)) for each in values))
    result.handle.data = exact.numpy().astype(result.handle.data.dtype)
    return result


def supply(namespace: dict[str, Any]) -> None:
    """In a module of libdevice, or in one that imported names from it."""
    for name, value in list(namespace.items()):
        if inspect.isfunction(value) and value.__module__ in MODULES:
            namespace[name] = partial(_call, value.__name__)
