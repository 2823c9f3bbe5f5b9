from textwrap import dedent

import pytest

HEAD = """\
import hypothesis
from hypothesis import strategies as st

from bystander.harness import Gate, Unsupported, stand_ins

gate = Gate()
"""


@pytest.fixture
def write(here):
    """Writes files into the working folder. A `gate.py` gets the usual imports, and its `gate`."""

    def write(files=(), /, **modules):
        for name, text in {**dict(files), **{f"{name}.py": text for name, text in modules.items()}}.items():
            path = here / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text((HEAD if name == "gate.py" else "") + dedent(text))

    return write


@pytest.fixture
def check(report):
    """Runs `check` with `gate.py`, and returns its results."""

    def run(*arguments, **options):
        return report("check", "--gate", "gate.py", *arguments, **options)["results"]

    return run
