"""Wheels, fetched by pip and unpacked into a cache. Nothing is installed and no sdist is built."""

import hashlib
import os
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from platformdirs import user_cache_path

from ..errors import CannotRun


def cache_folder() -> Path:
    return Path(os.environ.get("BYSTANDER_CACHE") or user_cache_path("bystander")).absolute()


def _cached(name: str, fill: Callable[[Path], None]) -> Path:
    """A cache entry appears by one rename, so an interrupted or parallel run never sees half of it."""
    entry = cache_folder() / name
    if entry.is_dir():
        return entry
    partial = entry.with_name(f"{entry.name}.partial")
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.with_name(f"{entry.name}.lock")):
            if not entry.is_dir():
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                try:
                    fill(partial)
                    partial.rename(entry)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        raise CannotRun(f"cannot write to the cache (set BYSTANDER_CACHE to move it): {error}") from None
    return entry


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def unpack_wheel(wheel: Path) -> Path:
    def unpack(folder: Path) -> None:
        try:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(folder)
        except zipfile.BadZipFile as error:
            raise CannotRun(f"{wheel} is not a readable wheel: {error}") from None

    return _cached(f"unpacked/{sha256_of(wheel)[:24]}", unpack)


def fetch_wheel(project: str, version: str) -> Path:
    try:
        project, version = canonicalize_name(project), str(Version(version))
    except InvalidVersion:
        raise CannotRun(f"{version!r} is not a release number of {project}") from None

    def download(folder: Path) -> None:
        # ART asks for Python 3.12, yet the files that the gate runs work on 3.11.
        flags = ["--no-deps", "--only-binary=:all:", "--ignore-requires-python", "--no-input", "--quiet"]
        command = [sys.executable, "-P", "-m", "pip", "download", *flags, "--dest", str(folder)]
        pip = subprocess.run([*command, f"{project}=={version}"], capture_output=True, text=True)
        if pip.returncode or not any(folder.glob("*.whl")):
            reason = (pip.stderr.strip().splitlines() or ["no wheel was saved"])[-1]
            raise CannotRun(f"cannot fetch a wheel of {project}=={version}. pip said: {reason}")

    return next(_cached(f"wheels/{project}-{version}", download).glob("*.whl"))


def fetch_release(project: str, version: str) -> Path:
    """The folder that holds a release's unpacked wheel. Once cached, it needs no network."""
    return unpack_wheel(fetch_wheel(project, version))
