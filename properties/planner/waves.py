"""Laws about waves, on one rank and on several."""

from dataclasses import replace

from ...reference import split_bytes
from ..expect import expect, expect_equal
from ..law import law
from ..trace import trace
from .answers import Answering
from .cases import Cluster, Inactive, Mix
from .protocol import Planner, PlannerSubject, Refused
from .run import calibrate, calibrated, run_waves, try_admit, verdict, wave_budget
from .strategies import brief_waves, clusters, free_layout_waves


@law(
    "planner.wave-runs-as-priced",
    "Whatever layout a wave is given, it costs no more than was stated for it.",
    Mix,
    free_layout_waves,
    needs=["waves"],
)
def wave_runs_as_priced(subject: PlannerSubject, mix: Mix) -> None:
    planner = calibrated(subject, mix)
    for wave in run_waves(planner, mix, mix.items(), wave_budget(planner, mix)).waves:
        what = f"required_bytes of the wave of items {list(wave.indices)}"
        built_bytes = split_bytes(wave.prices)
        covered = wave.required_bytes >= built_bytes
        expect(covered, what, expected=f"at least the {built_bytes} built", actual=wave.required_bytes)


@law(
    "planner.wave-is-widest",
    "Each wave is the widest that fits and is trusted, or else one item.",
    Mix,
    brief_waves,
    needs=["waves", "widest-waves"],
)
def wave_is_widest(subject: PlannerSubject, mix: Mix) -> None:
    planner, items = calibrated(subject, mix), mix.items()
    available_bytes = wave_budget(planner, mix)

    def qualifies(start: int, stop: int) -> bool:
        price = planner.price([row for item in items[start:stop] for row in item])
        return price.trusted and price.required_bytes <= available_bytes

    def widest(start: int) -> list[int]:
        stops = range(len(items), start + 1, -1)
        return list(range(start, next((stop for stop in stops if qualifies(start, stop)), start + 1)))

    # No wave is observed, so the prices afterwards are those that the waves were cut by.
    waves, refusal = run_waves(planner, replace(mix, wave_rate_bytes=None), items, available_bytes)
    start, what = 0, f"items of the next wave within {available_bytes} bytes"
    for wave in waves:
        expect_equal(what, expected=widest(start), actual=list(wave.indices))
        start += len(wave.indices)
    if start < len(items):
        left = widest(start)
        may_refuse = refusal is not None and len(left) == 1 and not qualifies(start, start + 1)
        expect(may_refuse, what, expected=str(left), actual=verdict(refusal) if refusal else "no wave")


@law(
    "planner.ranks-agree",
    "Ranks agree on the wave count and on refusal.",
    Cluster,
    clusters,
    needs=["ranks", "waves"],
)
def ranks_agree(subject: PlannerSubject, cluster: Cluster) -> None:
    budgets = [
        0 if rank in cluster.starved else wave_budget(calibrated(subject, mix), mix)
        for rank, mix in enumerate(cluster.ranks)
    ]

    def work(rank: int, planner: Planner) -> dict[str, object]:
        mix, planner = cluster.ranks[rank], Answering(planner)
        items = [item for item in mix.items(Inactive.SHORT) if rank not in cluster.idle or not item[0].active]
        first = try_admit(calibrate(planner, mix), items[0] if items else [], budgets[rank])
        waves, refusal = run_waves(planner, mix, items, budgets[rank])
        trace.mark("rank that ran out", any(not wave.indices for wave in waves))
        return {
            "call refused": isinstance(first, Refused),
            "waves": len(waves),
            "wave refused": bool(refusal),
        }

    outcomes = subject.on_ranks([mix.setup for mix in cluster.ranks], work)
    answered = sum(outcome is not None for outcome in outcomes)
    expect_equal("number of ranks that answered", expected=len(cluster.ranks), actual=answered)
    agreed = all(outcome == outcomes[0] for outcome in outcomes)
    expect(agreed, f"outcomes within {budgets} bytes", expected="the same on every rank", actual=outcomes)
