"""Each planted fault breaks its law on a saved case."""

import pytest

from tests.searching import explained, statuses

from .faults import planted_faults, read_cases

FAULTS, CASES = planted_faults(), read_cases()


def test_every_fault_has_a_case_and_every_case_a_fault():
    assert [fault.key for fault in FAULTS] == list(CASES), "run python -m tests.planted"


@pytest.fixture(scope="module")
def searcher_of(request):
    """The faults of one gate share its process."""
    shared = {}

    def searcher(fault, cleanup):
        if fault.gate is None:
            return cleanup.enter_context(fault.searcher())
        if fault.gate not in shared:
            shared[fault.gate] = fault.searcher()
            request.addfinalizer(shared[fault.gate].close)
        return shared[fault.gate]

    return searcher


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.key)
def test_its_case_shows_the_fault_and_fits_a_screen(fault, searcher_of, cleanup):
    if fault.backend == "interpreter":
        pytest.importorskip("triton")
    saved = CASES[fault.key]
    (result,) = fault._replace(target=saved.target).search(
        searcher_of(fault, cleanup), saved=[saved], examples=0
    )
    assert (*statuses([result]), result.unstable, result.fails) == ("broken", False, True)
    assert max(map(len, explained(result).splitlines())) <= 120
    assert len(result.failure.detail) < 40
