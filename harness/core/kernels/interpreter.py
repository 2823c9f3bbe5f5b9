"""Makes Triton's interpreter run kernels as they were written for a GPU, and faster."""

import importlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

interpreter: Any = importlib.import_module("triton.runtime.interpreter")


def _skip_needless_work() -> None:
    """Spare it two chores that take most of its time and change no result.

    It works out overflow checks that it then drops, and it patches all of `triton.language` again at each
    call of a device function, where once for each module in a launch is enough.
    """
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


def _remember_dtypes() -> None:
    """It builds a table of all dtypes at every operation."""
    look_up, known = interpreter._get_np_dtype, {}

    def look_up_once(dtype: Any) -> Any:
        name = dtype.scalar.name
        return known[name] if name in known else known.setdefault(name, look_up(dtype))

    interpreter._get_np_dtype = look_up_once


def _accept_quoted_constexpr() -> None:
    """The compiler takes the annotation "tl.constexpr" in quotes, and the interpreter does not."""
    start = interpreter.GridExecutor.__init__

    def start_with_quoted(self: Any, function: Any, *args: object, **kwargs: object) -> None:
        start(self, function, *args, **kwargs)
        quoted = [name for name, kind in function.__annotations__.items() if "constexpr" in str(kind)]
        self.constexprs = list({*self.constexprs, *quoted})

    interpreter.GridExecutor.__init__ = start_with_quoted


def _autotune_without_timing() -> None:
    """Timing needs a GPU. With all configurations tied, the autotuner takes the first."""
    autotuner: Any = importlib.import_module("triton.runtime.autotuner")
    autotuner.Autotuner._bench = lambda *args, **kwargs: [0.0, 0.0, 0.0]


def prepare() -> None:
    _skip_needless_work()
    _remember_dtypes()
    _accept_quoted_constexpr()
    _autotune_without_timing()
