"""Notes which lines of some files run, in this process and in its threads."""

import sys
import threading
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Any

seen: set[tuple[str, int]] = set()


def start(is_wanted: Callable[[str], bool]) -> None:
    is_wanted = cache(is_wanted)

    def on_line(frame: FrameType, event: str, argument: object) -> Any:
        seen.add((frame.f_code.co_filename, frame.f_lineno))
        return on_line

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        return on_line if is_wanted(frame.f_code.co_filename) else None

    threading.settrace(on_call)
    sys.settrace(on_call)
