"""Laws about the rows that an arena returns."""

import math
import struct
from array import array
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ..expect import expect_equal, expect_same_row
from .cases import Form, History
from .probe import Probe, batch_of, expect_oracle_rows, expect_same_tables, probes_of, rows_of
from .protocol import ArenaSubject, Batch, Table
from .run import PLAIN, HistoryRun
from .store import history_law
from .strategies import formed_histories, histories, negative_histories

# Each is exact in float16 and bfloat16. Adding +0.0 would turn -0.0 into +0.0, and so shows a needless write.
_LOGITS = (-0.0, 1.5, -3.25, 0.0078125, 96.0, -math.inf, 0.0)


def _logits(rows: int, vocab_size: int) -> list["array[float]"]:
    cycle = array("f", _LOGITS) * (vocab_size // len(_LOGITS) + 2)
    return [cycle[row % len(_LOGITS) :][:vocab_size] for row in range(rows)]


@history_law(
    "arena.survivors-unchanged",
    "Add, remove, compact and growth leave every other model's scores and next states bit-identical.",
)
def survivors_unchanged(subject: ArenaSubject, history: History) -> None:
    run = HistoryRun(subject, replace(history, watch=True))
    first: dict[tuple[int, tuple[int, ...]], tuple[Sequence[float], Sequence[int]]] = {}
    for _ in run:
        if probes := probes_of(run):
            batch = batch_of(probes, run.eos_id)
            table = run.arena.advance(batch)
            rows = zip(probes, rows_of(table, batch, history.vocab_size), strict=True)
            before = [first.setdefault((probe.model.step, probe.node), row) for probe, row in rows]
            expect_same_tables(probes, expected=Table(*zip(*before, strict=True)), actual=table)


@history_law(
    "arena.scores-match-oracle",
    "Every live row equals the oracle's, bit for bit.",
    strategy=histories,
    kernel=True,
)
def scores_match_oracle(subject: ArenaSubject, history: History) -> None:
    run = HistoryRun(subject, history)
    for _ in run:
        if probes := probes_of(run):
            expect_oracle_rows(run, probes, run.arena.advance(batch_of(probes, run.eos_id)))


@history_law(
    "arena.backends-agree",
    "Torch and Triton give the same bits, for any strides and integer width.",
    strategy=formed_histories,
    needs=["twin"],
    kernel=True,
)
def backends_agree(subject: ArenaSubject, history: History) -> None:
    run = HistoryRun(subject, history)
    for _ in run:
        # Python's indexing takes the second of these for slot 0, where a kernel sees a negative id.
        no_model = [-1, -len(run.layout().slots)] if run.has("layout") else [-1]
        rows = [(str(probe), probe.state, probe.model.id) for probe in probes_of(run)]
        rows += [(f"id {model_id}", 0, model_id) for model_id in no_model]
        # Widening a narrow input copies it, which hides its stride. So half the rows stay int64.
        for part, form in ((rows[::2], replace(run.form, bits=Form().bits)), (rows[1::2], run.form)):
            if part:
                names, states, model_ids = zip(*part, strict=True)
                batch = Batch(states, model_ids, run.eos_id, form)
                expect_same_tables(
                    names, expected=run.arena.advance_twin(batch), actual=run.arena.advance(batch)
                )


def _round_to(dtype: str, value: float) -> float:
    """Round a float32 to the nearest value of `dtype`, ties to even."""
    if dtype == "float32" or not math.isfinite(value):
        return value
    if dtype == "float16":
        overflows = abs(value) >= 65520
        return math.copysign(math.inf, value) if overflows else struct.unpack("e", struct.pack("e", value))[0]
    (bits,) = struct.unpack("I", struct.pack("f", value))
    return struct.unpack("f", struct.pack("I", (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000))[0]


def _expect_boosted(run: HistoryRun, probes: Sequence[Probe], dtype: str) -> None:
    batch = batch_of(probes, run.eos_id)._replace(form=run.form)
    before, dense = _logits(len(probes), run.history.vocab_size), run.advance_cheaply(batch)
    after = run.arena.boost(before, batch, dtype)
    for probe, logits, scores, boosted in zip(probes, before, dense.scores, after, strict=True):
        sums = array("f", map(float.__add__, logits, scores))
        rounded = {value: _round_to(dtype, value) for value in set(sums) if value == value and value}
        # Which NaN comes of inf - inf differs between processors, so any will do.
        expected = [rounded.get(value, value) if value == value else math.nan for value in sums]
        actual = [value if value == value else math.nan for value in boosted]
        expect_same_row(f"{dtype} logit of {probe}", expected=expected, actual=actual)


def _expect_stepped(run: HistoryRun, probes: Sequence[Probe]) -> None:
    """Each probe tries the vocabulary's last token, and some of its list's."""
    dense, last = run.advance_cheaply(batch_of(probes)), run.history.vocab_size - 1
    moves = [
        (probe, token, next_states[token])
        for probe, next_states in zip(probes, dense.next_states, strict=True)
        for token in sorted({last, *(node[-1] for node in list(probe.model.states)[1:9])})
    ]
    movers, tokens, _ = zip(*moves, strict=True)
    states = run.arena.step(tokens, batch_of(movers)._replace(form=run.form))
    for (probe, token, expected), actual in zip(moves, states, strict=True):
        expect_equal(f"step of {probe} on token {token}", expected=expected, actual=actual)


@history_law(
    "arena.fused-matches-dense",
    "`boost_` and `step` equal what `advance` implies (half precision: add in float32, round once).",
    strategy=formed_histories,
    needs=["fused"],
    kernel=True,
)
def fused_matches_dense(subject: ArenaSubject, history: History) -> None:
    run = HistoryRun(subject, history)
    for _ in run:
        if probes := probes_of(run):
            for turn, dtype in enumerate(("float32", "bfloat16", "float16")):
                _expect_boosted(run, probes[turn::3] or probes[-1:], dtype)
            _expect_stepped(run, probes)


def _expect_inert(run: HistoryRun, rows: Sequence[tuple[int, int]], when: str = "") -> None:
    """These (state, id) rows give +0.0 and -1, and change nothing for a live row beside them."""
    vocab_size, neighbours = run.history.vocab_size, probes_of(run)[-1:]
    beside = batch_of(neighbours, run.eos_id)
    states, model_ids = zip(*rows, strict=True)
    batch = Batch([*states, *beside.states], [*model_ids, *beside.model_ids], run.eos_id)
    names = [f"id {model_id} in state {state}{when}" for state, model_id in rows]
    alone = run.advance_cheaply(beside) if neighbours else Table([], [])
    zeros, nowhere = array("f", [0.0]) * vocab_size, array("q", [-1]) * vocab_size
    expected = Table([*[zeros] * len(rows), *alone.scores], [*[nowhere] * len(rows), *alone.next_states])
    expect_same_tables([*names, *neighbours], expected=expected, actual=run.arena.advance(batch))
    if run.has("fused"):
        batch, logits = Batch(states, model_ids, run.eos_id), _logits(len(rows), vocab_size)
        after = zip(
            run.arena.boost(logits, batch, "float32"), run.arena.step([0] * len(rows), batch), strict=True
        )
        for name, before, (boosted, state) in zip(names, logits, after, strict=True):
            expect_same_row(f"logit of {name} after boost_", expected=before, actual=boosted)
            expect_equal(f"step of {name}", expected=-1, actual=state)


@history_law(
    "arena.sentinel-rows-zero",
    "Id -1 gives +0.0 and next state -1, for any state, whatever other models hold; "
    "`boost_` leaves the row's bits.",
    strategy=negative_histories,
    kernel=True,
)
def sentinel_rows_zero(subject: ArenaSubject, history: History) -> None:
    run = HistoryRun(subject, history)
    rows = [(0, -1), (-1, -1), (1, -1)]
    for _ in run:
        _expect_inert(run, rows)
    # Enough offers to fill the table, even if it must double first: id -1 is apt to read its last slot.
    slots = len(run.layout().slots) if run.has("layout") else len(run.live) + 2
    tree = run.build(PLAIN.phrases).tree
    for offer in range(min(slots - len(run.live) or slots, 128)):
        with suppress(ValueError):
            run.arena.add(tree, (math.inf, math.nan)[offer % 2])
    _expect_inert(run, [(0, -1), (2**31, -1), (-(2**63), -1)], ", once alphas of inf and nan were offered")


@history_law(
    "arena.dead-ids-fail-closed",
    "Any other id that is not live, or a state outside its tree, acts like id -1 and the call ends.",
    strategy=histories,
    kernel=True,
)
def dead_ids_fail_closed(subject: ArenaSubject, history: History) -> None:
    run = HistoryRun(subject, history)
    for _ in run:
        probes_of(run)
        slots = len(run.layout().slots) if run.has("layout") else 0
        live_ids = {model.id for model in run.live}
        near = [(0, model_id) for model_id in sorted({*run.store.freed_ids, len(live_ids), slots} - live_ids)]
        near += [(max(model.states.values()) + 1, model.id) for model in run.live]
        # The large values wrap onto live ones if they are cut to 32 bits.
        far = [(0, -2), (0, -slots - 2), (0, 2**63 - 1)]
        for model in run.live[-1:]:
            far += [(-1, model.id), (0, 2**32 + model.id), (2**32, model.id), (-(2**63), model.id)]
        _expect_inert(run, near)
        _expect_inert(run, far if history.watch else far[-3:-1])
