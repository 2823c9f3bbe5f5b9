"""Makes Triton's interpreter run kernels as they were written for a GPU, and lets each access be watched.

Triton has no public interface for this. Only this file and `device_math` use its private names.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from ..errors import CannotRun
from . import device_math

_INTERPRETER = "triton.runtime.interpreter"
_BUILDER = f"{_INTERPRETER}:interpreter_builder"


class Watcher(Protocol):
    def launched(self, function: Any, args: Any, kwargs: dict[str, Any]) -> None: ...

    def made_pointer(self) -> None: ...

    def accessed(self, access: str, addresses: np.ndarray, width_bytes: int) -> None: ...


def _private(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        version = pkgutil.resolve_name("triton:__version__")
        raise CannotRun(
            f"Triton {version} has no {path.replace(':', '.')}, which bystander needs in order to run "
            "kernels in the interpreter. Install a Triton from 3.6 to 3.9"
        ) from None


def _wrap(owner: str, name: str, wrapper: Callable[..., Any]) -> None:
    """Calls go to `wrapper`, with the original function as its first argument."""
    original = _private(f"{owner}{'.' if ':' in owner else ':'}{name}")
    setattr(_private(owner), name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def _skip_needless_work() -> None:
    """Spare it two chores that change no result. Each would add about half to the time of a case.

    It works out overflow checks that it then drops, and it patches all of `triton.language` again at each
    call of a device function, where once for each module in a launch is enough.
    """
    builder, scopes = _private(_BUILDER), {}
    _private(f"{_BUILDER}.options.sanitize_overflow")
    builder.options = replace(builder.options, sanitize_overflow=_private(f"{_BUILDER}.options.debug"))

    def patch_once(patch: Any, function: Callable[..., object]) -> object:
        if id(function.__globals__) not in scopes:
            scopes[id(function.__globals__)] = patch(function)
        return scopes[id(function.__globals__)]

    def launch_afresh(launch: Any, /, *args: object, **kwargs: object) -> object:
        scopes.clear()
        return launch(*args, **kwargs)

    _wrap(_INTERPRETER, "_patch_lang", patch_once)
    _wrap(f"{_INTERPRETER}:GridExecutor", "__call__", launch_afresh)


def _patch_with_index(patch: Any, tensor: type, scope: Any) -> None:
    """For `range(0, n, BLOCK)`. Triton 3.6 calls `int` on an array of one element, and NumPy 2.4 refuses."""
    patch(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.squeeze()))


def _start_with_quoted_constexpr(
    start: Any, self: Any, function: Any, *args: object, **kwargs: object
) -> None:
    """The compiler takes the annotation "tl.constexpr" in quotes, and the interpreter does not."""
    start(self, function, *args, **kwargs)
    quoted = [name for name, kind in function.__annotations__.items() if "constexpr" in str(kind)]
    self.constexprs = list({*self.constexprs, *quoted})


def _splat_keeping_truth(splat: Any, *args: Any) -> Any:
    """For `mask & (i < n)`. It spreads a scalar comparison as integers, and then refuses them as a mask."""
    spread = splat(*args)
    if any(getattr(getattr(each, "data", None), "dtype", None) == np.bool_ for each in args):
        spread.data = spread.data.astype(bool)
    return spread


def _patch_with_device_math(patch: Any, function: Callable[..., object]) -> object:
    device_math.supply(function.__globals__)
    return patch(function)


def _tie(*args: object, **kwargs: object) -> list[float]:
    """Timing needs a GPU. With all configurations tied, the autotuner takes the first."""
    return [0.0, 0.0, 0.0]


def watch(watcher: Watcher) -> None:
    def launch(to_host: Any, self: Any, *given: Any) -> Any:
        args, kwargs = to_host(self, *given)
        watcher.launched(self.fn, args, kwargs)
        return args, kwargs

    def make_pointer(to_pointer: Any, *args: Any) -> Any:
        watcher.made_pointer()
        return to_pointer(*args)

    def access(kind: str, pointers_at: int, mask_at: int | None, unwatched: Any, *args: Any) -> Any:
        pointers, mask = args[pointers_at], None if mask_at is None else args[mask_at]
        addresses = pointers.data if mask is None else pointers.data[mask.data.astype(bool, copy=False)]
        watcher.accessed(kind, addresses, max(1, pointers.get_element_ty().primitive_bitwidth // 8))
        return unwatched(*args)

    _private(f"{_INTERPRETER}:TensorHandle.get_element_ty")
    _wrap(f"{_INTERPRETER}:GridExecutor", "_init_args_hst", launch)
    _wrap(_BUILDER, "create_int_to_ptr", make_pointer)
    # Loads and stores of every other form end in the first two of these.
    _wrap(_BUILDER, "create_masked_load", partial(access, "load", 0, 1))
    _wrap(_BUILDER, "create_masked_store", partial(access, "store", 0, 2))
    _wrap(_BUILDER, "create_atomic_rmw", partial(access, "store", 1, 3))
    _wrap(_BUILDER, "create_atomic_cas", partial(access, "store", 0, None))


def prepare() -> None:
    for module in device_math.MODULES:
        device_math.supply(vars(_private(module)))
    _wrap(_INTERPRETER, "_patch_lang", _patch_with_device_math)
    _skip_needless_work()
    _private(f"{_INTERPRETER}:_LangPatchScope.set_attr")
    _wrap(_INTERPRETER, "_patch_lang_tensor", _patch_with_index)
    _wrap(f"{_INTERPRETER}:GridExecutor", "__init__", _start_with_quoted_constexpr)
    _wrap(_BUILDER, "create_splat", _splat_keeping_truth)
    _wrap("triton.runtime.autotuner:Autotuner", "_bench", _tie)
