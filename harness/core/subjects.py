"""The code under test, once its files are on disk."""

import os
import sysconfig
from dataclasses import dataclass
from importlib.machinery import all_suffixes
from pathlib import Path

_PACKAGE = Path(__file__).parents[2]
HARNESS_FOLDERS = tuple(f"{_PACKAGE / name}{os.sep}" for name in ("harness", "properties", "reference"))
_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))


def _is_installed(path: str) -> bool:
    return "/site-packages/" in path or "/dist-packages/" in path


def is_library(path: str) -> bool:
    return path.startswith((*_LIBRARY_FOLDERS, "<")) or _is_installed(path)


def is_code(name: str) -> bool:
    """Whether a file of this name can be imported or loaded as a library."""
    return name.endswith((*all_suffixes(), ".dylib")) or ".so." in name


@dataclass(frozen=True)
class Subject:
    name: str
    kind: str
    """The name of its built-in gate, "gate" under a user's own, or "adapter"."""
    location: str
    """Its folder, or for an adapter `module:factory`."""
    roots: tuple[str, ...] = ()
    """The folders that its modules are imported from."""
    gates: tuple[str, ...] = ()
    version: str | None = None
    commit: str | None = None
    sha256: str | None = None
    foreign_roots: tuple[str, ...] = ()
    """The roots of other copies of this code, from which no module and no data may come."""
    plain_folder: bool = True
    """False for a release, a wheel or a revision, which were named in order to be imported."""

    def owns(self, path: str) -> bool:
        """Whether a file is the subject's code, unless it is a gate's."""
        if path.startswith(HARNESS_FOLDERS):
            return False
        if any(
            path.startswith(root + os.sep) and not _is_installed(path[len(root) :]) for root in self.roots
        ):
            return not path.startswith(_LIBRARY_FOLDERS) or any(map(is_library, self.roots))
        if self.kind != "adapter":
            return False
        # An adapter's code may be anywhere: it is its own package, and all that is no library.
        package = self.location.partition(":")[0].partition(".")[0]
        return not is_library(path) or f"-packages/{package}/" in path or f"-packages/{package}.py" in path
