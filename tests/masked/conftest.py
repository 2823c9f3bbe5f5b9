from pathlib import Path

import pytest

from tests.searching import Searcher

GATES = Path(__file__).with_name("gates")
GATE_HEAD = """import torch
from bystander.harness import Gate
from bystander.properties import PerRow, PerToken
gate = Gate()
"""


@pytest.fixture(scope="module")
def search(request):
    """The real search, on the file in `gates` that the test's module names as its `GATE`."""
    with Searcher(GATES, [GATES / request.module.GATE], family="masked") as search:
        yield search


@pytest.fixture
def write_gate(here):
    """Writes `gate.py`, and returns the options that check it quickly."""

    def write(text, name="gate.py"):
        (here / name).write_text(f"{GATE_HEAD}{text}\n")
        return "--gate", name, "--profile", "quick"

    return write
