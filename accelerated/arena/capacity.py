"""How large a store's tables should be."""

from typing import NamedTuple

from . import records
from .arguments import MAX_MODELS, MAX_RECORDS

_WORD_BYTES = 4
_BOS_BYTES = 8
_LARGE_TABLE_RECORDS = 2**15


class ArenaFullError(ValueError):
    """The arena would pass its `max_bytes` or a size limit. It has been left as it was."""


class Capacity(NamedTuple):
    """A number of records for each table."""

    models: int
    states: int
    arcs: int

    @property
    def nbytes(self) -> int:
        return _BOS_BYTES + _WORD_BYTES * sum(map(int.__mul__, self, RECORD_WORDS))

    def holds(self, other: "Capacity") -> bool:
        return self.models >= other.models and self.states >= other.states and self.arcs >= other.arcs

    def at_least(self, other: "Capacity") -> "Capacity":
        return Capacity(*map(max, self, other))


RECORD_WORDS = (records.SLOT_WORDS, records.STATE_WORDS, records.ARC_WORDS)
INITIAL = Capacity(models=2, states=8, arcs=8)
LIMIT = Capacity(models=MAX_MODELS, states=MAX_RECORDS, arcs=MAX_RECORDS)


def with_headroom(needed: Capacity, reserved: Capacity) -> Capacity:
    """An eighth more for each large table that has outgrown its reserve.

    A table that is nearly full would be compacted for every add, at a cost that follows its size.
    """

    def padded(need: int, floor: int) -> int:
        return need + need // 8 if max(floor, _LARGE_TABLE_RECORDS) < need < MAX_RECORDS // 2 else need

    return Capacity(needed.models, padded(needed.states, reserved.states), padded(needed.arcs, reserved.arcs))


def doubled(current: Capacity, needed: Capacity) -> Capacity:
    """Twice the size for each table that is too small, so that growth costs constant time for each record."""
    sizes = zip(current, needed, LIMIT, strict=True)
    return Capacity(*(have if need <= have else min(2 * have, limit) for have, need, limit in sizes))


def fit(needed: Capacity, wanted: Capacity, max_bytes: int | None) -> Capacity:
    """A capacity that holds `needed`, and as much of `wanted` as `max_bytes` allows.

    One table's spare room is given up for another's need, so a refusal never depends on past growth.
    """
    for name, need, limit in zip(Capacity._fields, needed, LIMIT, strict=True):
        if need > limit:
            raise ArenaFullError(f"the arena would hold {need:,} {name}; the limit is {limit:,}")
    wanted = wanted.at_least(needed)
    if max_bytes is None or wanted.nbytes <= max_bytes:
        return wanted
    if needed.nbytes > max_bytes:
        raise ArenaFullError(f"the arena would need {needed.nbytes:,} bytes, but max_bytes is {max_bytes:,}")
    spare_bytes, wanted_bytes = max_bytes - needed.nbytes, wanted.nbytes - needed.nbytes
    sizes = zip(needed, wanted, strict=True)
    return Capacity(*(need + (want - need) * spare_bytes // wanted_bytes for need, want in sizes))
