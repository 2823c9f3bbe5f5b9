"""Makes a subject's environment the place that its dependencies come from."""

import os
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder
from typing import Any

from ..subjects import Environment, Subject, is_installed

_PYTHONS_FINDERS = (BuiltinImporter, FrozenImporter, PathFinder)


class _OnlyOurselves:
    """An editable install has a finder of its own, and bystander may be one."""

    def __init__(self, finder: Any) -> None:
        self._finder = finder

    def find_spec(self, name: str, path: Sequence[str] | None = None, *_: object) -> ModuleSpec | None:
        return self._finder.find_spec(name, path) if name.partition(".")[0] == "bystander" else None


def _names_in(folders: Iterable[str]) -> set[str]:
    return {entry.partition(".")[0] for folder in folders for entry in os.listdir(folder)}


def _is_pythons_own(folder: str) -> bool:
    library = os.path.dirname(os.__file__)
    return folder.startswith((library, os.path.dirname(library) + os.sep)) and not is_installed(f"{folder}/")


def _loaded_packages() -> set[str]:
    """Those that came from among the installed ones."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in sys.modules.items()}
    return {name for name, file in files.items() if "." not in name and is_installed(str(file))}


def advice_on_packages(subject: Subject) -> str:
    """For a subject that lacks a module or a name."""
    if subject.has_own_dependencies or subject.kind == "adapter":
        return "If a package is missing or has the wrong version, name one with --with 'PACKAGE==VERSION'"
    return (
        "If a package is missing or has the wrong version, --with-deps gives the subject those that it "
        "declares, and --with PACKAGE adds one"
    )


def use(environment: Environment) -> None:
    stale = _names_in(environment.folders)
    pythons = list(filter(_is_pythons_own, sys.path))
    others = [folder for folder in sys.path if folder not in pythons]
    if environment.shared:
        others = [environment.shared]
        stale |= _loaded_packages() - _names_in(others)
        sys.meta_path[:] = [f if f in _PYTHONS_FINDERS else _OnlyOurselves(f) for f in sys.meta_path]
    sys.path[:] = [*pythons, *environment.folders, *others]
    stale -= {"bystander", "__main__", *sys.stdlib_module_names}
    for name in [name for name in sys.modules if name.partition(".")[0] in stale]:
        del sys.modules[name]
