"""Torch takes seconds to load, which is most of a small run. It is loaded only for a gate that wants it."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_SEEDERS: dict[str, Callable[[Any], object]] = {
    "numpy.random": lambda module: module.seed(0),
    "torch": lambda module: module.manual_seed(0),
}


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


class _Seeding:
    def find_spec(self, name: str, path: Sequence[str] | None = None, *_: object) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _SEEDERS else None
        if spec is not None and spec.loader is not None:
            run = spec.loader.exec_module

            def run_and_seed(module: ModuleType) -> None:
                run(module)
                _SEEDERS[name](module)

            spec.loader.exec_module = run_and_seed
        return spec


def seed_at_import() -> None:
    """For a law that imports a library as it runs, which is too late for the seeding before each case."""
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Seeding())  # pyright: ignore[reportArgumentType]
