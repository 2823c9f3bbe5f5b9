"""Laws about counting tokens and bytes."""

from collections.abc import Sequence
from dataclasses import replace

from ...reference import Model, Row, account
from ..expect import expect_equal
from ..law import law
from .cases import Inactive, Mix
from .protocol import Placement, Planner, PlannerSubject, Refused
from .run import (
    active_split,
    calibrated,
    call_budget,
    new_planner,
    not_compared,
    run_waves,
    try_admit,
    wave_budget,
)
from .strategies import idle_waves, mixes, sampled_calls


def _expect_placed(name: str, placed: Placement, row: Row) -> None:
    expect_equal(f"packed tokens of {name}", expected=list(row.tokens), actual=list(placed.tokens))
    positions = list(range(len(row.tokens)))
    expect_equal(f"packed positions of {name}", expected=positions, actual=list(placed.positions))
    if placed.parents is None:
        not_compared("parents")
    else:
        expect_equal(f"number of packed rows of {name}", expected=len(row.tokens), actual=len(placed.rows))
        parents = [-1, *placed.rows[:-1]]
        expect_equal(f"packed parents of {name}", expected=parents, actual=list(placed.parents))


def _expect_accounted(planner: Planner, model: Model, rows: Sequence[Row], of_what: str = "") -> None:
    plan, oracle = planner.plan(rows), account(model, rows)
    for name in ("groups", "packed_tokens", "output_bytes"):
        expect_equal(name + of_what, expected=getattr(oracle, name), actual=getattr(plan, name))
    if plan.active_tokens is None:
        not_compared("active tokens")
    else:
        expect_equal(f"active_tokens{of_what}", expected=oracle.active_tokens, actual=plan.active_tokens)
    if not plan.placements:
        not_compared("placements")
        return
    unplaced = [index for index, row in enumerate(rows) if row.active and index not in plan.placements]
    expect_equal(f"active requests without a placement{of_what}", expected=[], actual=unplaced)
    for index, placed in plan.placements.items():
        _expect_placed(f"request {index}{of_what}", placed, rows[index])


@law(
    "planner.accounting-matches-oracle",
    "Active tokens, packed tokens, output bytes and groups equal the oracle's, "
    "for all 16 output combinations.",
    Mix,
    mixes,
)
def accounting_matches_oracle(subject: PlannerSubject, mix: Mix) -> None:
    planner, rows = new_planner(subject, mix.setup), mix.with_idle(mix.rows, Inactive.LONG)
    _expect_accounted(planner, mix.setup.model, rows)
    # A planner that remembers layouts must tell rows apart by their tokens, and not only by their lengths.
    alike = [replace(row, tokens=(0,) * len(row.tokens)) for row in rows]
    _expect_accounted(planner, mix.setup.model, alike, " in a second plan, in which every token is 0")


@law(
    "planner.entropy-counted",
    "Entropy makes a request active, and takes 4 bytes a token.",
    Mix,
    sampled_calls,
    needs=["sampling"],
)
def entropy_counted(subject: PlannerSubject, mix: Mix) -> None:
    accounting_matches_oracle(subject, mix)


@law(
    "planner.temperature-free",
    "Temperatures change neither what is shared, nor a price, nor a split.",
    Mix,
    sampled_calls,
    needs=["sampling"],
)
def temperature_free(subject: PlannerSubject, mix: Mix) -> None:
    planner, plain = calibrated(subject, mix), [replace(row, temperature=1.0) for row in mix.rows]
    expect_equal("groups", expected=planner.plan(plain).groups, actual=planner.plan(mix.rows).groups)
    expect_equal("price", expected=planner.price(plain), actual=planner.price(mix.rows))
    available_bytes = call_budget(planner, mix, plain)
    before, after = (
        active_split(try_admit(planner, rows, available_bytes), plain) for rows in (plain, mix.rows)
    )
    expect_equal(f"chunks within {available_bytes} bytes", expected=before, actual=after)


@law(
    "planner.telemetry-counts-all",
    "Plans, wave statistics and errors count every token; every request gets an output.",
    Mix,
    idle_waves,
)
def telemetry_counts_all(subject: PlannerSubject, mix: Mix) -> None:
    planner, rows = calibrated(subject, mix), mix.with_idle(mix.rows, Inactive.LONG)
    total = sum(len(row.tokens) for row in rows)
    expect_equal("the plan's logical_tokens", expected=total, actual=planner.plan(rows).logical_tokens)
    for available_bytes in (0, call_budget(planner, mix, rows)):
        outcome = try_admit(planner, rows, available_bytes)
        if isinstance(outcome, Refused):
            expect_equal("the refusal's logical_tokens", expected=total, actual=outcome.logical_tokens)
            expect_equal("the refusal's budget", expected=available_bytes, actual=outcome.available_bytes)
        else:
            answered = {index for chunk in outcome.chunks for index in chunk}
            expect_equal("requests with an output", expected=set(range(len(rows))), actual=answered)
    if "waves" in subject.features:
        items = mix.items(Inactive.LONG)
        for wave in run_waves(planner, mix, items, wave_budget(planner, mix)).waves:
            total = sum(len(row.tokens) for index in wave.indices for row in items[index])
            what = f"logical_tokens of the wave of items {list(wave.indices)}"
            expect_equal(what, expected=total, actual=wave.logical_tokens)
