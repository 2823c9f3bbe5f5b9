"""Request mixes whose rows share prefixes, with observations of like work and budgets on the boundaries."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import get_args

from hypothesis import strategies as st

from ...reference import Model, Row, account
from ..law import Scope
from .cases import Budget, Cluster, Growth, Idle, Mix, Observation, Setup, Workload

_Strategy = Callable[[Scope], st.SearchStrategy[Mix]]

# Hypothesis shrinks towards the first entry of each of these, and repeats stand for weights.
_SOMETIMES = st.sampled_from([False, False, True])
_MODELS = st.builds(
    Model,
    st.sampled_from([8, 4, 64, 896]),
    st.sampled_from([4, 1, 7, 24, 48, 80]),
    st.sampled_from([32, 7, 1000]),
    st.sampled_from([2, 4]),
    st.sampled_from([1, 2, 4, 1]),
)
_SETUPS = st.builds(Setup, _MODELS, st.sampled_from([None, "grad", "no_grad"]), st.booleans())
_SINGLE_OUTPUTS = [Row((), hidden_states=True), Row((), labels=1), Row((), top_k=2), Row((), logits=True)]
_ALL_OUTPUTS = [
    row
    for labels in (0, 1, 3)
    for top_k in (None, 1, 5)
    for logits in (False, True)
    for hidden_states in (False, True)
    if (row := Row((), labels, top_k, logits, hidden_states)).active
]
_OUTPUTS = st.sampled_from(_SINGLE_OUTPUTS * 5 + _ALL_OUTPUTS)
_CHECKPOINTS = st.sampled_from([None, "a", "b"])
_TEMPERATURES = st.sampled_from([1.0, 0.7, 0.7, 2.0, 1e-6, 1e6])
_TOKENS = st.sampled_from([1, 2, 3, 0])
# Powers of two and their neighbours are where implementations keep their thresholds.
_LENGTHS = st.sampled_from([1, 2, 3, 1, 2, 4, 5, 7, 8, 9, 16, 17, 31, 63, 64, 127])
_LAYOUT_NAMES = ("mixed", "disjoint", "duplicate", "nested", "shared prompt", "mixed")
_LAYOUTS = st.sampled_from(_LAYOUT_NAMES)
# A split saves the most when rows share the least.
_SPLITTING_LAYOUTS = st.sampled_from((*_LAYOUT_NAMES, "disjoint", "disjoint", "shared prompt"))
_INDICES = st.sampled_from([0, 1, 2, 3, 5, 8])
# Bytes a token, as a multiple of H * d. An unmeasured plan is priced at 4 to 16 of these.
_RATES = st.sampled_from([80, 1000, 33.3, 80, 12345.6, 3, 0, 2**22])
_KEPT_SHARES = st.sampled_from([0.1, None, 0.0, 0.3, 0.1, 0.7, 1.0, 1.5])
_IDLE = st.builds(
    Idle,
    st.sampled_from([0, 1, 2, 3, 4, 7, -1, 40]),
    st.sampled_from([1, 1, 2, 3]),
    st.sampled_from([2, 5, 9, 64, 500, 8001, 10_000]),
    _SOMETIMES,
    _CHECKPOINTS,
)
_BUDGETS = st.builds(
    Budget,
    st.sampled_from([0, 1, 1, 1, 2, 3, 9]),
    st.sampled_from([0, -1, 1, 0, 0]),
    st.sampled_from([1, 2, 3, 4, 8, 9, 100]),
)


def _sequences(draw: st.DrawFn, splitting: bool) -> list[tuple[int, ...]]:
    layout = draw(_SPLITTING_LAYOUTS if splitting else _LAYOUTS)
    first = (draw(_TOKENS),) * draw(_LENGTHS)
    sequences, least = [first], 2 if splitting else 0
    for token, length, pick in draw(
        st.lists(st.tuples(_TOKENS, _LENGTHS, _INDICES), min_size=least, max_size=7)
    ):
        base, tail = sequences[pick % len(sequences)], (token,) * length
        options = {
            "duplicate": base,
            "disjoint": (len(sequences) % 7, *tail[1:]),
            "nested": base + tail[:9],
            "shared prompt": first + tail,
            "branch": base[: pick + 1] + tail[:3],
            "prefix": base[: 1 + len(base) // 2],
        }
        sequences.append(
            options.get(layout) or list(options.values())[(pick + token + length) % len(options)]
        )
    return sequences


def _rows(draw: st.DrawFn, splitting: bool) -> tuple[Row, ...]:
    """Most mixes vary only some traits between rows. Otherwise nothing would share a group or a profile."""
    common = replace(draw(_OUTPUTS), no_grad=draw(_SOMETIMES))
    vary_outputs, vary_grad, vary_checkpoint = draw(_SOMETIMES), draw(_SOMETIMES), draw(st.booleans())
    rows = [
        replace(
            draw(_OUTPUTS) if vary_outputs else common,
            tokens=tokens,
            no_grad=draw(st.booleans()) if vary_grad else common.no_grad,
            checkpoint=draw(_CHECKPOINTS) if vary_checkpoint else None,
        )
        for tokens in _sequences(draw, splitting)
    ]
    copies = draw(st.sampled_from([0, 0, 0, 0, 0, 7, 8, 17]))
    return (*rows, *[rows[0]] * copies)


def _observation(draw: st.DrawFn, model: Model, rows: Sequence[Row], splitting: bool = False) -> Observation:
    """The same kind of work, often much smaller, so that the call lies on either side of what is trusted."""
    which = draw(st.sampled_from(["one of each", "all", "first", "one of each", "half"]))
    one_of_each = list({replace(row, tokens=()): row for row in rows}.values())
    choices = {"one of each": one_of_each, "all": rows, "first": rows[:1], "half": rows[len(rows) // 2 :]}
    chosen = choices[which]
    cut = draw(st.sampled_from([None, 1, 2, 8, None]))
    observed = tuple(
        replace(row, tokens=row.tokens[:cut]) for row in chosen[:: draw(st.sampled_from([1, -1]))]
    )
    rate, share = draw(_RATES), draw(_KEPT_SHARES)
    if splitting:
        rate, share = max(rate, 80), min(share or 0.0, 0.3)
    return _measured(model, observed, rate, share)


def _measured(model: Model, rows: tuple[Row, ...], rate: float, kept_share: float | None) -> Observation:
    plan = account(model, rows)
    working_bytes = int(rate * model.hidden_size * model.dtype_bytes * plan.packed_tokens)
    peak_bytes = working_bytes + (plan.output_bytes if rate else 0)
    return Observation(rows, peak_bytes, None if kept_share is None else int(peak_bytes * kept_share))


@st.composite
def active_mixes(
    draw: st.DrawFn,
    scope: Scope,
    observations: Sequence[int] = (0, 1, 1, 1, 2, 2, 3),
    splitting: bool = False,
) -> Mix:
    """With `splitting`, there are rows to split and a forward retains little, so a split saves memory."""
    setup, rows, count = draw(_SETUPS), _rows(draw, splitting), draw(st.sampled_from(observations))
    return Mix(setup, tuple(_observation(draw, setup.model, rows, splitting) for _ in range(count)), rows)


def observed_mixes(scope: Scope) -> st.SearchStrategy[Mix]:
    return active_mixes(scope, observations=(1, 2, 2, 3, 4))


@st.composite
def _splitting_mixes(draw: st.DrawFn, scope: Scope) -> Mix:
    """Often one row and all rows were observed at one rate, so that every chunk has a trusted price."""
    mix = draw(active_mixes(scope, (1, 2), splitting=draw(st.sampled_from([True] * 7 + [False]))))
    if not draw(_SOMETIMES):
        return mix
    model, smallest = mix.setup.model, min(mix.rows, key=lambda row: len(row.tokens))
    sizes = ((smallest,), mix.rows)
    return replace(mix, lessons=tuple(_measured(model, rows, rate=80, kept_share=0.1) for rows in sizes))


@st.composite
def boundary_mixes(
    draw: st.DrawFn,
    scope: Scope,
    edges: Sequence[str | None] = (None, "size", "size", "sharing", None),
    steps: Sequence[int] = (0, 1, -1),
) -> Mix:
    """Often a call of 8 times the first observation's size or sharing, give or take one: there trust ends."""
    mix, edge, step = draw(observed_mixes(scope)), draw(st.sampled_from(edges)), draw(st.sampled_from(steps))
    if edge is None:
        return mix
    row = replace(mix.rows[0], tokens=mix.rows[0].tokens[:8])
    observation = _observation(draw, mix.setup.model, (row,))
    if edge == "sharing":
        return replace(mix, lessons=(observation,), rows=observation.rows * (8 + step))
    packed_tokens = 8 * account(mix.setup.model, observation.rows).packed_tokens + step
    completions = draw(st.sampled_from([3, 1, 2, 5]))
    prompt = (1,) * (packed_tokens - completions)
    rows = tuple(replace(row, tokens=(*prompt, token)) for token in range(completions))
    return replace(mix, lessons=(observation,), rows=rows)


