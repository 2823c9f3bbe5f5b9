"""Laws that hold prices against a true cost, from which all the observations were taken."""

import math

from ..expect import expect, expect_equal
from ..law import law
from ..trace import trace
from .cases import Workload
from .protocol import Planner, PlannerSubject
from .run import new_planner
from .strategies import workloads

# Waves can widen only if trust reaches past what was observed. Of the pricings known, ART's reaches furthest.
TRUSTED_GROWTH = 2
UNTRUSTED_GROWTH = 8
# A choice, not a rounding error: a quarter more gives up a fifth of the budget, and safety factors in use
# are 6% and 10%.
LARGEST_MARGIN = 1.25


def _observe(planner: Planner, work: Workload) -> None:
    for length in work.observed:
        retained_bytes = work.retained_bytes(length) if work.retained_observed else None
        planner.observe([work.request(length)], work.peak_bytes(length), retained_bytes)


@law(
    "planner.trust-follows-observation",
    "Twice the observed work is trusted. Over 8 times the observed work, or another grad mode, is not.",
    Workload,
    workloads,
    needs=["tight-pricing"],
)
def trust_follows_observation(subject: PlannerSubject, work: Workload) -> None:
    planner, largest = new_planner(subject, work.setup), max(work.observed)

    def expect_trust(expected: bool, length: int, when: str = "", *, other_mode: bool = False) -> None:
        trusted = planner.price([work.request(length, other_mode=other_mode)]).trusted
        expect_equal(f"trusted, for {length} tokens{when}", expected=expected, actual=trusted)

    expect_trust(False, largest, " before any observation")
    _observe(planner, work)
    expect_trust(True, largest)
    expect_trust(True, TRUSTED_GROWTH * largest)
    expect_trust(False, UNTRUSTED_GROWTH * largest + 1)
    expect_trust(False, largest, " in the other grad mode", other_mode=True)


def _most_tokens_charged(work: Workload, length: int) -> float:
    """The work for which a cautious pricing may charge, in tokens at their true cost.

    The observations lie on a line through zero, so between them there is one answer. Below the smallest, its
    whole cost may be fixed. Above the largest, they cannot tell whether the layers, the outputs or the
    output layer took the memory, so the growth may be charged to all three.
    """
    growth = max(0, length - max(work.observed))
    return LARGEST_MARGIN * (max(length, min(work.observed)) + 2 * growth)


@law(
    "planner.trusted-price-tight",
    "Where memory is proportional to tokens, a trusted price covers the true peak and retained bytes, "
    "and stays near them.",
    Workload,
    workloads,
    needs=["tight-pricing"],
)
def trusted_price_tight(subject: PlannerSubject, work: Workload) -> None:
    planner = new_planner(subject, work.setup)
    _observe(planner, work)
    for length in dict.fromkeys([*work.observed, *work.priced]):
        price = planner.price([work.request(length)])
        # What was itself observed is judged whatever the planner says of it, or doubt would pass.
        if not price.trusted and length not in work.observed:
            continue
        trace.mark("trusted beyond what was observed", length > max(work.observed))
        slack = _most_tokens_charged(work, length) / length
        peak_bytes, retained_bytes = work.peak_bytes(length), work.retained_bytes(length)
        most_retained = retained_bytes * slack if work.retained_observed else price.required_bytes
        for name, actual, least, most in (
            ("required_bytes", price.required_bytes, peak_bytes, math.ceil(peak_bytes * slack)),
            ("retained_bytes", price.retained_bytes, retained_bytes, math.ceil(most_retained)),
        ):
            what = f"{name} of {length} tokens"
            expect(actual >= least, what, expected=f"at least the true {least}", actual=actual)
            expect(actual <= most, what, expected=f"at most {most}, for a true {least}", actual=actual)
