"""Finds the files that a release, a wheel, a folder or a revision stands for, whatever project they hold."""

import re
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from email import message_from_bytes
from os.path import expanduser
from pathlib import Path

from ..errors import CannotRun
from . import git
from .cache import Unpacked
from .releases import unpacked_release, unpacked_wheel

_RELEASE = re.compile(r"([A-Za-z0-9][\w.-]*)==(.*)")


@dataclass(frozen=True)
class Tree:
    root: Path
    version: str | None = None
    commit: str | None = None
    sha256: str | None = None
    checkout: Path | None = None
    """The folder that the user named, which is not `root` for a revision."""


def scratch_folder(cleanup: ExitStack) -> Path:
    return Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bystander-"))).resolve()


def split_revision(name: str) -> tuple[Path, str] | None:
    """Folder and revision may both hold an @, so take the longest folder that exists."""
    cuts = [index for index, letter in enumerate(name) if letter == "@"]
    splits = ((Path(expanduser(name[:cut] or ".")), name[cut + 1 :]) for cut in reversed(cuts))
    return next(((folder.resolve(), revision) for folder, revision in splits if folder.is_dir()), None)


def _version_in(root: Path) -> str | None:
    files = list(root.glob("*.dist-info/METADATA"))
    return message_from_bytes(files[0].read_bytes())["Version"] if len(files) == 1 else None


def _from_wheel(wheel: Unpacked) -> Tree:
    return Tree(wheel.root, _version_in(wheel.root), sha256=wheel.wheel_sha256)


def find_tree(name: str, cleanup: ExitStack, *, binaries: bool = True) -> Tree:
    """A revision is written to a temporary folder, which lasts as long as `cleanup`.

    With `binaries=False`, a wheel or a release may lack its native libraries and GPU binaries, and a release
    may come from a wheel for another Python or platform.
    """
    path = Path(expanduser(name))
    if name and path.is_dir():
        return Tree(path.resolve(), _version_in(path), git.head_of(path), checkout=path.resolve())
    if path.is_file():
        if path.suffix != ".whl":
            raise CannotRun(f"{name} is a file but not a wheel; for an adapter write {name}:FACTORY")
        return _from_wheel(unpacked_wheel(path, binaries=binaries))
    if split := split_revision(name):
        folder, revision = split
        commit = git.commit_of(folder, revision)
        return Tree(git.export(folder, commit, scratch_folder(cleanup)), commit=commit, checkout=folder)
    if release := _RELEASE.fullmatch(name):
        return _from_wheel(unpacked_release(*release.groups(), binaries=binaries))
    missing = "wheel" if name.endswith(".whl") else "folder"
    raise CannotRun(
        f"there is no {missing} {name.partition('@')[0]!r}. A subject is builtin, PROJECT==VERSION, "
        "a folder, a wheel, FOLDER@REV, module:factory or fault:NAME"
    )


def warn_if_behind(old: str, new: str) -> list[str]:
    """What a branch lacks of `old` would count as the branch's own doing: as a fix, or as a regression."""
    split = None if Path(expanduser(old)).exists() else split_revision(old)
    if split is None:
        return []
    folder, revision = split
    compared_with_head = Path(expanduser(new)).resolve() == folder or split_revision(new) == (folder, "HEAD")
    if not compared_with_head or git.is_ancestor(folder, git.commit_of(folder, revision), "HEAD"):
        return []
    return [
        f"{revision} has commits that this branch lacks, and they count as part of the change. "
        f"To compare with the merge base, write {old}..."
    ]
