"""The code under test, once its files are on disk."""

import os
import sysconfig
from dataclasses import dataclass
from importlib.machinery import all_suffixes
from importlib.metadata import distributions
from pathlib import Path

_PACKAGE = Path(__file__).parents[2]
HARNESS_FOLDERS = tuple(f"{_PACKAGE / name}{os.sep}" for name in ("harness", "properties", "reference"))
_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
# Every case runs through these, and `pip install --target` puts them in a folder of any name.
_OUR_LIBRARIES = tuple(
    f"{found.locate_file(name)}{os.sep}"
    for name in ("hypothesis", "numpy", "torch", "triton")
    for found in distributions(name=name)
    if found.read_text("INSTALLER")  # A checkout's `egg-info` has none.
)


def is_installed(path: str) -> bool:
    return "/site-packages/" in path or "/dist-packages/" in path


def installed_package(path: str) -> str:
    """Its name, or "" if the file is not installed."""
    return path.rpartition("-packages/")[2].partition("/")[0] if is_installed(path) else ""


def is_library(path: str) -> bool:
    return path.startswith((*_LIBRARY_FOLDERS, *_OUR_LIBRARIES, "<")) or is_installed(path)


def is_code(name: str) -> bool:
    """Whether a file of this name can be imported or loaded as a library."""
    return name.endswith((*all_suffixes(), ".dylib")) or ".so." in name


@dataclass(frozen=True)
class Wanted:
    """The packages that a subject is to get: `--with-deps` and each `--with`."""

    declared: bool = False
    packages: tuple[str, ...] = ()

    def flags(self) -> list[str]:
        added = [word for package in self.packages for word in ("--with", package)]
        return ["--with-deps", *added] if self.declared else added


NO_PACKAGES = Wanted()


@dataclass(frozen=True)
class Environment:
    """A subject's own packages, once they are on disk."""

    asked: Wanted
    """On the command line. A gate may ask for more."""
    folders: tuple[str, ...]
    shared: str | None
    """The folder that has all that the subject may see of our own packages. With None, it sees them all."""
    packages: tuple[str, ...]
    """The name and version of each in `folders`."""
    unmet: tuple[str, ...]
    """What the subject declares of a package that it must share with us, where ours is another version."""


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
    environment: Environment | None = None

    @property
    def asked(self) -> Wanted:
        return self.environment.asked if self.environment else NO_PACKAGES

    @property
    def has_own_dependencies(self) -> bool:
        return self.environment is not None and self.environment.shared is not None

    def owns(self, path: str) -> bool:
        """Whether a file is the subject's code, unless it is a gate's."""
        if path.startswith(HARNESS_FOLDERS):
            return False
        if any(path.startswith(root + os.sep) and not is_installed(path[len(root) :]) for root in self.roots):
            return not path.startswith(_LIBRARY_FOLDERS) or any(map(is_library, self.roots))
        if self.kind != "adapter":
            return False
        # An adapter's code may be anywhere: it is its own package, and all that is no library.
        package = self.location.partition(":")[0].partition(".")[0]
        return not is_library(path) or f"-packages/{package}/" in path or f"-packages/{package}.py" in path

    def short_path(self, path: str) -> str:
        """From the current folder. A release, a revision and a library are not there, so from their root."""
        roots = [root for root in self.roots if path.startswith(root + os.sep)]
        if is_installed(path):
            return path.rpartition("-packages/")[2]
        if roots and not self.plain_folder:
            return os.path.relpath(path, max(roots, key=len))
        return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path
