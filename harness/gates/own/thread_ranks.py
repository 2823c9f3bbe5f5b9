"""Ranks as threads, with as much of a process group as the planner uses.

A real group would add sockets and time limits, which fail on a busy machine through no fault of the planner.
The planner's own tests run it under gloo.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Self, TypeVar

import torch

T = TypeVar("T")


@dataclass
class _Exchange:
    posted: list[list[torch.Tensor]]
    """For each rank, what it gave to each collective so far."""
    gone: set[int] = field(default_factory=set)
    changed: threading.Condition = field(default_factory=threading.Condition)


@dataclass
class Group:
    _exchange: _Exchange
    _rank: int

    def name(self) -> str:
        return "threads"

    def rank(self) -> int:
        return self._rank

    def size(self) -> int:
        return len(self._exchange.posted)

    def allreduce(self, tensors: list[torch.Tensor]) -> Self:
        """Raises, as gloo does, if a rank has left without taking part."""
        (tensor,), exchange = tensors, self._exchange
        turn = len(exchange.posted[self._rank])

        def missing() -> set[int]:
            return {rank for rank, posted in enumerate(exchange.posted) if len(posted) <= turn}

        with exchange.changed:
            exchange.posted[self._rank].append(tensor.clone())
            exchange.changed.notify_all()
            exchange.changed.wait_for(lambda: missing() <= exchange.gone)
            if missing():
                raise RuntimeError(f"rank {min(missing())} has left")
            tensor.copy_(torch.stack([posted[turn] for posted in exchange.posted]).sum(0))
        return self

    def wait(self) -> None:
        """`allreduce` has already waited."""


def on_threads(count: int, work: Callable[[Group], T]) -> list[T]:
    exchange = _Exchange([[] for _ in range(count)])

    def run(rank: int) -> T:
        try:
            return work(Group(exchange, rank))
        finally:
            with exchange.changed:
                exchange.gone.add(rank)
                exchange.changed.notify_all()

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))
