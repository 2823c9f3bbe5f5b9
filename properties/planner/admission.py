"""Laws about admitting, splitting and refusing."""

from dataclasses import replace

from ...reference import Row, split_bytes
from ..expect import expect, expect_equal
from ..law import law
from .cases import Inactive, Mix
from .protocol import Admission, Planner, PlannerSubject, Refused, Wave
from .run import active_split, calibrated, call_budget, run_waves, try_admit, verdict, wave_budget
from .strategies import calls, reordered_calls


@law(
    "planner.order-free",
    "Request order changes no estimate and no admission.",
    Mix,
    reordered_calls,
)
def order_free(subject: PlannerSubject, mix: Mix) -> None:
    planner = calibrated(subject, mix)
    reordered = [mix.rows[index] for index in mix.order or range(len(mix.rows))]
    expect_equal(
        "price in the other order", expected=planner.price(mix.rows), actual=planner.price(reordered)
    )
    available_bytes = call_budget(planner, mix, mix.rows)
    first = try_admit(planner, mix.rows, available_bytes)
    second = try_admit(planner, reordered, available_bytes)
    what = f"within {available_bytes} bytes in the other order"
    expect_equal(f"admission {what}", expected=verdict(first), actual=verdict(second))
    expect_equal(
        f"chunks {what}", expected=active_split(first, mix.rows), actual=active_split(second, reordered)
    )


def _expect_fits(what: str, admitted: Admission | Wave, available_bytes: int) -> None:
    built_bytes, stated_bytes = split_bytes(admitted.prices), admitted.required_bytes
    expect(stated_bytes <= available_bytes, what, expected=f"at most {available_bytes}", actual=stated_bytes)
    expect(
        stated_bytes >= built_bytes, what, expected=f"at least the {built_bytes} built", actual=stated_bytes
    )


def _expect_sound_call(planner: Planner, mix: Mix, rows: list[Row]) -> None:
    available_bytes, whole = call_budget(planner, mix, rows), planner.price(rows)
    outcome = try_admit(planner, rows, available_bytes)
    if whole.required_bytes <= available_bytes:
        chunks = "refused" if isinstance(outcome, Refused) else len(outcome.chunks)
        what = f"chunks of a call of {whole.required_bytes} bytes within {available_bytes}"
        expect_equal(what, expected=1, actual=chunks)
    if isinstance(outcome, Refused):
        return
    _expect_fits("required_bytes of the admission", outcome, available_bytes)
    held = sorted(index for chunk in outcome.chunks for index in chunk)
    expect_equal("requests in the chunks", expected=list(range(len(rows))), actual=held)
    if not mix.setup.free_layout:
        prices = [planner.price([rows[index] for index in chunk]) for chunk in outcome.chunks]
        expect_equal("prices of the chunks as built", expected=prices, actual=list(outcome.prices))
    working = [price.required_bytes - price.retained_bytes for price in outcome.prices]
    expect_equal("working bytes in run order", expected=sorted(working, reverse=True), actual=working)


@law(
    "planner.admitted-fits",
    "What is admitted fits, as built, and holds every request exactly once.",
    Mix,
    calls,
)
def admitted_fits(subject: PlannerSubject, mix: Mix) -> None:
    _expect_sound_call(calibrated(subject, mix), mix, mix.with_idle(mix.rows, Inactive.SHORT))
    # Which layout a wave gets is `wave-runs-as-priced`'s concern.
    planner = calibrated(subject, replace(mix, setup=replace(mix.setup, free_layout=False)))
    # The search is bounded, but it does end with one request to a chunk.
    singly_bytes = split_bytes([planner.price([row]) for row in mix.rows])
    outcome = try_admit(planner, mix.rows, singly_bytes)
    what = f"a call within the {singly_bytes} bytes that it needs at one request to a chunk"
    expect(not isinstance(outcome, Refused), what, expected="admission", actual=verdict(outcome))
    if "waves" not in subject.features:
        return
    items, available_bytes = mix.items(Inactive.SHORT), wave_budget(planner, mix)
    waves, refusal = run_waves(planner, mix, items, available_bytes)
    for wave in waves:
        _expect_fits(f"required_bytes of the wave of items {list(wave.indices)}", wave, available_bytes)
    held = [index for wave in waves for index in wave.indices]
    if refusal:
        largest = max((planner.price(item).required_bytes for item in items[len(held) :]), default=0)
        what = f"waves within {available_bytes} bytes, where no item that is left needs over {largest}"
        expect(largest > available_bytes, what, expected="admission", actual=verdict(refusal))
    expect_equal("items in the waves", expected=list(range(len(held if refusal else items))), actual=held)
