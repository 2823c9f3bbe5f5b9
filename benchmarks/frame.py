"""What a suite is written with: result rows, an agreement check and timers."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch


class Unavailable(Exception):
    """This machine lacks what the suite needs. The message says what."""


@dataclass(frozen=True)
class Row:
    """One measurement. Lower is better, unless `higher_is_better`."""

    name: str
    unit: str  # "s" and "B" are scaled for display; any other is shown as it is.
    ours: float
    peer: float | None = None
    peer_name: str = ""
    floor: float | None = None  # The least that any implementation could take, or a baseline to stay near.
    min_speedup: float | None = None  # Targets: against the peer, against the floor, and absolute.
    max_over_floor: float | None = None
    max_value: float | None = None
    higher_is_better: bool = False
    note: str = ""

    @property
    def speedup(self) -> float | None:
        if self.peer is None:
            return None
        better, worse = (self.ours, self.peer) if self.higher_is_better else (self.peer, self.ours)
        return better / worse if worse else float("inf")

    @property
    def met(self) -> bool | None:
        """Whether every target is met, or None if the row has none."""
        checks = []
        if self.min_speedup is not None:
            checks.append(self.speedup is not None and self.speedup >= self.min_speedup)
        if self.max_over_floor is not None:
            checks.append(self.floor is not None and self.ours <= self.max_over_floor * self.floor)
        if self.max_value is not None:
            checks.append(self.ours <= self.max_value)
        return all(checks) if checks else None


def require_cuda() -> torch.device:
    if not torch.cuda.is_available():
        raise Unavailable("needs a CUDA device")
    return torch.device("cuda", torch.cuda.current_device())


def require_same(what: str, ours: torch.Tensor, peer: torch.Tensor) -> None:
    """Stop the suite unless both tensors have the same shape, type and bits."""
    same_kind = (ours.shape, ours.dtype) == (peer.shape, peer.dtype)
    if not (same_kind and torch.equal(*(t.contiguous().view(-1).view(torch.uint8) for t in (ours, peer)))):
        raise AssertionError(f"{what}: our output differs from the peer's, so timing them would mean nothing")


def cpu_seconds(call: Callable[[], object], *, budget_s: float = 1.0, min_repeats: int = 3) -> float:
    """The median process time of a call after one warm-up, so that other jobs on the machine count little."""
    call()
    times: list[float] = []
    while len(times) < min_repeats or sum(times) < budget_s:
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return statistics.median(times)


def eager_seconds(call: Callable[[], object], *, calls: int = 200, repeats: int = 7) -> float:
    """Wall time for each of `calls` GPU calls made back to back, host work included; a median."""
    call()
    times = []
    for _ in range(repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times)


def graph_seconds(call: Callable[[], object], *, calls: int = 100, repeats: int = 9) -> float:
    """Device time for each of `calls` calls captured in one CUDA graph; the median of its replays."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
    graph.replay()
    marks[0].record()
    for mark in marks[1:]:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    return statistics.median(map(torch.cuda.Event.elapsed_time, marks, marks[1:])) / 1e3 / calls
