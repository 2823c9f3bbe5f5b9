"""Faults planted in a small batch are found on every seed, and the sound batch raises no alarm."""

import ast
from pathlib import Path

import pytest

from tests.planted.faults import NIGHTLY, seeded_few
from tests.searching import Searcher, statuses

SMALL = Path(__file__).with_name("small")
(FAULTS,) = (
    ast.literal_eval(node.value)
    for node in ast.parse((SMALL / "gate.py").read_text()).body
    if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "FAULTS"
)


def seeds(offline, in_full):
    """A long run needs no download, and carries that mark too so that the offline suite skips it."""
    long = pytest.param(range(offline, in_full), marks=NIGHTLY, id="the other seeds")
    return pytest.mark.parametrize("seeds", [pytest.param(range(offline), id="few seeds"), long])


@pytest.fixture(scope="module")
def search():
    with Searcher(SMALL, [SMALL / "gate.py"]) as search:
        yield search


@seeds(2, 10)
@pytest.mark.parametrize("fault_and_law", seeded_few(FAULTS))
def test_a_planted_fault_is_caught(search, fault_and_law, seeds):
    results = search(*fault_and_law, seeds, shrink=False)
    assert statuses(results) == ["broken"] * len(seeds)
    assert not any(result.unstable for result in results)


@seeds(1, 20)
@pytest.mark.parametrize("target", ["sound", "sound, with one slot", "sound, since none is idle"])
def test_a_sound_pool_raises_no_alarm(search, target, seeds):
    results = search(target, seeds=seeds)
    assert statuses(results) == ["held"] * 3 * len(seeds)
    assert {(result.examples, result.discarded) for result in results} == {(100, 0)}


@pytest.mark.parametrize(
    ("fault", "kinds"),
    [
        ("a leaver's bias stays", "join leave join step"),
        ("a move leaves a copy", "join join leave step join step"),
        ("an idle request ticks", "join join step step"),
        ("a full pool raises", "join join join join"),
    ],
)
def test_a_finding_is_shrunk_to_what_it_needs(search, fault, kinds):
    for result in search(fault, "member-alone", range(2)):
        lines = result.counterexample.lines
        assert len(lines) <= len(kinds.split()) + 1  # A pause may do a leave's work, at the price of a step.
        assert {line.partition("bias=")[2] for line in lines} <= {"", "None", "1"}
        assert (lines[0].split()[:3], result.failure.step) == (["1.", "join", "0"], len(lines))
