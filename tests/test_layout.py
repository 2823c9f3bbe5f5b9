"""Which folder may import what, what loads when, and what the wheel holds."""

import ast
import subprocess
import sys
import tomllib
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ("reference", "accelerated", "properties", "harness")
MAY_IMPORT = {
    "reference": {"bystander.reference"},
    "accelerated": {"bystander.accelerated", "torch", "triton", "numpy", "transformers"},
    "properties": {"bystander.properties", "bystander.reference", "hypothesis"},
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


@pytest.mark.parametrize(
    ("module", "spared"),
    [
        ("bystander.accelerated", {"pytest", "hypothesis", "triton", "transformers", "nemo"}),
        ("bystander.harness.cli", {"torch"}),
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
