"""Prints a constraints file for pip that pins each requirement of pyproject.toml to its lowest version."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in [*project["dependencies"], *project["optional-dependencies"]["transformers"]]:
    floor = re.match(r"([\w.-]+)>=([\d.]+)", requirement)
    if floor is None:
        raise SystemExit(f"{requirement} has no lowest version. Give it one with >=.")
    print(f"{floor[1]}=={floor[2]}")
