"""The arena and tree laws. Importing a module registers its laws."""

from . import lookups, scoring, store, tree, twins

__all__ = ["lookups", "scoring", "store", "tree", "twins"]
