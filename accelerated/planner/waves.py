"""Cuts a sequence of items into consecutive micro-batches."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from .accounting import Call, GroupKey, ModelShape, Row, Tally
from .admission import Admission, admit_call
from .intake import bounded, is_request, read_call
from .ordering import common_tokens
from .pricing import Pricing


@dataclass(frozen=True, eq=False)
class Wave:
    """The items at `indices`. The admission numbers their requests from 0, item after item."""

    indices: tuple[int, ...]
    admission: Admission

    @property
    def required_bytes(self) -> int:
        return self.admission.required_bytes

    @property
    def trusted(self) -> bool:
        return self.admission.trusted

    @property
    def active_tokens(self) -> int:
        return sum(plan.active_tokens for plan in self.admission.plans)

    @property
    def logical_tokens(self) -> int:
        return sum(plan.logical_tokens for plan in self.admission.plans)


class Backlog:
    """The items still to run. All are checked at once, so that bad input stops a step before it begins."""

    def __init__(self, items: Iterable[Any], shape: ModelShape, tp: int) -> None:
        self._shape = shape
        self._tp = tp
        self._next = 0
        self._starts = [0]  # where each item begins among the requests, and where the last one ends
        requests: list[Any] = []
        for index, item in enumerate(bounded("items", items)):
            requests += [item] if is_request(item) else bounded(f"item {index}", item)
            self._starts.append(len(requests))
        call = read_call(requests, shape, self._name)
        self._lengths = call.lengths
        self._rows: list[list[Row]] = [[] for _ in self._starts[1:]]
        for row in call.rows:
            self._rows[self._item_of(row.index)].append(row)

    def __bool__(self) -> bool:
        return self._next < len(self._rows)

    def _item_of(self, request_index: int) -> int:
        return bisect_right(self._starts, request_index) - 1

    def _name(self, request_index: int) -> str:
        item = self._item_of(request_index)
        return f"item {item}, request {request_index - self._starts[item]}"

    def take(self, available_bytes: float, pricing: Pricing) -> Wave:
        """The next wave, which is empty once the items have run out."""
        start = self._next
        stop = self._widest(available_bytes, pricing)
        while stop < len(self._rows) and not self._rows[stop]:
            stop += 1
        first = self._starts[start]
        rows = [row for item in self._rows[start:stop] for row in item]
        call = Call(
            [replace(row, index=row.index - first) for row in rows], self._lengths[first : self._starts[stop]]
        )
        subject = f"item {self._item_of(rows[0].index)}" if rows else "the wave"
        admission = admit_call(call, available_bytes, pricing, self._shape, self._tp, subject)
        self._next = stop
        return Wave(tuple(range(start, stop)), admission)

    def _widest(self, available_bytes: float, pricing: Pricing) -> int:
        """The end of the widest wave that fits and is trusted, or else of the first active item.

        A wider wave can qualify where a narrower one did not, so the scan goes on until that is ruled out.
        """
        stop = self._next
        tally = Tally(self._shape, self._tp)
        keys: dict[GroupKey, list[bytes]] = {}
        for item in range(self._next, len(self._rows)):
            if not self._rows[item]:
                continue
            for row in self._rows[item]:
                shared = _insert(keys.setdefault(row.group, []), row.key)
                tally.add(row.group, row.outputs, (row.length,), shared)
            load = tally.load()
            cost = pricing.price(load)
            qualifies = cost.trusted and cost.required_bytes <= available_bytes
            if qualifies or stop == self._next:
                stop = item + 1
            if not qualifies and pricing.rules_out(load, available_bytes):
                break
        return stop


def _insert(keys: list[bytes], key: bytes) -> int:
    """Add a key to a sorted list, and return the longest prefix that it shares with those already there."""
    place = bisect_left(keys, key)
    shared = max((common_tokens(key, other) for other in keys[max(0, place - 1) : place + 1]), default=0)
    keys.insert(place, key)
    return shared
