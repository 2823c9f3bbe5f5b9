"""Torch takes seconds to load, which is most of a small run. It is loaded only for a gate that wants it."""

import sys
from collections.abc import Callable
from typing import Any


class _WantsTorch(BaseException):
    pass


class _Trap:
    sprung = False

    def find_spec(self, name: str, *_: object) -> None:
        if name == "torch":
            self.sprung = True
            raise _WantsTorch


def stops_at_torch(load: Callable[[], None]) -> bool:
    """Whether `load` was cut short since it imports torch. It then belongs in a process that has torch."""
    trap: Any = _Trap()
    sys.meta_path.insert(0, trap)
    try:
        load()
    except BaseException:
        if not trap.sprung:
            raise
    sys.meta_path.remove(trap)
    return trap.sprung
