"""Laws, their cases and strategies, and the protocols that a subject meets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """The command line needs only `kit.finding`, and is spared the import of Hypothesis and NumPy."""
    public = import_module(".public", __name__)
    if name not in vars(public):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return vars(public)[name]
