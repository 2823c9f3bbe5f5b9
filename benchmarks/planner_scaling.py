"""Planning time and host memory at ten times the size, on awkward shapes, and past the limits."""

import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import torch

from bystander.accelerated import AdmissionError, ModelShape, Planner, Request
from bystander.accelerated.planner.intake import MAX_ACTIVE_TOKENS, MAX_REQUESTS

from .frame import Row, cpu_seconds
from .planner_speed import SIZES, grouped_rows, taught_planner

# Linear growth keeps the cost of a token level. Twice that allows for falling out of the CPU's caches.
LINEAR = 2


def _plan(requests: list[Request]) -> Callable[[], object]:
    return partial(Planner(ModelShape(*SIZES)).plan, requests)


def _admit(requests: list[Request]) -> Callable[[], object]:
    planner, available_bytes = taught_planner(requests, "fitted")
    return partial(planner.admit, requests, available_bytes)


def _refuse(requests: list[Request]) -> Callable[[], object]:
    planner, _ = taught_planner(requests, "fitted")

    def climb_every_rung() -> None:
        with suppress(AdmissionError):
            planner.admit(requests, 0)

    return climb_every_rung


def _waves(requests: list[Request]) -> Callable[[], object]:
    planner, _ = taught_planner(requests, "fitted")
    return lambda: sum(wave.active_tokens for wave in planner.waves(requests, 40 * 2**30))


def _peak_bytes(call: Callable[[], object]) -> int:
    """The planner's buffers are all NumPy's or Python's, which tracemalloc sees."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _growth(
    name: str,
    prepare: Callable[[list[Request]], Callable[[], object]],
    small: list[torch.Tensor],
    large: list[torch.Tensor],
) -> Iterator[Row]:
    """The floor is the small input's figure, scaled up by the tokens."""
    scale = sum(map(len, large)) / sum(map(len, small))
    small_call, large_call = (prepare([Request(row, row) for row in rows]) for rows in (small, large))
    for quantity, unit, measure in (("time", "s", cpu_seconds), ("memory", "B", _peak_bytes)):
        floor = scale * measure(small_call)
        yield Row(f"{name}: {quantity}", unit, measure(large_call), floor=floor, max_over_floor=LINEAR)


def _refusal_seconds(requests: list[Request]) -> float:
    def refuse() -> None:
        with suppress(ValueError):
            Planner(ModelShape(*SIZES)).plan(requests)
            raise AssertionError("a call past the limits was planned")

    return cpu_seconds(refuse, budget_s=0.05)


def suite() -> Iterator[Row]:
    rows = grouped_rows(10_000, seed=0)
    for name, prepare in (("plan", _plan), ("admit", _admit), ("refuse", _refuse), ("waves", _waves)):
        yield from _growth(f"{name}, 10,000 requests", prepare, rows[:1000], rows)

    nested = [torch.arange(length) for length in range(1, 2001)]
    yield from _growth("plan, 2,000 rows each a prefix of the next", _plan, nested[:632], nested)
    equal = [torch.zeros(10_000, dtype=torch.int64)] * 2000
    yield from _growth("plan, 2,000 copies of 10,000 equal tokens", _plan, equal[:200], equal)
    children = list(torch.stack([torch.zeros(SIZES[2], dtype=torch.int64), torch.arange(SIZES[2])], dim=1))
    yield from _growth("plan, a node with 151,936 children", _plan, children[: SIZES[2] // 10], children)

    token = torch.zeros(1, dtype=torch.int64)
    too_many = [Request(token, token)] * (MAX_REQUESTS + 1)
    yield Row(f"refuse {len(too_many):,} requests", "s", _refusal_seconds(too_many), max_value=1)
    too_long = [Request(token.expand(2**16), logits=True)] * (MAX_ACTIVE_TOKENS // 2**16 + 1)
    yield Row(f"refuse more than {MAX_ACTIVE_TOKENS:,} tokens", "s", _refusal_seconds(too_long), max_value=1)
