"""Unpacked wheels, kept between runs. An entry is checked against its list of contents at each use."""

import marshal
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.machinery import all_suffixes
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from ..errors import CannotRun
from ..files import cache_folder, sha256_of

_FILES, _CONTENTS = "files", "contents.json"
_BYTECODE_HEADER_BYTES = 16


@dataclass(frozen=True)
class Unpacked:
    root: Path
    wheel_sha256: str


Fill = Callable[[Path, Path], str]
"""Unpacks a wheel into the first folder and returns the wheel's SHA-256. The second folder is for scratch."""


class _Contents(BaseModel):
    wheel_sha256: str
    sha256_by_file: dict[str, str]


class _Damaged(Exception):
    pass


def _files_in(root: Path) -> list[str]:
    paths = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in paths if "__pycache__" not in path.parts)


def _drop_broken_bytecode(root: Path) -> None:
    """Python trusts bytecode whose header is whole, so a truncated file would fail the subject's import."""
    for path in root.rglob(f"__pycache__/*.{sys.implementation.cache_tag}*.pyc"):
        try:
            marshal.loads(path.read_bytes()[_BYTECODE_HEADER_BYTES:])
        except (EOFError, ValueError, TypeError, FileNotFoundError):
            path.unlink(missing_ok=True)


def _open(entry: Path) -> Unpacked:
    root = entry / _FILES
    try:
        contents = _Contents.model_validate_json((entry / _CONTENTS).read_bytes())
        for name, sha256 in contents.sha256_by_file.items():
            if sha256_of(root / name) != sha256:
                raise _Damaged(f"{root / name} has changed")
        # A subject may write a log beside its code. Only a file that can be imported changes what runs.
        for name in _files_in(root):
            if name not in contents.sha256_by_file and name.endswith(tuple(all_suffixes())):
                raise _Damaged(f"{root / name} was added")
        _drop_broken_bytecode(root)
    except ValidationError:
        raise _Damaged(f"{entry / _CONTENTS} has changed") from None
    except FileNotFoundError as error:
        raise _Damaged(f"{error.filename} is missing") from None
    except OSError as error:
        raise _Damaged(str(error)) from None
    return Unpacked(root, contents.wheel_sha256)


def _first_whole(entries: Sequence[Path]) -> tuple[Unpacked | None, list[str]]:
    """The first entry that is whole, and what is wrong with the damaged ones before it."""
    damage = []
    for entry in filter(os.path.exists, entries):
        try:
            return _open(entry), damage
        except _Damaged as error:
            damage.append(str(error))
    return None, damage


def _write(entry: Path, fill: Fill) -> Unpacked:
    """The entry appears by one rename, so an interrupted or parallel run never sees half of it."""
    partial = entry.with_name(f"{entry.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(exist_ok=True)
    try:
        # The name is new each time, because the pip of a killed run may still be writing to its own folder.
        scratch = Path(tempfile.mkdtemp(dir=partial))
        fresh = scratch / "entry"
        root = fresh / _FILES
        root.mkdir(parents=True)
        wheel_sha256 = fill(root, scratch)
        hashes = {name: sha256_of(root / name) for name in _files_in(root)}
        contents = _Contents(wheel_sha256=wheel_sha256, sha256_by_file=hashes)
        (fresh / _CONTENTS).write_text(contents.model_dump_json(), encoding="utf-8")
        if os.path.lexists(entry):
            entry.rename(scratch / "damaged")
        fresh.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return Unpacked(entry / _FILES, wheel_sha256)


def _write_once(entries: Sequence[Path], fill: Fill) -> Unpacked:
    entry = entries[0]
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.with_name(f"{entry.name}.lock")):
            written_meanwhile, _ = _first_whole(entries)
            return written_meanwhile or _write(entry, fill)
    except OSError as error:
        raise CannotRun(f"cannot write to the cache (set BYSTANDER_CACHE to move it): {error}") from None


def cached(names: Sequence[str], fill: Fill) -> Unpacked:
    """The first of the named entries that is whole. If none is, `fill` makes the first one anew.

    Reading takes no lock, so a cache that is whole may be read-only.
    """
    entries = [cache_folder() / name for name in names]
    whole, damage = _first_whole(entries)
    try:
        return whole or _write_once(entries, fill)
    except CannotRun as error:
        if damage:
            raise CannotRun(f"the cache is damaged ({damage[0]}) and cannot be refilled: {error}") from None
        raise