def _adding(base: _Strategy, **fields: st.SearchStrategy[object]) -> _Strategy:
    def strategy(scope: Scope) -> st.SearchStrategy[Mix]:
        return st.builds(lambda mix, **drawn: replace(mix, **drawn), base(scope), **fields)

    return strategy


_SOME_IDLE = st.lists(_IDLE, min_size=1, max_size=3).map(tuple)
_ANY_IDLE = st.lists(_IDLE, max_size=2).map(tuple)
_WAVE_FIELDS = {
    "repeats": st.sampled_from([1, 2, 1, 3]),
    "item_size": st.sampled_from([1, 1, 2, 3]),
    "wave_rate_bytes": st.sampled_from([None, None, 100, 5000]),
}
_GROWTH = st.builds(
    Growth,
    st.sampled_from(get_args(Growth.__annotations__["how"])),
    _INDICES,
    st.builds(
        replace,
        _OUTPUTS,
        tokens=st.builds(lambda token, length: (token,) * length, _TOKENS, _LENGTHS),
        no_grad=_SOMETIMES,
        checkpoint=st.sampled_from([None, None, "a"]),
    ),
)

mixes = _adding(active_mixes, idle=_ANY_IDLE)
idle_mixes = _adding(observed_mixes, idle=_SOME_IDLE)
idle_calls = _adding(_splitting_mixes, idle=_SOME_IDLE, budget=_BUDGETS)
_idle_waves = _adding(idle_mixes, budget=_BUDGETS, **_WAVE_FIELDS)


