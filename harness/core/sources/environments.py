"""Gives a subject packages of its own. pip resolves them, from wheels only, into the cache."""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.tags import sys_tags
from packaging.utils import canonicalize_name
from packaging.version import Version

from ..errors import CannotRun
from ..subjects import Environment, Wanted
from . import installed, requirements
from .cache import cached
from .download import pip_said
from .trees import scratch_folder

# Whatever lies under this name counts as a library, and never as the subject's code.
_PACKAGES = "site-packages"
_FLAGS = (
    *("--only-binary=:all:", "--no-compile", "--no-user", "--no-warn-script-location"),
    *("--disable-pip-version-check", "--no-input", "--no-color"),
)


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def _in_its_series(requirement: Requirement) -> str:
    """`>=0.10` as `>=0.10,<0.11`. Before 1.0 each series may drop names, so the newest seldom serves."""
    if any(clause.operator not in (">=", "!=") for clause in requirement.specifier):
        return str(requirement)
    floors = [Version(clause.version) for clause in requirement.specifier if clause.operator == ">="]
    if not floors or max(floors).major:
        return str(requirement)
    return f"{requirement},<0.{max(floors).minor + 1}"


def _install(choices: Sequence[Sequence[str]], present: Mapping[str, str], root: Path, scratch: Path) -> None:
    """Install the first list of requirements that resolves, as if the packages in `present` were there."""
    venv.create(scratch / "venv", symlinks=True)
    (packages,) = (scratch / "venv" / "lib").glob(f"*/{_PACKAGES}")
    records = [packages / f"{name.replace('-', '_')}-{number}.dist-info" for name, number in present.items()]
    for record, (name, number) in zip(records, present.items(), strict=True):
        record.mkdir()
        (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {number}\n")
    (pins := scratch / "pins.txt").write_text("".join(f"{name}=={v}\n" for name, v in present.items()))
    python = scratch / "venv" / "bin" / "python"
    command = [sys.executable, "-P", "-m", "pip", "--python", python, "install", *_FLAGS, "-c", pins]
    errors = ""
    for choice in choices:
        pip = subprocess.run(
            [*command, *choice],
            env=os.environ | {"TMPDIR": str(scratch), "PYTHONPATH": ""},
            capture_output=True,
            text=True,
            errors="replace",
        )
        if pip.returncode == 0:
            for record in records:
                shutil.rmtree(record)
            packages.rename(root / _PACKAGES)
            return
        _, heading, conflict = pip.stdout.partition("The conflict is caused by:")
        errors = pip.stderr + heading + conflict.partition("To fix this")[0]
    raise CannotRun(
        f"cannot install {', '.join(choices[-1])} from wheels (--with 'NAME==VERSION' takes the place of "
        f"a declared requirement). {pip_said(errors)}"
    )


def _resolved(declared: list[Requirement], added: list[Requirement], present: Mapping[str, str]) -> Path:
    for requirement in (*declared, *added):
        if requirement.url and not requirement.url.partition("#")[0].endswith(".whl"):
            raise CannotRun(f"{requirement} is no wheel, and nothing is built. Name a release with --with")
    plain = sorted(map(str, [*declared, *added]))
    narrow = sorted([*map(_in_its_series, declared), *map(str, added)])
    choices = [plain] if narrow == plain else [narrow, plain]
    key = hashlib.sha256(repr((choices, sorted(present.items()))).encode()).hexdigest()

    def fill(root: Path, scratch: Path) -> str:
        _install(choices, present, root, scratch)
        return key

    return cached([f"environments/{key[:24]}/{next(iter(sys_tags()))}"], fill).root / _PACKAGES


def _added(asked: Wanted, by_gates: Sequence[Wanted], hides_ours: bool) -> list[Requirement]:
    """A gate's package is fetched only if the subject would not see one that serves."""
    added = requirements.parse(asked.packages)
    names = set(map(_name, added))
    for requirement in requirements.parse(text for wanted in by_gates for text in wanted.packages):
        if _name(requirement) not in names and (hides_ours or not installed.is_installed(requirement)):
            added.append(requirement)
    return added


def environment_for(
    name: str, root: Path | None, gates: Sequence[str], asked: Wanted, cleanup: ExitStack
) -> Environment | None:
    """For the subject `name`, whose files are in `root`. None if our own packages are all that it wants."""
    by_gates = list(map(requirements.wanted_by, gates))
    with_deps = any(wanted.declared for wanted in (asked, *by_gates))
    added = _added(asked, by_gates, with_deps)
    if not with_deps and not added:
        return None
    project = requirements.project_in(root) if root else requirements.Project(None, None, None)
    if with_deps and project.dependencies is None:
        raise CannotRun(
            f"{name} lists its dependencies neither in a wheel's metadata nor in pyproject.toml. "
            "In the place of --with-deps, name each with --with"
        )
    declared = requirements.parse(project.dependencies or ()) if with_deps else []
    declared = [requirement for requirement in declared if _name(requirement) not in map(_name, added)]

    kept = installed.kept_versions()
    for requirement in added:
        if _name(requirement) in kept and not installed.is_installed(requirement):
            raise CannotRun(
                f"{requirement} cannot be added: a subject shares the {requirement.name} "
                f"{kept[_name(requirement)]} that is installed beside bystander"
            )
    unmet = [
        f"{requirement} (it has {kept[_name(requirement)]})"
        for requirement in declared
        if _name(requirement) in kept
        and not requirement.specifier.contains(kept[_name(requirement)], prereleases=True)
    ]
    # A package that needs the subject must fit this version of it, and must not bring another.
    itself = {canonicalize_name(project.name): project.version} if project.name and project.version else {}
    present = {**kept, **itself}
    declared, added = ([each for each in group if _name(each) not in present] for group in (declared, added))

    folders = [_resolved(declared, added, present)] if declared or added else []
    found = metadata.distributions(path=list(map(str, folders)))
    packages = sorted(f"{distribution.name} {distribution.version}" for distribution in found)
    shared = str(installed.link_needed(scratch_folder(cleanup) / _PACKAGES)) if with_deps else None
    return Environment(asked, tuple(map(str, folders)), shared, tuple(packages), tuple(unmet))
