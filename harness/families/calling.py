"""What every family needs to know of a function or class that a gate declares."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

from ..core.errors import CannotRun


def name_of(given: Any) -> str:
    if not callable(given):
        raise CannotRun(f"a gate declares a function or a class, not {given!r}")
    return getattr(getattr(given, "func", given), "__name__", type(given).__name__)


def backends_for(kernels: bool) -> tuple[str, ...]:
    return ("interpreter", "cuda") if kernels else ("torch",)


def device_of(backend: str) -> str:
    return "cuda" if backend == "cuda" else "cpu"


def wanted(function: Callable[..., Any], **offered: object) -> dict[str, Any]:
    """Those of the offered arguments for which `function` has a parameter."""
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in offered.items() if name in parameters}


def require_parameters(
    function: Callable[..., Any], declared: Collection[str], offered: Collection[str], what: str
) -> None:
    """Refuse a function that cannot be called with the `declared` names and any of the `offered` ones."""
    name, parameters = name_of(function), inspect.signature(function).parameters.values()
    by_name = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    for parameter in parameters:
        optional = parameter.default is not parameter.empty or parameter.kind.name.startswith("VAR_")
        if not optional and not (parameter.name in by_name and parameter.name in (*declared, *offered)):
            raise CannotRun(
                f"{name} has the parameter {parameter.name!r}: declare {what} for it, or remove it"
            )
    for key in declared:
        if key not in by_name and not any(p.kind is p.VAR_KEYWORD for p in parameters):
            raise CannotRun(f"{what} is declared for {key!r}, and {name} has no such parameter: add it")
