"""What a split needs, and the cheapest of all splits by brute force."""

from collections.abc import Callable, Iterator, Sequence

from .accounting import Row
from .pricing import Price


def split_bytes(chunks: Sequence[Price]) -> int:
    """Every chunk's graph stays alive, and one chunk at a time needs its working memory."""
    working = max((chunk.required_bytes - chunk.retained_bytes for chunk in chunks), default=0)
    return sum(chunk.retained_bytes for chunk in chunks) + working


def _partitions(rows: Sequence[Row]) -> Iterator[list[list[Row]]]:
    if not rows:
        yield []
        return
    for rest in _partitions(rows[1:]):
        yield [[rows[0]], *rest]
        for index, chunk in enumerate(rest):
            yield [*rest[:index], [rows[0], *chunk], *rest[index + 1 :]]


def cheapest_split_bytes(rows: Sequence[Row], price: Callable[[Sequence[Row]], Price]) -> int:
    """No admission can need less. Eight active rows already have 4,140 partitions."""
    active = [row for row in rows if row.active]
    return min(split_bytes([price(chunk) for chunk in chunks]) for chunks in _partitions(active))
