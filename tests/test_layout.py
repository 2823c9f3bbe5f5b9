"""Which folder may import what, what loads when, and what the wheel holds."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ("reference", "accelerated", "properties", "harness")
MAY_IMPORT = {
    "reference": {"bystander.reference"},
    "accelerated": {"bystander.accelerated", "torch", "triton", "numpy", "transformers"},
    "properties": {"bystander.properties", "bystander.reference", "hypothesis", "numpy"},
}


def imports_of(path):
    package = ".".join(["bystander", *path.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level:
            yield ".".join(resolve_name("." * node.level + (node.module or ""), package).split(".")[:2])
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        assert set(imports_of(path)) - sys.stdlib_module_names <= MAY_IMPORT[folder], path


def modules_imported_by(path):
    package = ".".join(["bystander", *path.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((module, alias.name) for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)


CORE = [*(ROOT / "harness/core").rglob("*.py"), ROOT / "harness/cli.py", ROOT / "harness/plugin.py"]


def test_the_core_names_no_family_and_no_project():
    families = {
        folder.name for folder in (ROOT / "properties").iterdir() if (folder / "__init__.py").is_file()
    }
    projects = {path.stem.removesuffix("_gate") for path in (ROOT / "harness/gates").glob("*_gate.py")}
    assert {"arena", "planner", "nemo", "art"} <= families | projects
    names = re.compile(
        rf"\b({'|'.join((families | projects | {'accelerated'}) - {'bystander', 'kit'})})s?\b", re.I
    )
    for path in CORE:
        text = path.read_text().replace("create_masked_", "")  # Triton's own word.
        assert not names.findall(text.replace("_", " ")), path


def test_each_layer_knows_only_those_below_it():
    for path in CORE:
        assert not any(
            re.search(r"\.(families|gates)\b", module) for module, _ in modules_imported_by(path)
        ), path
    for path in (ROOT / "harness/families").rglob("*.py"):
        assert not any(".gates" in module for module, _ in modules_imported_by(path)), path


def test_another_projects_gate_uses_only_the_public_interface():
    gates = ROOT / "harness/gates"  # The modules in its folders keep the same rule.
    folders = [each for each in gates.iterdir() if (each / "__init__.py").is_file() and each.name != "own"]
    drivers = tuple(f"bystander.harness.gates.{each.stem}" for each in (*folders, gates / "any_release.py"))
    for path in [*gates.glob("*.py"), *(path for each in folders for path in each.glob("*.py"))]:
        for module, name in modules_imported_by(path):
            ours = module.startswith("bystander.") and not module.startswith(drivers)
            if ours and path.name != "bystander_gate.py":
                assert name in getattr(import_module(module), "__all__", ()), (path, module, name)


@pytest.mark.parametrize(
    ("module", "spared"),
    [
        ("bystander.accelerated", {"pytest", "hypothesis", "triton", "transformers", "nemo"}),
        ("bystander.harness.cli", {"torch", "hypothesis", "pytest"}),
        ("bystander.properties.pool.cases", {"torch"}),
        ("bystander.properties.masked.cases", {"torch"}),
        ("bystander.harness.plugin", {"torch", "hypothesis", "pydantic"}),
    ],
)
def test_what_an_import_does_not_load(module, spared, here):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=here, text=True).split()
    assert module in loaded
    assert not spared & set(loaded)


def test_every_package_goes_into_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT) for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")}
    assert set(listed) == {".".join(["bystander", *folder.parts]) for folder in folders}
    assert all((ROOT / folder / "py.typed").is_file() for folder in FOLDERS)
