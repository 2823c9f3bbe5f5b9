"""Laws about waves, on one rank and on several."""

from ...reference import split_bytes
from ..expect import expect
from ..law import law
from ..trace import trace
from .cases import Cluster, Mix
from .protocol import Planner, PlannerSubject, Refused
from .run import run_waves, taught, teach, try_admit, wave_budget
from .strategies import clusters, free_layout_waves


@law(
    "planner.wave-runs-as-priced",
    "Whatever layout a wave is given, it costs no more than was stated for it.",
    Mix,
    free_layout_waves,
    needs=["waves"],
    effort=0.6,
)
def wave_runs_as_priced(subject: PlannerSubject, mix: Mix) -> None:
    planner = taught(subject, mix)
    for wave in run_waves(planner, mix, mix.items(None), wave_budget(planner, mix)).waves:
        what, built_bytes = (
            f"required_bytes of the wave of items {list(wave.indices)}",
            split_bytes(wave.prices),
        )
        covered = wave.required_bytes >= built_bytes
        expect(covered, what, expected=f"at least the {built_bytes} built", actual=wave.required_bytes)


@law(
    "planner.ranks-agree",
    "Ranks agree on the wave count and on refusal.",
    Cluster,
    clusters,
    needs=["ranks", "waves"],
    effort=0.3,
)
def ranks_agree(subject: PlannerSubject, cluster: Cluster) -> None:
    budgets = [
        0 if rank in cluster.starved else wave_budget(taught(subject, mix), mix)
        for rank, mix in enumerate(cluster.ranks)
    ]

    def work(rank: int, planner: Planner) -> dict[str, object]:
        mix = cluster.ranks[rank]
        items = [item for item in mix.items(long=False) if rank not in cluster.idle or not item[0].active]
        first = try_admit(teach(planner, mix), items[0] if items else [], budgets[rank])
        waves, refusal = run_waves(planner, mix, items, budgets[rank])
        trace.mark("rank that ran out", any(not wave.indices for wave in waves))
        return {
            "call refused": isinstance(first, Refused),
            "waves": len(waves),
            "wave refused": bool(refusal),
        }

    outcomes = subject.on_ranks([mix.setup for mix in cluster.ranks], work)
    agreed = all(outcome == outcomes[0] for outcome in outcomes)
    expect(agreed, f"outcomes within {budgets} bytes", expected="the same on every rank", actual=outcomes)
