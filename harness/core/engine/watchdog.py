"""Tells a step that hangs from one that is only kept waiting by a busy or paused machine."""

import time
from contextlib import suppress

import psutil

from ..errors import CannotRun
from ..loading.compiling import ASK_SECONDS, ASK_SIGNAL

POLL_SECONDS = 0.02
# A step that sleeps or waits for a lock uses no processor time, and gets this many times its allowance.
_SLEEP_FACTOR = 5
_MAX_GROWTH_BYTES = 6 << 30
_MAX_PAUSE_SECONDS = 900.0
# Listing a process's children reads all of the machine's processes.
_CHILDREN_SECONDS = 0.25


class Watchdog:
    """Watches one step. Call `overrun` every `POLL_SECONDS`."""

    def __init__(self, process: psutil.Process, limit_seconds: float) -> None:
        self._process = process
        self._limit_seconds = limit_seconds
        self._children: list[psutil.Process] = []
        self._earlier_seconds: dict[int, float] = {}
        """What each child had used when it was first seen. It may have served many earlier steps."""
        self._start_bytes = process.memory_info().rss
        self._start_seconds = self._busy_seconds = self._processor_seconds()
        self._asleep_seconds = 0.0
        self._started = self._asked = self._listed = self._signalled = time.monotonic()

    def _processor_seconds(self) -> float:
        seconds = sum(self._process.cpu_times()[:4])
        for child in self._children:
            with suppress(psutil.Error):
                used = sum(child.cpu_times()[:4])
                seconds += used - self._earlier_seconds.setdefault(child.pid, used)
        return seconds

    def _is_asleep(self) -> bool:
        """Whether it sleeps by choice: neither it nor a child is stopped, on a disk or waiting for a core."""
        states = {self._process.status()}
        for child in self._children:
            with suppress(psutil.Error):
                states.add(child.status())
        if psutil.MACOS:  # It calls every process running that is not stopped.
            states.discard(psutil.STATUS_RUNNING)
        return states <= {psutil.STATUS_SLEEPING, psutil.STATUS_IDLE, psutil.STATUS_ZOMBIE}

    def overrun(self) -> str | None:
        now = time.monotonic()
        if now - self._listed > _CHILDREN_SECONDS:
            self._children, self._listed = self._process.children(recursive=True), now
        if now - self._signalled > min(ASK_SECONDS, self._limit_seconds / 4):
            self._process.send_signal(ASK_SIGNAL)
            self._signalled = now
        busy_seconds = self._processor_seconds()
        if busy_seconds == self._busy_seconds and self._is_asleep():
            # A longer gap means that this process was paused too.
            self._asleep_seconds += min(now - self._asked, 2 * POLL_SECONDS)
        self._busy_seconds, self._asked = busy_seconds, now
        if self._process.memory_info().rss - self._start_bytes > _MAX_GROWTH_BYTES:
            return f"none after taking {_MAX_GROWTH_BYTES >> 30} GiB of memory"
        if busy_seconds - self._start_seconds > self._limit_seconds:
            return f"none after {self._limit_seconds:g} s of processor time: it hangs"
        if self._asleep_seconds > self._limit_seconds * _SLEEP_FACTOR:
            return f"none after waiting for {self._limit_seconds * _SLEEP_FACTOR:g} s: it hangs"
        if now - self._started > _MAX_PAUSE_SECONDS + self._limit_seconds * _SLEEP_FACTOR:
            raise CannotRun(f"the subject's process was kept from running for {_MAX_PAUSE_SECONDS:g} s")
        return None
