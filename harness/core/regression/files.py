"""Lists and copies the files of a source. Nothing is ever written through a link."""

import os
import shutil
import tempfile
import time
from collections.abc import Container, Iterator
from pathlib import Path

_NEVER_COPIED = (".git", "__pycache__", "node_modules")


def is_left_out(path: Path) -> bool:
    """Version control, caches and Python environments."""
    return path.name in _NEVER_COPIED or any(
        os.path.exists(path / sign) for sign in ("pyvenv.cfg", "conda-meta")
    )


def walk(root: Path, without: Container[Path] = ()) -> Iterator[Path]:
    """The files and links under `root`, relative to it. `without` holds absolute paths."""
    for entry in sorted(root.iterdir()):
        if entry in without or is_left_out(entry):
            continue
        if entry.is_symlink() or entry.is_file():
            yield Path(entry.name)
        elif entry.is_dir():
            yield from (entry.name / file for file in walk(entry, without))


def make_room(root: Path, file: Path) -> bool:
    """Make the folders for a new `file`, unless it exists or a file or a link is in the way."""
    parents = [root / parent for parent in file.parents]
    if os.path.lexists(root / file) or any(parent.is_symlink() or parent.is_file() for parent in parents):
        return False
    parents[0].mkdir(parents=True, exist_ok=True)
    return True


def add(source: Path, file: Path, root: Path, home: Path | None = None) -> bool:
    """Copy `source / file` to `root / file` if there is room. `home` is where a revision's links start."""
    if not make_room(root, file):
        return False
    if not (source / file).is_symlink():
        shutil.copy(source / file, root / file)
        return True
    home = home or source
    folder = (home / file).parent
    target = Path(os.path.normpath(folder / (source / file).readlink()))
    (root / file).symlink_to(os.path.relpath(target, folder) if target.is_relative_to(home) else target)
    return True


def discard(root: Path, file: Path) -> None:
    """Delete a file or a link, if there is one."""
    path = root / file
    if path.parent.resolve() == path.parent and (path.is_symlink() or path.is_file()):
        path.unlink()


def remove(folder: Path) -> None:
    """`TemporaryDirectory` also gets past what a test has made read-only."""
    if folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as trash:
            folder.rename(Path(trash, "removed"))


def copy_afresh(source: Path, target: Path) -> None:
    """All files get the time of now, so that no cache which goes by path and time serves the other side."""
    now = time.time()

    def copy(file: str, to: str) -> None:
        os.utime(shutil.copy(file, to), (now, now))

    remove(target)
    shutil.copytree(source, target, symlinks=True, copy_function=copy)
