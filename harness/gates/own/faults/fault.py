"""A fault is a mistake that someone could make, as edits to the text of `accelerated/`."""

from typing import NamedTuple


class Patch(NamedTuple):
    """`old` must occur exactly once in `file`."""

    file: str
    old: str
    new: str


class Fault(NamedTuple):
    name: str
    law: str
    """The law that must catch it."""
    backend: str
    mistake: str
    patches: list[Patch]
