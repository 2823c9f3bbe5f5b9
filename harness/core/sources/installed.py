"""The packages that are installed beside bystander, and which of them a subject shares."""

from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

# A subject's process has loaded these before the subject, and cannot hold a second copy.
_KEPT = ("torch", "triton", "numpy", "hypothesis", "psutil", "pydantic", "pydantic-core", "typing-extensions")


def _distribution(name: str) -> metadata.Distribution | None:
    try:
        return metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return None


def kept_versions() -> dict[str, str]:
    return {name: found.version for name in _KEPT if (found := _distribution(name))}


def is_installed(requirement: Requirement) -> bool:
    found = _distribution(requirement.name)
    if found is None or requirement.extras or requirement.url:
        return False
    return requirement.specifier.contains(found.version, prereleases=True)


def _needed_by_laws() -> list[metadata.Distribution]:
    """The kept packages, pytest for its checks, and all that those require."""
    wanted, found = [(name, "") for name in (*_KEPT, "pytest")], {}
    for name, extra in wanted:
        if (distribution := _distribution(name)) is None:
            continue
        found[name] = distribution
        for requirement in map(Requirement, distribution.requires or ()):
            if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
                needs = ((canonicalize_name(requirement.name), each) for each in ("", *requirement.extras))
                wanted += [need for need in needs if need not in wanted]
    return list(found.values())


def link_needed(folder: Path) -> Path:
    """Fill `folder` so that, on `sys.path` in the place of our own packages, it hides the optional ones."""
    folder.mkdir()
    for distribution in _needed_by_laws():
        for name in {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}:
            if not (folder / name).is_symlink():
                (folder / name).symlink_to(str(distribution.locate_file(name)))
    return folder
