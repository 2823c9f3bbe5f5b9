"""Refuses answers that hold nothing. Laws compare one answer with another, and two empty ones are equal."""

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any

from ...reference import Price, Profile, Row
from ..expect import expect, expect_equal
from .protocol import Admission, Plan, Planner, Refused, Wave


def _expect_numbers(what: str, answer: Any, *names: str) -> None:
    for name in names:
        value = getattr(answer, name)
        expect(isinstance(value, Real), f"{name} of {what}", expected="a number", actual=value)


def _expect_price(what: str, price: Price) -> Price:
    _expect_numbers(what, price, "required_bytes", "retained_bytes")
    return price


def _expect_indices(what: str, indices: Sequence[int], count: int) -> None:
    expect(
        all(0 <= index < count for index in indices), what, expected=f"indices below {count}", actual=indices
    )


def _any_active(rows: Sequence[Row]) -> bool:
    return any(row.active for row in rows)


class Answering:
    """A subject's planner, whose every answer has content. Whether it is right is for each law to say."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner

    def plan(self, rows: Sequence[Row]) -> Plan:
        plan = self._planner.plan(rows)
        _expect_numbers("the plan", plan, "packed_tokens", "logical_tokens", "output_bytes")
        return plan

    def price(self, rows: Sequence[Row]) -> Price:
        return _expect_price("the price", self._planner.price(rows))

    def lower_bound(self, rows: Sequence[Row]) -> Price:
        return _expect_price("the lower bound", self._planner.lower_bound(rows))

    def observe(self, rows: Sequence[Row], peak_bytes: int, retained_bytes: int | None) -> None:
        self._planner.observe(rows, peak_bytes, retained_bytes)

    def learned(self) -> object:
        return self._planner.learned()

    def profile(self, rows: Sequence[Row]) -> Profile | None:
        return self._planner.profile(rows)

    def admit(self, rows: Sequence[Row], available_bytes: int) -> Admission:
        try:
            admission = self._planner.admit(rows, available_bytes)
        except Refused as refusal:
            _expect_numbers("the refusal", refusal, "required_bytes")
            raise
        _expect_numbers("the admission", admission, "required_bytes")
        for chunk in admission.chunks:
            _expect_indices("a chunk", chunk, len(rows))
        if _any_active(rows):
            held = any(len(chunk) for chunk in admission.chunks)
            expect(held, "the admission's chunks", expected="a request", actual=admission.chunks)
            expect_equal(
                "number of the admission's prices",
                expected=len(admission.chunks),
                actual=len(admission.prices),
            )
        for price in admission.prices:
            _expect_price("a chunk", price)
        return admission

    def waves(self, items: Sequence[Sequence[Row]], available_bytes: int) -> Iterator[Wave]:
        held = 0
        for wave in self._planner.waves(items, available_bytes):
            _expect_indices("a wave", wave.indices, len(items))
            what = f"the wave of items {list(wave.indices)}"
            _expect_numbers(what, wave, "required_bytes")
            if any(_any_active(items[index]) for index in wave.indices):
                expect(len(wave.prices) > 0, f"prices of {what}", expected="one or more", actual=wave.prices)
            for price in wave.prices:
                _expect_price(f"a chunk of {what}", price)
            held += len(wave.indices)
            yield wave
        if any(map(_any_active, items)):
            expect(held > 0, "number of items in the waves", expected=str(len(items)), actual=held)
