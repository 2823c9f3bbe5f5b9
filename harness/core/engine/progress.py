"""A few shared bytes, in which a subject's process shows its step without the cost of a message."""

import mmap
import os
import signal
import struct

SAMPLE_SIGNAL = signal.SIGUSR2
"""Has the process write its stack to its log."""
_LAYOUT = struct.Struct("qq")


class Progress:
    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, _LAYOUT.size)
        self._memory = mmap.mmap(descriptor, _LAYOUT.size)
        self._updates = 0

    def show(self, step: int) -> None:
        self._updates += 1
        _LAYOUT.pack_into(self._memory, 0, step, self._updates)

    def read(self) -> tuple[int, int]:
        """The step, and a count that changes whenever it is shown."""
        return _LAYOUT.unpack_from(self._memory)
