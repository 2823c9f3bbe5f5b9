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
_LAID = {str(ROOT / file) for file in ORDERS["laid"]}


def is_under(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def is_staged(file: str) -> bool:
    """Whether `file` is of the source or the tests, as opposed to the environment."""
    return is_under(file, ORDERS["root"]) and "/site-packages/" not in file[len(ORDERS["root"]) :]


def is_source(file: str) -> bool:
    return is_staged(file) and os.path.normpath(file) not in _LAID