@st.composite
def idle_waves(draw: st.DrawFn, scope: Scope) -> Mix:
    """Now and then a long run of tiny items, whose count sits where a wave's width may be rounded."""
    mix = draw(_idle_waves(scope))
    if count := draw(st.sampled_from([0] * 9 + [63, 64, 72])):
        rows = (replace(mix.rows[0], tokens=mix.rows[0].tokens[:1]),)
        observation = _observation(draw, mix.setup.model, rows)
        budget = replace(mix.budget or Budget(), width=100)
        return replace(mix, lessons=(observation,), rows=rows, budget=budget, repeats=count, item_size=1)
    return mix


@st.composite
def sampled_calls(draw: st.DrawFn, scope: Scope) -> Mix:
    """Rows at several temperatures. Some ask for entropy too, and some for nothing else.

    Only laws that need the feature "sampling" draw from here, since other planners have no such fields.
    """

    def sampled(row: Row) -> Row:
        bare = Row(row.tokens, no_grad=row.no_grad, checkpoint=row.checkpoint)
        row = draw(st.sampled_from([row, replace(row, entropy=True), replace(bare, entropy=True)]))
        return replace(row, temperature=draw(_TEMPERATURES))

    mix = draw(_splitting_mixes(scope))
    rows = tuple(map(sampled, mix.rows))
    lessons = (*mix.lessons, _observation(draw, mix.setup.model, rows, splitting=True))
    return replace(mix, lessons=lessons, rows=rows, idle=draw(_ANY_IDLE), budget=draw(_BUDGETS))


def _with_setup(mix: Mix, **changes: bool) -> Mix:
    return replace(mix, setup=replace(mix.setup, **changes))


def calls(scope: Scope) -> st.SearchStrategy[Mix]:
    either = _adding(lambda s: active_mixes(s) | _splitting_mixes(s), idle=_ANY_IDLE)
    base = _adding(either, budget=_BUDGETS, **_WAVE_FIELDS)(scope)
    return st.builds(_with_setup, base, free_layout=_SOMETIMES)


def free_layout_mixes(scope: Scope) -> st.SearchStrategy[Mix]:
    edges = ("size", None, "size", "sharing", "size")
    return st.builds(_with_setup, boundary_mixes(scope, edges, (0, 1, -1, -1)), free_layout=st.just(True))


@st.composite
def free_layout_waves(draw: st.DrawFn, scope: Scope) -> Mix:
    """Items that are groups with a shared prompt, where sharing less is an option."""
    mix = draw(boundary_mixes(scope, ("size", "size", "size", None), (1, 1, 0)))
    repeats, item_size = draw(_WAVE_FIELDS["repeats"]), draw(st.sampled_from([len(mix.rows), 2]))
    return replace(
        _with_setup(mix, free_layout=True), budget=draw(_BUDGETS), repeats=repeats, item_size=item_size
    )


