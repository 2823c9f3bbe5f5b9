"""Laws about estimates."""

from ..expect import Violation, expect
from ..law import law
from ..trace import trace
from .cases import Mix, show
from .protocol import PlannerSubject
from .run import calibrated
from .snapshot import Oracle, fields, snapshot
from .strategies import boundary_mixes, free_layout_mixes, growing_mixes, observed_mixes


@law(
    "planner.all-active-identical",
    "On all-active input the snapshot is byte-identical to the oracle's `art` pricing.",
    Mix,
    boundary_mixes,
    needs=["art-pricing"],
)
def all_active_identical(subject: PlannerSubject, mix: Mix) -> None:
    oracle = fields(Oracle(mix.setup.model), subject.features, mix)
    for (name, expected), (_, actual) in zip(oracle, snapshot(subject, mix), strict=True):
        trace.mark("untrusted after observing", name == "warm trusted" and expected == "False")
        if expected != actual:
            raise Violation(name, expected=expected, actual=actual)


@law("planner.estimate-monotone", "More tokens, rows or outputs never cost less.", Mix, growing_mixes)
def estimate_monotone(subject: PlannerSubject, mix: Mix) -> None:
    planner, rows = calibrated(subject, mix), mix.rows
    before = planner.price(rows).required_bytes
    for number, growth in enumerate(mix.growth, 1):
        trace.at_step(number)
        rows = growth(rows)
        after = planner.price(rows).required_bytes
        expect(after >= before, "required_bytes", expected=f"at least {before}", actual=after)
        before = after


@law(
    "planner.observation-covered",
    "A plan is never priced below a peak observed for it.",
    Mix,
    observed_mixes,
)
def observation_covered(subject: PlannerSubject, mix: Mix) -> None:
    planner = calibrated(subject, mix)
    for observation in mix.lessons:
        required = planner.price(observation.rows).required_bytes
        what, floor = f"required_bytes of {show(observation.rows)}", observation.peak_bytes
        expect(required >= floor, what, expected=f"at least {floor}", actual=required)


@law(
    "planner.lower-bound-sound",
    "A pruning bound never exceeds the exact cost.",
    Mix,
    free_layout_mixes,
    needs=["lower-bound"],
)
def lower_bound_sound(subject: PlannerSubject, mix: Mix) -> None:
    planner = calibrated(subject, mix)
    bound, exact = planner.lower_bound(mix.rows), planner.price(mix.rows)
    for name in ("required_bytes", "retained_bytes"):
        low, cost = getattr(bound, name), getattr(exact, name)
        expect(low <= cost, f"lower bound on {name}", expected=f"at most the exact {cost}", actual=low)
