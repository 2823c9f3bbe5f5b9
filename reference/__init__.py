"""Oracles: the rules in their plainest form, slow and checkable by eye. Standard library only."""

from .arena.scoring import next_node, score_row, text_total
from .arena.store import Extent, Store
from .arena.tree import Tree
from .head import Distribution, OutputLayer
from .planner.accounting import Account, Group, Model, Row, account
from .planner.admission import cheapest_split_bytes, split_bytes
from .planner.pricing import ArtPricing, Price, Profile

__all__ = [
    "Account",
    "ArtPricing",
    "Distribution",
    "Extent",
    "Group",
    "Model",
    "OutputLayer",
    "Price",
    "Profile",
    "Row",
    "Store",
    "Tree",
    "account",
    "cheapest_split_bytes",
    "next_node",
    "score_row",
    "split_bytes",
    "text_total",
]
