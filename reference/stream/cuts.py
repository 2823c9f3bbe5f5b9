"""Cuts a row into chunks, and says what a function that carries a state is fed."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def chunks(row: Sequence[T], tail: Sequence[int], shortest: int) -> list[list[T]]:
    """The last chunks have the sizes in `tail`, as far as the batch's shortest row then keeps a token."""
    first, later = list(row), list[list[T]]()
    for size in reversed(tail):
        chunk: list[T] = []
        while len(chunk) < size and len(row) - len(first) < shortest - 1:
            chunk.insert(0, first.pop())
        later = [chunk, *later] if chunk else later
    return [first, *later]


def after_reordering(rows: Sequence[Sequence[T]], order: Sequence[int], cut: int) -> list[list[T]]:
    """What each row has read in the end: the start of the row that it follows, and then its own tokens."""
    return [[*rows[source][:cut], *own[cut:]] for source, own in zip(order, rows, strict=True)]


def after_rewinding(read: Sequence[T], count: int) -> list[T]:
    return list(read[: len(read) - count])
