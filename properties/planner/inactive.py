"""Laws that an inactive request changes nothing."""

from ...reference import Row
from ..expect import expect_equal
from ..law import law
from .cases import Inactive, Mix
from .protocol import Planner, PlannerSubject
from .run import (
    active_split,
    calibrated,
    call_budget,
    new_planner,
    not_compared,
    run_waves,
    try_admit,
    verdict,
    wave_budget,
)
from .strategies import idle_calls, idle_mixes, idle_waves


def _bytes(planner: Planner, rows: list[Row]) -> dict[str, int]:
    price = planner.price(rows)
    return {"required_bytes": price.required_bytes, "retained_bytes": price.retained_bytes}


def _note_hidden_learning(subject: PlannerSubject, mix: Mix, learned: object) -> None:
    """If `learned()` does not tell a planner that has observed from a new one, comparing it shows nothing."""
    not_compared("what was learned", learned == new_planner(subject, mix.setup).learned())


@law(
    "planner.inactive-length-free",
    "An inactive request's length changes no estimate, retained cost, split lower bound or wave.",
    Mix,
    idle_waves,
)
def inactive_length_free(subject: PlannerSubject, mix: Mix) -> None:
    planner = calibrated(subject, mix, Inactive.SHORT)
    short, long = mix.with_idle(mix.rows, Inactive.SHORT), mix.with_idle(mix.rows, Inactive.LONG)
    expect_equal("price beside long ones", expected=_bytes(planner, short), actual=_bytes(planner, long))
    if "lower-bound" in subject.features:
        bounds = [planner.lower_bound(rows)[:2] for rows in (short, long)]
        expect_equal("lower bound beside long ones", expected=bounds[0], actual=bounds[1])
    if "waves" in subject.features:
        available_bytes = wave_budget(calibrated(subject, mix), mix)
        runs = [
            run_waves(calibrated(subject, mix, Inactive.SHORT), mix, mix.items(inactive), available_bytes)
            for inactive in (Inactive.SHORT, Inactive.LONG)
        ]
        before, after = ([(list(w.indices), w.required_bytes) for w in run.waves] for run in runs)
        expect_equal(f"waves within {available_bytes} bytes beside long ones", expected=before, actual=after)


@law(
    "planner.inactive-calibration-free",
    "An inactive request's length changes neither what is learned nor the price of later work.",
    Mix,
    idle_mixes,
)
def inactive_calibration_free(subject: PlannerSubject, mix: Mix) -> None:
    short, long = calibrated(subject, mix, Inactive.SHORT), calibrated(subject, mix, Inactive.LONG)
    for later in (mix.with_idle(mix.rows * 8, Inactive.SHORT), list(mix.rows)):
        what = f"price of {len(later)} requests after observing beside long ones"
        expect_equal(what, expected=_bytes(short, later), actual=_bytes(long, later))
    expect_equal("what was learned beside long ones", expected=short.learned(), actual=long.learned())
    _note_hidden_learning(subject, mix, short.learned())


@law(
    "planner.inactive-presence-free",
    "Adding or removing inactive requests changes no estimate or admission.",
    Mix,
    idle_calls,
)
def inactive_presence_free(subject: PlannerSubject, mix: Mix) -> None:
    planner, alone, beside = calibrated(subject, mix), list(mix.rows), mix.with_idle(mix.rows, Inactive.SHORT)
    price = _bytes(planner, alone)
    expect_equal("price with inactive requests", expected=price, actual=_bytes(planner, beside))
    observed_beside = calibrated(subject, mix, Inactive.SHORT)
    expect_equal("price after observing beside them", expected=price, actual=_bytes(observed_beside, alone))
    available_bytes = call_budget(planner, mix, alone)
    before, after = (verdict(try_admit(planner, rows, available_bytes)) for rows in (alone, beside))
    expect_equal(f"admission within {available_bytes} bytes with them", expected=before, actual=after)


@law(
    "planner.inactive-split-free",
    "Inactive requests change neither whether nor how active ones are split.",
    Mix,
    idle_calls,
)
def inactive_split_free(subject: PlannerSubject, mix: Mix) -> None:
    planner = calibrated(subject, mix)
    available_bytes = call_budget(planner, mix, mix.rows)
    alone = active_split(try_admit(planner, mix.rows, available_bytes), mix.rows)
    for inactive in (Inactive.SHORT, Inactive.LONG):
        rows = mix.with_idle(mix.rows, inactive)
        what = f"chunks within {available_bytes} bytes beside {inactive.value} inactive requests"
        expect_equal(
            what, expected=alone, actual=active_split(try_admit(planner, rows, available_bytes), rows)
        )


@law(
    "planner.inactive-wave-free",
    "Adding inactive items leaves the active ones in the same waves.",
    Mix,
    idle_waves,
    needs=["waves"],
)
def inactive_wave_free(subject: PlannerSubject, mix: Mix) -> None:
    available_bytes = wave_budget(calibrated(subject, mix), mix)

    def active_items_by_wave(inactive: Inactive) -> list[int | str]:
        items = mix.items(inactive)
        waves, refusal = run_waves(calibrated(subject, mix), mix, items, available_bytes)
        counts: list[int | str] = [sum(items[index][0].active for index in wave.indices) for wave in waves]
        return [*counts, "refused"] if refusal else counts

    what = f"active items in each wave within {available_bytes} bytes"
    expect_equal(
        what, expected=active_items_by_wave(Inactive.ABSENT), actual=active_items_by_wave(Inactive.SHORT)
    )


@law(
    "planner.all-inactive-costs-nothing",
    "An all-inactive call costs 0 and teaches nothing.",
    Mix,
    idle_mixes,
)
def all_inactive_costs_nothing(subject: PlannerSubject, mix: Mix) -> None:
    planner, rows = calibrated(subject, mix), mix.with_idle((), Inactive.LONG)
    expect_equal("price", expected={"required_bytes": 0, "retained_bytes": 0}, actual=_bytes(planner, rows))
    expect_equal("admission", expected="admitted at 0 bytes", actual=verdict(try_admit(planner, rows, 0)))
    learned, price = planner.learned(), _bytes(planner, list(mix.rows))
    _note_hidden_learning(subject, mix, learned)
    planner.observe(rows, 10**9, 10**8)
    expect_equal("what is learned after observing it", expected=learned, actual=planner.learned())
    expect_equal("price of later work", expected=price, actual=_bytes(planner, list(mix.rows)))
