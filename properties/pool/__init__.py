"""The pool laws. Importing a module registers its laws."""

from . import laws

__all__ = ["laws"]
