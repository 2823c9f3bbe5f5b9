"""Seeds the global generators of Python, NumPy and torch, without importing a library for it."""

import random
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_SEEDERS: dict[str, Callable[[Any], object]] = {
    "numpy.random": lambda module: module.seed(0),
    "torch": lambda module: module.manual_seed(0),
}


def seed_generators(seed: int = 0) -> None:
    """A law or a strategy may use them, and must do the same again when it is replayed."""
    random.seed(seed)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)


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
