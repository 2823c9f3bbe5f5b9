"""Reads which packages a subject declares, and which its gates ask for."""

import ast
import tomllib
from collections.abc import Iterable
from email import message_from_bytes
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from ..errors import CannotRun
from ..files import read_text
from ..subjects import Wanted


class Project(NamedTuple):
    name: str | None
    version: str | None
    dependencies: list[str] | None
    """None if it does not say, or says so only to its build tool."""


def parse(texts: Iterable[str]) -> list[Requirement]:
    """Those that apply on this machine, with no extra."""
    requirements = []
    for text in texts:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            raise CannotRun(f"{text!r} is not a requirement, such as einops or 'einops<0.8'") from None
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            requirement.marker = None
            requirements.append(requirement)
    return requirements


def _is_texts(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


def project_in(root: Path) -> Project:
    """From a wheel's metadata, or else from `pyproject.toml`."""
    wheels, file = list(root.glob("*.dist-info/METADATA")), root / "pyproject.toml"
    if len(wheels) == 1:
        metadata = message_from_bytes(wheels[0].read_bytes())
        return Project(metadata["Name"], metadata["Version"], metadata.get_all("Requires-Dist", []))
    try:
        table = tomllib.loads(read_text(file, "project file")).get("project") if file.is_file() else None
    except tomllib.TOMLDecodeError as error:
        raise CannotRun(f"{file} is not valid TOML: {error}") from None
    if not isinstance(table, dict):
        return Project(None, None, None)
    dependencies = table.get("dependencies", None if "dependencies" in str(table.get("dynamic")) else [])
    if dependencies is not None and not _is_texts(dependencies):
        raise CannotRun(f"the dependencies in {file} must be a list of strings")
    return Project(table.get("name"), table.get("version"), dependencies)


def wanted_by(gate: str) -> Wanted:
    """Its `WITH_DEPS` and `WITH_PACKAGES`. They are read and not run, since the gate needs them to load."""
    try:
        statements = ast.parse(Path(gate).read_bytes()).body
    except (SyntaxError, ValueError):
        return Wanted()  # Loading the gate reports it.
    values: dict[str, object] = {}
    for statement in statements:
        match statement:
            case ast.Assign(targets=[ast.Name(name)], value=value) if name in ("WITH_DEPS", "WITH_PACKAGES"):
                try:
                    values[name] = ast.literal_eval(value)
                except (ValueError, TypeError):
                    values[name] = None
    match values.get("WITH_DEPS", False), values.get("WITH_PACKAGES", ()):
        case bool(declared), [*packages] if _is_texts(packages):
            return Wanted(declared, tuple(packages))
    raise CannotRun(f'{gate} must spell these out, as WITH_DEPS = True and WITH_PACKAGES = ["NAME", ...]')