@st.composite
def growing_mixes(draw: st.DrawFn, scope: Scope) -> Mix:
    """Often the starting call was itself observed, so that growth carries it out of what is trusted."""
    mix = draw(active_mixes(scope) | boundary_mixes(scope))
    if draw(st.sampled_from([False, True, True])):
        mix = replace(mix, rows=mix.lessons[0].rows if mix.lessons else mix.rows)
    growth = tuple(draw(st.lists(_GROWTH, min_size=1, max_size=4)) + draw(st.lists(_GROWTH, max_size=4)))
    return replace(_with_setup(mix, one_layer_recompute=draw(st.booleans())), growth=growth)


@st.composite
def reordered_calls(draw: st.DrawFn, scope: Scope) -> Mix:
    mix = draw(_splitting_mixes(scope))
    indices = range(len(mix.rows))
    turn = draw(_INDICES) % len(indices)
    order = [*indices[turn:], *indices[:turn]]
    if not turn or draw(st.sampled_from([True, False, True])):
        order.reverse()
    if len(order) <= 8 and draw(st.booleans()):
        order = draw(st.permutations(order))
    return replace(mix, budget=draw(_BUDGETS), order=tuple(order))


@st.composite
def clusters(draw: st.DrawFn, scope: Scope) -> Cluster:
    first = draw(calls(scope))
    others = draw(st.lists(calls(scope), min_size=1, max_size=2))
    # All ranks run one model. The drawn tokens and top-k fit any of them.
    ranks = (first, *(replace(mix, setup=first.setup) for mix in others))
    if draw(st.sampled_from([False, True, True, True])):
        # Room for every item, so that ranks run to their ends.
        ranks = tuple(replace(mix, budget=Budget(width=100)) for mix in ranks)
    some_rank = st.sampled_from([*[()] * 5, *((rank,) for rank in range(len(ranks)))])
    return Cluster(ranks, starved=draw(some_rank), idle=draw(some_rank))


# The strategies below make few draws, because drawing takes longer than their laws do.
_FEW_SETUPS = st.sampled_from(
    [
        Setup(Model(*shape, tp))
        for shape in ((8, 4, 32, 2), (4, 1, 7, 4), (64, 7, 1000, 4), (896, 24, 151_936, 2))
        for tp in (1, 1, 2, 4)
    ]
)
_KINDS = st.sampled_from(
    [
        replace(row, tokens=(1,), no_grad=no_grad)
        for row in _SINGLE_OUTPUTS * 5 + _ALL_OUTPUTS
        for no_grad in (False, True)
    ]
)
_OBSERVED_LENGTHS = st.lists(st.sampled_from([1, 3, 16, 50, 256]), min_size=1, max_size=3)
_ITEM_TOKENS = [(1,), (2, 2), (1, 1, 1), (1, 1, 2), (3,) * 8, (0,)]
_BRIEF_ITEMS = st.sampled_from([items for count in (2, 3) for items in product(_ITEM_TOKENS, repeat=count)])


@st.composite
def workloads(draw: st.DrawFn, scope: Scope) -> Workload:
    """Priced below, between and above what was observed, out to where trust may end."""
    setup, kind = draw(_FEW_SETUPS), draw(_KINDS)
    token_bytes = int(Workload.usual_token_bytes(setup, kind) * draw(st.sampled_from([1, 0.05, 0.4, 1.7, 4])))
    retained_share = 0 if kind.no_grad else draw(st.sampled_from([0.5, 0.05, 0.9, 1]))
    observed = draw(_OBSERVED_LENGTHS)
    low, high = min(observed), max(observed)
    priced = sorted({1, (low + high) // 2, high + 1, 2 * high, 4 * high, 8 * high})
    return Workload(
        setup,
        kind,
        token_bytes,
        int(token_bytes * retained_share),
        tuple(length * setup.model.tp for length in observed),
        tuple(length * setup.model.tp for length in priced),
        retained_observed=not draw(_SOMETIMES),
    )


@st.composite
def brief_waves(draw: st.DrawFn, scope: Scope) -> Mix:
    """Two to six short items, some with a common prefix, of which either the budget or trust ends a wave."""
    setup, kind = draw(_FEW_SETUPS), draw(_KINDS)
    rows = [replace(kind, tokens=tokens) for tokens in draw(_BRIEF_ITEMS)]
    if draw(_SOMETIMES):
        rows[-1] = replace(draw(_KINDS), tokens=rows[-1].tokens)
    observed = tuple(rows[: draw(st.sampled_from([1, 3, 1, 2, 0]))])
    lessons = (Observation(observed, 10**5 * sum(len(row.tokens) for row in observed)),) if observed else ()
    return Mix(
        setup,
        lessons,
        tuple(rows),
        budget=Budget(0, draw(st.sampled_from([0, -1, 0])), draw(st.sampled_from([2, 3, 4, 100]))),
        repeats=draw(st.sampled_from([1, 2, 2])),
    )
