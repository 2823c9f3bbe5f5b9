"""Every law catches its planted faults."""

import pytest

from bystander.properties import LAWS
from tests.masked.gates import arranged
from tests.masked.gates.faulty import LAW_OF
from tests.planted.faults import NIGHTLY, seeded_few
from tests.searching import statuses

GATE = "faulty.py"


def test_every_law_has_a_fault_of_a_thousandth():
    small = {
        f"masked.{law}" for name, law in (LAW_OF | arranged.LAW_OF).items() if name.startswith("a_thousandth")
    }
    assert small == {law.id for law in LAWS.values() if law.part == "masked"}


@pytest.mark.parametrize("target", seeded_few(LAW_OF))
@pytest.mark.parametrize(
    "seeds",
    [[0], pytest.param(range(1, 10), marks=NIGHTLY)],
    ids=["one seed", "nine more"],
)
def test_fault_is_caught(search, target, seeds):
    results = search(target, LAW_OF[target], seeds, shrink=False)
    assert statuses(results) == ["broken"] * len(seeds)
    assert not any(result.unstable for result in results)
