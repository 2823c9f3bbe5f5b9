"""Runs at the start of every Python process of a test run: steers imports to one source, and logs them."""

from __future__ import annotations

import atexit
import json
import os
import sys
from collections.abc import Sequence
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location

from bystander_causes import NAME, lack_behind
from bystander_orders import LACK_IN_CHILD, LOGS, ORDERS, ROOT, is_staged, is_under

STDLIB = set(getattr(sys, "stdlib_module_names", ORDERS["stdlib"]))
HERE = os.path.dirname(__file__)
_PREFIXES = [os.path.realpath(prefix) for prefix in (sys.prefix, sys.base_prefix)]
# These may lie in a checkout without being its source.
NOT_SOURCE = [
    ORDERS["scratch"],
    *ORDERS["linked"],
    *(prefix for prefix in _PREFIXES if not any(is_under(folder, prefix) for folder in ORDERS["checkouts"])),
]
_real_folder = lru_cache(maxsize=None)(os.path.realpath)


def _real(file: str) -> str:
    """Following links for each of a large library's thousands of modules would take seconds."""
    folder, name = os.path.split(os.path.abspath(file))
    return os.path.realpath(file) if os.path.islink(file) else os.path.join(_real_folder(folder), name)


def _defines(roots: Sequence[str], name: str) -> bool:
    stems = [os.path.join(root, *name.split(".")) for root in roots]
    return any(os.path.isfile(f"{stem}.py") or os.path.isfile(f"{stem}/__init__.py") for stem in stems)


def _in_checkout(file: str) -> str | None:
    """Where `file` lies in one of the user's checkouts, if it does and is not this run's source."""
    path = _real(file)
    if is_under(file, HERE) or "/site-packages/" in path or any(is_under(path, f) for f in NOT_SOURCE):
        return None
    return next((os.path.relpath(path, f) for f in ORDERS["checkouts"] if is_under(path, f)), None)


class Steering:
    """PYTHONPATH is not enough: an editable install may hook the import system, or map folders to names."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] in STDLIB:
            return None
        if _defines(ORDERS["import_roots"], name):
            parents = [os.path.join(root, *name.split(".")[:-1]) for root in ORDERS["import_roots"]]
            return PathFinder.find_spec(name, parents)
        missing = ModuleNotFoundError(f"No module named {name!r} in this source", name=name)
        if _defines(ORDERS["other_roots"], name):
            raise missing
        others = (
            finder
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]
            if hasattr(finder, "find_spec")
        )
        spec = next(filter(None, (finder.find_spec(name, path, None) for finder in others)), None)
        if spec and spec.has_location and spec.origin and (relative := _in_checkout(spec.origin)):
            if not (ROOT / relative).is_file():
                raise missing
            return spec_from_file_location(name, ROOT / relative)
        return spec


def log_modules() -> None:
    """Note the source's files that were loaded, and any that came from elsewhere in their place."""
    own, strays = [], []
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or name.partition(".")[0] in STDLIB:
            continue
        path = _real(file)
        if is_under(file, HERE) or any(is_under(path, linked) for linked in ORDERS["linked"]):
            continue
        if is_staged(path):
            own.append(os.path.relpath(path, ROOT))
        elif _in_checkout(file) or _defines(ORDERS["import_roots"] + ORDERS["other_roots"], name):
            strays.append(file)
    record = {"own": own, "strays": strays}
    # By a rename, since a process can be killed at any time.
    (partial := LOGS / f"partial-{os.getpid()}").write_text(json.dumps(record))
    partial.replace(LOGS / f"modules-{os.getpid()}.json")


def _log_lack() -> None:
    """A test sees only the exit code of a child process that ends for lack of a module."""
    error = getattr(sys, "last_value", None)
    if lack := lack_behind(error):
        LACK_IN_CHILD.write_text(json.dumps([lack, f"in a child process, {type(error).__name__}: {error}"]))
    elif error is None and sys.argv[:1] == ["-m"]:  # Python replaces this once it has found the module.
        LACK_IN_CHILD.write_text(json.dumps([NAME, "in a child process, python -m found no such module"]))


def _run_shadowed_sitecustomize() -> None:
    elsewhere = sys.path[sys.path.index(HERE) + 1 :]
    if (spec := PathFinder.find_spec("sitecustomize", elsewhere)) and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


_run_shadowed_sitecustomize()
sys.meta_path.insert(0, Steering())
atexit.register(log_modules)
atexit.register(_log_lack)
