"""A seeded handful of specimens under the real engine. `python -m tests.verdicts` runs any number."""

import pytest

from tests.conftest import run_in_this_process
from tests.planted.faults import NIGHTLY

from .running import mistakes
from .specimens import specimen


@pytest.mark.parametrize(
    ("kind", "verdict", "numbers"),
    [
        ("function", "held", [0, 2, 8]),
        ("function", "broken", [7, 29, 35]),
        ("pool", "held", [0, 8]),
        ("pool", "broken", [3, 13]),
        ("pair", "fixed", [24]),
        ("pair", "still broken", [26]),
        ("pair", "regressed", [6, 29]),
        ("arrangement", "held", [18]),
        ("arrangement", "broken", [15, 27]),
        ("stream", "held", [6]),
        ("stream", "broken", [29]),
    ],
)
@pytest.mark.parametrize("profile", ["quick", pytest.param("ci", marks=NIGHTLY)])
def test_specimens_get_their_verdicts(kind, verdict, numbers, profile, here):
    batch = [specimen(kind, number) for number in numbers]
    assert {each.verdict for each in batch} == {verdict}
    found = mistakes(batch, here, profile=profile, run=run_in_this_process)
    assert not found, "\n".join(map(str, found))
