"""What a checkout holds and an exported revision lacks: ignored files, submodules and Git LFS content."""

import os
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

from ..errors import CannotRun
from ..files import sha256_of
from ..sources import git
from ..sources.trees import scratch_folder
from .files import add, is_left_out, walk

_SUBMODULE_MODE = "160000"
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:([0-9a-f]{64})\n")
_MAX_POINTER_BYTES = 1024
_MAX_COPIED_BYTES = 64 << 20
_MAX_COPIED_FILES = 2000


def submodules(checkout: Path, commit: str = "HEAD") -> dict[Path, str]:
    """The commit that each submodule is pinned to."""
    entries = (line.partition("\t") for line in git.git(checkout, "ls-tree", "-rz", commit).split("\0"))
    return {Path(path): about.split()[2] for about, _, path in entries if about.startswith(_SUBMODULE_MODE)}


def ignored_entries(checkout: Path) -> list[Path]:
    """The files and whole folders that git ignores, those in submodules too."""
    if git.head_of(checkout) is None:
        return []
    entries = [Path(name) for name in git.ignored(checkout)]
    for path in submodules(checkout):
        if (checkout / path / ".git").exists():
            entries += [path / entry for entry in ignored_entries(checkout / path)]
    return [
        entry for entry in entries if not any(is_left_out(checkout / p) for p in (entry, *entry.parents[:-1]))
    ]


def cannot_be_copied(entry: Path) -> bool:
    """Ignored folders hold data sets, checkpoints and other users' files."""
    if entry.is_symlink():
        return False
    total_bytes = 0
    try:
        files = (entry / file for file in walk(entry)) if entry.is_dir() else [entry]
        for count, file in enumerate(files):
            total_bytes += file.lstat().st_size
            readable = file.is_symlink() or (file.is_file() and os.access(file, os.R_OK))
            if total_bytes > _MAX_COPIED_BYTES or count > _MAX_COPIED_FILES or not readable:
                return True
    except PermissionError:
        return True
    return False


def add_submodules(checkout: Path, commit: str, root: Path, cleanup: ExitStack) -> None:
    """Write each submodule that the checkout has initialised under `root`, as `commit` pins it."""
    for path, pinned in submodules(checkout, commit).items():
        if (checkout / path / ".git").exists():
            exported = git.export(
                checkout / path, git.commit_of(checkout / path, pinned), scratch_folder(cleanup)
            )
            for file in walk(exported):
                add(exported, file, root / path, checkout / path)
            add_submodules(checkout / path, pinned, root / path, cleanup)


def _pointed_sha256(file: Path) -> str | None:
    if file.is_symlink() or not file.is_file() or file.stat().st_size > _MAX_POINTER_BYTES:
        return None
    pointer = _LFS_POINTER.match(file.read_bytes())
    return pointer[1].decode() if pointer else None


def fill_lfs_pointers(checkout: Path, root: Path) -> None:
    """Replace each pointer under `root` by its content, where the checkout or its LFS store has that."""
    for file in walk(root):
        if sha256 := _pointed_sha256(root / file):
            store = checkout / git.git(checkout, "rev-parse", "--git-common-dir") / "lfs/objects"
            for content in (checkout / file, store / sha256[:2] / sha256[2:4] / sha256):
                if content.is_file() and sha256_of(content) == sha256:
                    shutil.copyfile(content, root / file)
                    break


def require_as_complete(name: str, root: Path, submodule_paths: list[Path], other_root: Path) -> None:
    """A test that is red only because something was not fetched would count as fixed."""
    for path in submodule_paths:
        if not (root / path).exists() and (other_root / path).exists():
            raise CannotRun(f"{name} lacks its submodule {path}: run `git submodule update --init`")
    for file in walk(root):
        if (
            _pointed_sha256(root / file)
            and (other := other_root / file).exists()
            and not _pointed_sha256(other)
        ):
            raise CannotRun(f"{name} has only a Git LFS pointer for {file}: run `git lfs fetch` for it")
