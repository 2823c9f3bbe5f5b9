from pathlib import Path

import pytest

from tests.masked.conftest import write_gate  # noqa: F401 - It is a fixture.
from tests.searching import Searcher

GATES = Path(__file__).with_name("gates")


@pytest.fixture(scope="module")
def search(request):
    """The real search, on the file in `gates` that the test's module names as its `GATE`."""
    with Searcher(GATES, [GATES / request.module.GATE], family="stream") as search:
        yield search
