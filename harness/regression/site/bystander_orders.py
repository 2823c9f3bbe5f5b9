"""What bystander tells the processes of a test run.

The files of this folder run in the project's environment. So they import nothing of bystander, and keep to
Python 3.8 and pytest 6.2.
"""

from __future__ import annotations

import json
import os
from pathlib import Path

ORDERS = json.loads(Path(os.environ["BYSTANDER_CONTROL"]).read_text())
ROOT = Path(ORDERS["root"])
LOGS = Path(ORDERS["logs"])
LACK_IN_CHILD = LOGS / "lack.json"
_LAID = {ROOT / file for file in ORDERS["laid"]}


def is_under(path: Path, folder: Path | str) -> bool:
    parts = Path(folder).parts
    return path.parts[: len(parts)] == parts


def is_source(file: str) -> bool:
    """Whether this side's source holds `file`, as opposed to the tests or the environment."""
    path = Path(file)
    return is_under(path, ROOT) and path not in _LAID and "site-packages" not in path.relative_to(ROOT).parts
