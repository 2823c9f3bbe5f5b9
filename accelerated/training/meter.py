"""Reads how much device memory a wave may use, and how much it did."""

import math
from typing import NamedTuple

import torch

from ..planner.checks import amount

# Torch's default allocator cannot join free pieces of different segments. With waves of changing sizes it
# was seen to fail with 22% of its memory free. Expandable segments do not fragment that way.
_HEADROOM = 0.3
_EXPANDABLE_HEADROOM = 0.1


class Reading(NamedTuple):
    allocated_bytes: int
    peak_bytes: int  # since the last reset
    failed_allocations: int  # since the process began


class MemoryMeter:
    """Torch's CUDA allocator on one device. It resets that device's peak statistics for every wave.

    limit_bytes: the most this process may hold on the device, weights included.
    headroom: the share of usable memory left unplanned, for fragmentation and for memory outside torch.
    By default 0.3, or 0.1 if what is on the device already lies in expandable segments.
    Torch keeps no such figures for a CPU: there nothing is measured, and `limit_bytes` is the budget.
    """

    def __init__(
        self, device: torch.device | str, *, limit_bytes: float | None = None, headroom: float | None = None
    ) -> None:
        self.device = torch.device(device)
        if self.device.type not in ("cuda", "cpu"):
            raise ValueError(f"device must be a CUDA device or the CPU, got {self.device}")
        if self.device.type == "cuda":
            if not torch.cuda.is_available():
                raise ValueError(f"device is {self.device}, but torch finds no CUDA device")
            if self.device.index is None:  # pyright: ignore[reportUnnecessaryComparison]
                self.device = torch.device("cuda", torch.cuda.current_device())
        self.limit_bytes = (
            math.inf if limit_bytes is None else amount("limit_bytes", limit_bytes, most=math.inf)
        )
        if headroom is None:
            headroom = _EXPANDABLE_HEADROOM if self._is_expandable() else _HEADROOM
        self.headroom = amount("headroom", headroom, most=0.99)

    def _is_expandable(self) -> bool:
        if self.device.type == "cpu" or torch.cuda.get_allocator_backend() != "native":
            return False
        torch.cuda.init()
        segments = [each for each in torch.cuda.memory_snapshot() if each["device"] == self.device.index]
        return bool(segments) and all(each.get("is_expandable") for each in segments)

    def available_bytes(self) -> float:
        """Free memory plus the allocator's idle reserve, within every limit, less the headroom."""
        if self.device.type == "cpu":
            return self.limit_bytes
        free_bytes, total_bytes = torch.cuda.mem_get_info(self.device)
        stats = torch.cuda.memory_stats_as_nested_dict(self.device)
        capacity_bytes = min(
            free_bytes + stats["reserved_bytes"]["all"]["current"],
            total_bytes * torch.cuda.get_per_process_memory_fraction(self.device),
            self.limit_bytes,
        )
        usable_bytes = capacity_bytes - stats["allocated_bytes"]["all"]["current"]
        return max(0, int(usable_bytes * (1 - self.headroom)))

    def read(self) -> Reading | None:
        """The figures now, or None where there are none. The peak starts afresh from here."""
        if self.device.type == "cpu":
            return None
        torch.cuda.init()
        stats = torch.cuda.memory_stats_as_nested_dict(self.device)
        torch.cuda.reset_peak_memory_stats(self.device)
        allocated = stats["allocated_bytes"]["all"]
        return Reading(allocated["current"], allocated["peak"], stats["num_ooms"])
