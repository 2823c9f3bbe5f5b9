"""Phrase boosting with a list of its own for each stream of a batch."""

from .arena import BiasingArena
from .capacity import ArenaFullError
from .store import Layout, Slot
from .tree import BoostingTree

__all__ = ["ArenaFullError", "BiasingArena", "BoostingTree", "Layout", "Slot"]
