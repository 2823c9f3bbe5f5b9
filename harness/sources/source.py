"""Works out which code a subject's name means, and what kind of code that is."""

import re
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from ..errors import CannotRun
from ..faults.planting import plant
from ..subjects.kinds import FACTORY, KINDS, Kind
from . import git
from .trees import find_tree, scratch_folder

BUILTIN = Path(__file__).parents[2] / "accelerated"

_FACTORY = re.compile(r"([A-Za-z_][\w.]*|.+\.py):([A-Za-z_][\w.]*)")


@dataclass(frozen=True)
class Source:
    name: str
    kind: str
    location: str
    """The package's folder, or for an adapter `module:factory`."""
    version: str | None = None
    commit: str | None = None
    sha256: str | None = None

    @property
    def traits(self) -> Kind:
        return KINDS.get(self.kind, FACTORY)


def _our_version() -> str | None:
    try:
        return version("bystander")
    except PackageNotFoundError:
        return None


def _recognise(name: str, root: Path) -> tuple[str, Path]:
    for key, kind in KINDS.items():
        beside = [root / parent / kind.package for parent in ("", "src", key)]
        for package in [*beside, *[root] * (root.name == kind.package)]:
            if (package / kind.marker).is_file():
                return key, package
    wanted = "; ".join(f"{kind.title}'s {kind.package}/{kind.marker}" for kind in KINDS.values())
    raise CannotRun(f"{name} does not hold code that the gate knows. It looked for {wanted}")


def resolve(name: str, cleanup: ExitStack) -> Source:
    """Temporary checkouts and patched copies last as long as `cleanup`."""
    if name == "builtin":
        return Source(name, "bystander", str(BUILTIN), _our_version(), git.head_of(BUILTIN))
    if name.startswith("fault:"):
        package = plant(name.removeprefix("fault:"), BUILTIN, scratch_folder(cleanup))
        return Source(name, "bystander", str(package), _our_version())
    if (factory := _FACTORY.fullmatch(name)) and not Path(name).exists():
        module, attribute = factory.groups()
        if module.endswith(".py"):
            if not Path(module).is_file():
                raise CannotRun(f"there is no adapter file {module!r}")
            module = str(Path(module).resolve())
        return Source(name, "adapter", f"{module}:{attribute}")
    tree = find_tree(name, cleanup)
    kind, package = _recognise(name, tree.root)
    return Source(name, kind, str(package), tree.version, tree.commit, tree.sha256)
