"""Everything that runs laws: gates, the command line and the pytest plugin."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core.errors import CannotRun, Unsupported

if TYPE_CHECKING:
    from .core.loading.stand_ins import stand_ins
    from .families.gate import Gate
    from .plugin import law_tests

__all__ = ["CannotRun", "Gate", "Unsupported", "law_tests", "stand_ins"]

# pytest imports this package into every session, and a gate must not have to import pytest.
_LOADED_ON_USE = {"Gate": ".families.gate", "law_tests": ".plugin", "stand_ins": ".core.loading.stand_ins"}


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LOADED_ON_USE[name], __name__), name)
