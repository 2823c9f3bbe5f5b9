"""Steps that the planner laws share: calibrating, aiming a budget, and outcomes that can be compared."""

from collections.abc import Sequence
from typing import NamedTuple

from ...reference import Row
from ..expect import expect
from ..trace import trace
from .answers import Answering
from .cases import Budget, Inactive, Mix, Setup, show
from .protocol import Admission, Planner, PlannerSubject, Refused, Wave

# A rank yields empty waves for as long as another still has items.
_SPARE_WAVES = 200


def new_planner(subject: PlannerSubject, setup: Setup) -> Planner:
    return Answering(subject.new_planner(setup))


def not_compared(what: str, left_out: bool = True) -> None:
    """Count a case in which the subject left out an optional answer, so a part of the law was not checked."""
    trace.mark(f"not compared: {what}", left_out)


def calibrate(planner: Planner, mix: Mix, inactive: Inactive = Inactive.ABSENT) -> Planner:
    """Feed in the mix's observations."""
    for observation in mix.lessons:
        planner.observe(
            mix.with_idle(observation.rows, inactive), observation.peak_bytes, observation.retained_bytes
        )
    return planner


def calibrated(subject: PlannerSubject, mix: Mix, inactive: Inactive = Inactive.ABSENT) -> Planner:
    return calibrate(new_planner(subject, mix.setup), mix, inactive)


taught = calibrated  # Its name in 0.1.0.


def try_admit(planner: Planner, rows: Sequence[Row], available_bytes: int) -> Admission | Refused:
    try:
        admission = planner.admit(rows, available_bytes)
    except Refused as refusal:
        trace.mark("refusal")
        return refusal
    trace.mark("split", len(admission.chunks) > 1)
    return admission


def call_budget(planner: Planner, mix: Mix, rows: Sequence[Row]) -> int:
    budget = mix.budget or Budget()
    edge_bytes = planner.price(rows).required_bytes
    for _ in range(budget.descents):
        try:
            edge_bytes = planner.admit(rows, max(0, edge_bytes - 1)).required_bytes
        except Refused:
            break
    return max(0, edge_bytes + budget.offset_bytes)


def wave_budget(planner: Planner, mix: Mix) -> int:
    budget = mix.budget or Budget()
    first = [row for item in mix.items()[: budget.width] for row in item]
    return max(0, planner.price(first).required_bytes + budget.offset_bytes)


class Waves(NamedTuple):
    waves: list[Wave]
    refusal: Refused | None


def run_waves(planner: Planner, mix: Mix, items: Sequence[Sequence[Row]], available_bytes: int) -> Waves:
    waves: list[Wave] = []
    try:
        for wave in planner.waves(items, available_bytes):
            waves.append(wave)
            # Each wave is progress, so a long run is no hang, and an endless one must be caught here.
            trace.at_step(trace.step)
            expect(len(waves) < len(items) + _SPARE_WAVES, "the waves", expected="an end", actual=len(waves))
            active = [row for index in wave.indices for row in items[index] if row.active]
            trace.mark("wave of several items", len(wave.indices) > 1)
            if mix.wave_rate_bytes is not None:
                peak_bytes = mix.wave_rate_bytes * sum(len(row.tokens) for row in active)
                planner.observe(active, peak_bytes, peak_bytes // 4)
    except Refused as refusal:
        trace.mark("refusal")
        return Waves(waves, refusal)
    return Waves(waves, None)


def verdict(outcome: Admission | Refused) -> str:
    return f"{'refused' if isinstance(outcome, Refused) else 'admitted'} at {outcome.required_bytes} bytes"


def active_split(outcome: Admission | Refused, rows: Sequence[Row]) -> list[str] | str:
    """The chunks by their active content, since equal requests are interchangeable."""
    if isinstance(outcome, Refused):
        return "refused"
    chunks = (sorted((rows[i] for i in chunk if rows[i].active), key=repr) for chunk in outcome.chunks)
    return sorted(show(chunk) for chunk in chunks if chunk)
