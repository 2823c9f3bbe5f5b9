"""Patches a copy of the production code. The code itself holds no switch for any fault."""

import shutil
from pathlib import Path

from ....core.errors import CannotRun, did_you_mean
from .catalogue import FAULTS
from .fault import Fault


def find_fault(name: str) -> Fault:
    if name not in FAULTS:
        advice = did_you_mean(name, FAULTS, "`bystander faults --list` shows them.")
        raise CannotRun(f"there is no fault {name!r}. {advice}")
    return FAULTS[name]


def plant(name: str, package: Path, scratch: Path) -> Path:
    fault = find_fault(name)
    copy = shutil.copytree(package, scratch / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    for file, old, new in fault.patches:
        path = copy / file
        text = path.read_text("utf-8") if path.is_file() else ""
        if (count := text.count(old)) != 1:
            raise CannotRun(f"fault {name} no longer applies: {file} holds {old!r} {count} times, not once")
        path.write_text(text.replace(old, new), "utf-8")
    return copy
