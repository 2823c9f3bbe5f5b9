"""Keeps a compiler's time out of a step's allowance: a cold `torch.compile` takes longer than a hang may.

The process that waits for a slow step signals the one that runs it, which shows progress if it is compiling.
"""

import signal
import time
import traceback
from types import FrameType

from ....properties.trace import trace

ASK_SIGNAL = signal.SIGURG
"""A process that has no handler for it ignores it."""
ASK_SECONDS = 1.0
# Files that are on the stack while code is compiled, and not while the compiled code runs.
_COMPILERS = (
    "/torch/_dynamo/convert_frame.py",
    "/torch/_inductor/compile_fx.py",
    "/torch/_inductor/async_compile.py",
    "/torch/utils/cpp_extension.py",
    "/triton/compiler/compiler.py",
)
# A compiler that traces an endless loop hangs too.
_MAX_COMPILING_SECONDS = 600.0


class _Excuser:
    def __init__(self) -> None:
        self._excused_seconds = 0.0
        self._asked = 0.0

    def __call__(self, number: int, frame: FrameType | None) -> None:
        files = (outer.f_code.co_filename for outer, _ in traceback.walk_stack(frame))
        asked_before, self._asked = self._asked, time.monotonic()
        if any(file.endswith(_COMPILERS) for file in files):
            self._excused_seconds += min(self._asked - asked_before, ASK_SECONDS)
            if self._excused_seconds < _MAX_COMPILING_SECONDS:
                trace.at_step(trace.step)


def excuse_compilers() -> None:
    signal.signal(ASK_SIGNAL, _Excuser())
