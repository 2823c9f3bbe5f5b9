"""The arena and tree laws. Importing a module registers its laws."""

from . import scoring, store, tree, twins

__all__ = ["scoring", "store", "tree", "twins"]
