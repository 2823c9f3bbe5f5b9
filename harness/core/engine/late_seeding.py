"""Seeds a library's generator when a law imports it, which is too late for the seeding before each case."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_SEEDERS: dict[str, Callable[[Any], object]] = {
    "numpy.random": lambda module: module.seed(0),
    "torch": lambda module: module.manual_seed(0),
}


class _Finder:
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
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())  # pyright: ignore[reportArgumentType]
