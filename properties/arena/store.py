"""Laws about slots, extents and addresses."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

from ...reference import Extent
from ..expect import expect, expect_equal
from ..law import law
from ..trace import trace
from .cases import Add, Compact, History, Reload, Remove, Reserve
from .probe import batch_of, expect_oracle_rows, probes_of
from .protocol import ArenaSubject, Slot
from .run import DEFERRALS, HistoryRun
from .strategies import crowded_histories

history_law = partial(law, case_type=History, strategy=crowded_histories, deferrals=DEFERRALS)


@history_law("arena.offsets-non-negative", "No slot's offset is ever negative.", needs=["layout"])
def offsets_non_negative(subject: ArenaSubject, history: History) -> None:
    run = HistoryRun(subject, history)
    for _ in run:
        for index, slot in enumerate(run.layout().slots):
            for name in ("state_offset", "arc_offset"):
                offset = getattr(slot.extent, name)
                expect(offset >= 0, f"{name} of slot {index}", expected="0 or more", actual=offset)


@history_law(
    "arena.free-slots-empty",
    "A slot that is not live holds the one empty descriptor.",
    needs=["layout"],
)
def free_slots_empty(subject: ArenaSubject, history: History) -> None:
    run = HistoryRun(subject, history)
    for _ in run:
        live_ids = {model.id for model in run.live}
        for index, slot in enumerate(run.layout().slots):
            if index not in live_ids:
                expect_equal(f"free slot {index}", expected=Slot(False, 0.0, Extent()), actual=slot)


def _live_extents(run: HistoryRun) -> Iterator[Extent]:
    slots = run.layout().slots
    for model in run.live:
        listed = 0 <= model.id < len(slots) and slots[model.id].live
        expect(listed, f"the slot of {model}", expected="a live slot", actual=slots[model.id : model.id + 1])
        extent = slots[model.id].extent
        # Empty extents are disjoint and gapless wherever they lie.
        sized = bool(extent.state_count or extent.arc_count) or not any(model.phrases.phrases)
        expect(sized, f"the extent of {model}", expected="a state or an arc", actual=extent)
        yield extent


@history_law("arena.extents-in-bounds", "Live extents are disjoint and inside the store.", needs=["layout"])
def extents_in_bounds(subject: ArenaSubject, history: History) -> None:
    run = HistoryRun(subject, history)
    for _ in run:
        layout, extents = run.layout(), list(_live_extents(run))
        for store, capacity, spans in (
            ("state", layout.state_capacity, [(e.state_offset, e.state_count) for e in extents]),
            ("arc", layout.arc_capacity, [(e.arc_offset, e.arc_count) for e in extents]),
        ):
            ranges = sorted((offset, offset + count) for offset, count in spans if count)
            edges = [0, *(edge for span in ranges for edge in span), capacity]
            ordered = all(low <= high for low, high in pairwise(edges))
            expect(ordered, f"{store} extents", expected=f"disjoint, within 0..{capacity}", actual=ranges)


@history_law(
    "arena.layout-matches-oracle",
    "Once compacted, extents are gapless and in order of arrival.",
    needs=["layout"],
)
def layout_matches_oracle(subject: ArenaSubject, history: History) -> None:
    run = HistoryRun(subject, replace(history, steps=(*history.steps, Compact())))
    for step in run:
        if isinstance(step, Compact) or not run.has("compact"):
            for model, extent in zip(run.live, _live_extents(run), strict=True):
                expect_equal(f"extent of {model}", expected=run.store.extent(model.id), actual=extent)


@history_law("arena.slot-reuse", "A freed id is reused, scores as its new model, and is never live twice.")
def slot_reuse(subject: ArenaSubject, history: History) -> None:
    run, issued = HistoryRun(subject, history), set[int]()
    for step in run:
        rule = "a freed id if there is one, else a new one"
        expect(run.misissued is None, "the id issued", expected=rule, actual=run.misissued)
        if isinstance(step, Add) and (run.live[-1].id in issued or not history.watch):
            probes = probes_of(run, run.live[-1:])
            expect_oracle_rows(run, probes, run.arena.advance(batch_of(probes, run.eos_id)))
        issued.update(model.id for model in run.live)


@history_law("arena.has-models", "`has_models()` is true exactly while a model is live.")
def has_models(subject: ArenaSubject, history: History) -> None:
    emptying = (Remove(),) * sum(isinstance(step, Add) for step in history.steps)
    run = HistoryRun(subject, replace(history, steps=history.steps + emptying, watch=True))
    expect_equal("has_models() of a new arena", expected=False, actual=run.arena.has_models())
    for _ in run:
        what = f"has_models() with {len(run.live)} live" + (", all removed" if not run.live else "")
        expect_equal(what, expected=bool(run.live), actual=run.arena.has_models())


@history_law(
    "arena.callbacks-on-move", "Callbacks fire exactly when an address changed.", needs=["addresses"]
)
def callbacks_on_move(subject: ArenaSubject, history: History) -> None:
    run = HistoryRun(subject, replace(history, watch=True))

    def visible() -> object:
        return run.addresses(), run.layout() if run.has("layout") else None

    seen: list[object] = []
    run.on_move = lambda: seen.append(visible())
    before = run.addresses()
    for step in run:
        after = run.addresses()
        if not isinstance(step, Reload):
            moved = after != before
            what = f"callbacks when {'an' if moved else 'no'} address changed"
            expect_equal(what, expected=int(moved), actual=len(seen))
            kept = not (moved and isinstance(step, Remove | Compact))
            expect(kept, "addresses after a removal or compaction", expected="the same", actual="others")
            if moved and isinstance(step, Add | Reserve):
                finished = seen == [visible()]
                expect(
                    finished, "the arena as the callback saw it", expected="changed in full", actual="half"
                )
        before = after
        seen.clear()


def _exact_reserve(subject: ArenaSubject, history: History) -> Reserve:
    """The most that is ever live at once, with nothing to spare, so that gaps must be reclaimed."""
    run, peaks = HistoryRun(subject, history), [(0, 0, 0)]
    for _ in run:
        extents = [run.store.extent(model.id) for model in run.live]
        peaks.append((len(extents), sum(e.state_count for e in extents), sum(e.arc_count for e in extents)))
    return Reserve(*map(max, zip(*peaks, strict=True)))


@history_law(
    "arena.reserve-holds",
    "Within the reserve no address changes, under any churn.",
    needs=["reserve", "addresses"],
)
def reserve_holds(subject: ArenaSubject, history: History) -> None:
    steps = history.without_refusals().steps
    churn = tuple(Compact() if isinstance(step, Reserve | Reload) else step for step in steps)
    history = replace(history, steps=churn, watch=True)
    reserve, run = _exact_reserve(subject, history), HistoryRun(subject, history)
    run.apply(reserve)
    addresses = run.addresses()
    for _ in run:
        kept = addresses == run.addresses()
        expect(kept, f"addresses after `{reserve}`", expected="the same", actual="others")


GRAPH_ROWS = 16


@history_law(
    "arena.graph-replay-current",
    "A CUDA graph captured earlier sees every later add, removal and compaction.",
    needs=["graphs"],
)
def graph_replay_current(subject: ArenaSubject, history: History) -> None:
    run = HistoryRun(subject, replace(history, watch=True))
    graphs = [run.arena.capture(GRAPH_ROWS, run.eos_id)]
    # Like a decoder, the law captures again only when the callback tells it to.
    run.on_move = graphs.clear
    for step in run:
        if isinstance(step, Reload) or not graphs:
            graphs[:] = [run.arena.capture(GRAPH_ROWS, run.eos_id)]
        else:
            trace.mark("replay of an older graph")
        probes = (probes_of(run)[::-1] * GRAPH_ROWS)[:GRAPH_ROWS]
        if probes:
            expect_oracle_rows(run, probes, graphs[0](batch_of(probes, run.eos_id)))
