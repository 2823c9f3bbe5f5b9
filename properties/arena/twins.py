"""Laws that hold an arena beside a twin that was spared some of its steps."""

from collections.abc import Sequence

from ..expect import expect_equal
from ..law import law
from ..trace import trace
from .cases import Add, Compact, History, Refuse, Reload, Remove, Step
from .probe import batch_of, expect_same_tables, probes_of
from .protocol import ArenaSubject
from .run import PLAIN, HistoryRun
from .strategies import refusing_histories, reloading_histories

# Damage to the bookkeeping may show only in what a later call does.
_AFTERWARDS: tuple[Step, ...] = (PLAIN, PLAIN, Remove(), PLAIN, Compact())


def _expect_alike(run: HistoryRun, twin: HistoryRun, *, layouts: bool, rows: bool) -> None:
    expect_equal("live ids", expected=[m.id for m in twin.live], actual=[m.id for m in run.live])
    expect_equal("has_models()", expected=twin.arena.has_models(), actual=run.arena.has_models())
    if layouts and run.has("layout"):
        slots = [{i: slot for i, slot in enumerate(r.layout().slots) if slot.live} for r in (twin, run)]
        expect_equal("live slots", expected=slots[0], actual=slots[1])
    if rows and (probes := probes_of(twin)):
        batch = batch_of(probes, run.eos_id)
        expect_same_tables(probes, expected=twin.arena.advance(batch), actual=run.arena.advance(batch))


def _storage(run: HistoryRun) -> Sequence[object]:
    addresses = run.addresses() if run.has("addresses") else None
    return addresses, run.layout() if run.has("layout") else None


@law(
    "arena.refusal-changes-nothing",
    "A refused call (bad id, bad alpha, wrong vocabulary, full) leaves no trace.",
    History,
    refusing_histories,
)
def refusal_changes_nothing(subject: ArenaSubject, history: History) -> None:
    run, twin = HistoryRun(subject, history), HistoryRun(subject, history)
    moves: list[None] = []
    run.on_move = lambda: moves.append(None)
    steps = history.steps + _AFTERWARDS
    for number, step in enumerate(steps, 1):
        trace.at_step(number)
        before = (len(moves), *_storage(run))
        run.apply(step)
        valid_part = step.valid_part() if isinstance(step, Refuse) else ()
        for accepted in valid_part if run.refused else (step,):
            twin.apply(accepted)
        if run.refused and not valid_part:
            after = (len(moves), *_storage(run))
            if not isinstance(step, Refuse):
                # A full arena may close its gaps before it gives up, so only the twin can judge its layout.
                after = (*after[:2], before[2])
                run.apply(Compact())
                twin.apply(Compact())
            for name, old, new in zip(("callbacks", "addresses", "layout"), before, after, strict=True):
                expect_equal(f"{name} after the refusal", expected=old, actual=new)
        _expect_alike(run, twin, layouts=True, rows=run.refused or number == len(steps))


@law(
    "arena.state-dict-round-trip",
    "A loaded arena, grown or not, behaves like the saved one, later adds included.",
    History,
    reloading_histories,
    needs=["state-dict"],
)
def state_dict_round_trip(subject: ArenaSubject, history: History) -> None:
    run, twin = HistoryRun(subject, history), HistoryRun(subject, history)
    loaded = False
    for number, step in enumerate(history.steps + _AFTERWARDS, 1):
        trace.at_step(number)
        run.apply(step)
        if isinstance(step, Reload):
            loaded = True
        else:
            twin.apply(step)
        if loaded:
            # Capacities may differ, and with them the moment at which gaps are closed.
            _expect_alike(run, twin, layouts=isinstance(step, Compact), rows=isinstance(step, Add | Reload))
    _expect_alike(run, twin, layouts=True, rows=loaded)
