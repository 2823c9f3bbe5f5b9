"""Laws, their cases and strategies, and the protocols that a subject meets."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """The command line needs only `kit.finding`, and is spared the import of Hypothesis and NumPy."""
    # A family that is still loading asks for a module in this way, with `from .. import plain`.
    if name.islower() and not name.startswith("_") and find_spec(f".{name}", __name__):
        return import_module(f".{name}", __name__)
    public = import_module(".public", __name__)
    if name not in vars(public):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return vars(public)[name]
