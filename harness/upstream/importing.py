"""Imports part of a package straight from a folder."""

import sys
from collections.abc import Callable, Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType


def stand_in(name: str, folder: Path | None = None, **attributes: object) -> ModuleType:
    """Register an empty module. With `folder`, real submodules load from it, though `__init__` never runs."""
    module = ModuleType(name)
    module.__spec__ = ModuleSpec(name, None, is_package=True)
    module.__path__ = [] if folder is None else [str(folder)]
    vars(module).update(attributes)
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules.get(parent) or stand_in(parent), child, module)
    return module


class _Loader(SourceFileLoader):
    """Compiles from source each time: no stale bytecode is read, and none is left in a user's checkout."""

    def __init__(self, name: str, path: str, rewrite: Callable[[str], str]) -> None:
        super().__init__(name, path)
        self._rewrite = rewrite

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._rewrite(self.get_source(fullname) or ""), self.path, "exec", dont_inherit=True)


class _Finder(MetaPathFinder):
    def __init__(self, package: str, rewrite: Callable[[str], str]) -> None:
        self._package = package
        self._rewrite = rewrite

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if not fullname.startswith(f"{self._package}."):
            return None
        spec = PathFinder.find_spec(fullname, path)
        if spec is None:
            # Stopping here keeps an installed copy from filling in for a file that the folder lacks.
            raise ModuleNotFoundError(f"No module named {fullname!r}", name=fullname)
        if spec.origin and spec.origin.endswith(".py"):
            spec.loader = _Loader(fullname, spec.origin, self._rewrite)
        return spec


class _Refusal(MetaPathFinder):
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names

    def find_spec(self, fullname: str, path: Sequence[str] | None, target: object = None) -> None:
        if fullname in self._names:
            raise ModuleNotFoundError(f"No module named {self._names[0]!r}", name=self._names[0])


def refuse_imports(missing: str, *dependents: str) -> None:
    """Make these imports fail at once for want of `missing`, with no search of the path."""
    sys.meta_path.insert(0, _Refusal((missing, *dependents)))


def claim_package(package: str, folder: Path, rewrite: Callable[[str], str] = str) -> None:
    """From now on `package` means `folder` in this process. `rewrite` edits each source text in memory."""
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]
    sys.meta_path.insert(0, _Finder(package, rewrite))
    stand_in(package, folder)
