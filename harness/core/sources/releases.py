"""The files of a release or a wheel, from the cache. Once cached, a release needs no network."""

from pathlib import Path

from packaging.tags import sys_tags
from packaging.utils import InvalidName, canonicalize_name, canonicalize_version
from packaging.version import InvalidVersion, Version

from ..errors import CannotRun
from ..files import sha256_of
from .cache import Unpacked, cached
from .download import download_wheel
from .wheels import unpack


def _entries_that_serve(folder: str, *, binaries: bool) -> list[str]:
    # Several Pythons or machines may share a cache, and binaries fit only one of them.
    with_binaries = f"{folder}/{next(iter(sys_tags()))}"
    return [with_binaries] if binaries else [f"{folder}/no-binaries", with_binaries]


def unpacked_wheel(wheel: Path, *, binaries: bool) -> Unpacked:
    try:
        sha256 = sha256_of(wheel)
    except OSError as error:
        raise CannotRun(f"{wheel} is not a readable wheel: {error.strerror}") from None

    def fill(root: Path, scratch: Path) -> str:
        unpack(wheel, root, binaries=binaries)
        return sha256

    return cached(_entries_that_serve(f"local-wheels/{sha256[:24]}", binaries=binaries), fill)


def unpacked_release(project: str, version: str, *, binaries: bool) -> Unpacked:
    """Without binaries, a wheel for another Python or platform may serve. The wheel itself is not kept."""
    try:
        name, number = canonicalize_name(project, validate=True), Version(version)
    except InvalidName:
        raise CannotRun(f"{project!r} is not a project name") from None
    except InvalidVersion:
        raise CannotRun(f"{version!r} is not a release number of {project}") from None

    def fill(root: Path, scratch: Path) -> str:
        wheel = download_wheel(name, number, scratch, any_platform=not binaries)
        unpack(wheel, root, binaries=binaries)
        return sha256_of(wheel)

    folder = f"releases/{name}/{canonicalize_version(number)}"
    return cached(_entries_that_serve(folder, binaries=binaries), fill)


def fetch_release(project: str, version: str) -> Path:
    """The folder that holds a release's unpacked wheel. Binaries are left out, unless already cached."""
    return unpacked_release(project, version, binaries=False).root
