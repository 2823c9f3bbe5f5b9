"""The strategies reach the states in which faults hide, and their cases survive JSON."""

from functools import cache

import pytest

from bystander.harness.core.commands.check import check
from bystander.harness.core.commands.planning import Selection
from bystander.harness.core.engine.codec import decode, encode
from bystander.harness.core.engine.records import Settings
from bystander.harness.core.resolving import resolve
from bystander.properties import LAWS, Scope
from bystander.properties.arena.cases import Add, Compact, Refuse, Reload, Remove, Reserve
from bystander.properties.planner.cases import Inactive
from bystander.reference import Tree


@pytest.fixture(scope="module")
def examples(drawn):
    return cache(drawn)


def share(cases, condition):
    return sum(bool(condition(case)) for case in cases) / len(cases)


@pytest.mark.parametrize("law", [law.id for law in LAWS.values() if law.part in ("arena", "planner")])
def test_cases_round_trip_through_json_and_can_be_read(law, drawn):
    for case in drawn(law, 10):
        assert decode(LAWS[law].case_type, encode(case)) == case
        assert all(case.lines())


def test_a_seed_fixes_the_cases_even_under_ci(monkeypatch, drawn):
    monkeypatch.setenv("CI", "true")
    first, again, other = (drawn("arena.slot-reuse", 10, seed=seed) for seed in "112")
    assert first == again != other


@pytest.mark.parametrize(
    ("law", "backend", "least_shares"),
    [
        (
            "arena.extents-in-bounds",
            "torch",
            {"front removal": 0.3, "slot reuse": 0.3, "growth": 0.6, "reload": 0.1},
        ),
        ("arena.refusal-changes-nothing", "torch", {"refusal": 0.5}),
        ("arena.step-reads-text", "torch", {"batch of more than 64 texts": 0.1}),
        ("arena.alphas-follow-ids", "torch", {"slot reuse": 0.1}),
        ("tree.abandoned-match-nets-zero", "torch", {"abandoned match": 0.5}),
        ("tree.unspoken-phrase-inert", "torch", {"unspoken phrase": 0.3}),
        ("planner.inactive-split-free", "art", {"split": 0.3, "refusal": 0.1}),
        ("planner.inactive-split-free", "fitted", {"split": 0.3, "refusal": 0.1}),
        ("planner.temperature-free", "fitted", {"split": 0.3}),
        ("planner.inactive-wave-free", "fitted", {"wave of several items": 0.3}),
        ("planner.wave-is-widest", "fitted", {"wave of several items": 0.5}),
        ("planner.trusted-price-tight", "fitted", {"trusted beyond what was observed": 0.9}),
        ("planner.all-active-identical", "art", {"untrusted after observing": 0.1}),
        ("planner.ranks-agree", "fitted", {"rank that ran out": 0.1, "refusal": 0.1}),
    ],
)
def test_hard_states_are_reached(law, backend, least_shares, serially, cleanup):
    selection = Selection([law], backends=[backend])
    (result,) = check([resolve("builtin", cleanup)], selection, Settings(seed=1), serially).results
    shares = {state: result.reached.get(state, 0) / result.examples for state in least_shares}
    assert all(shares[state] >= least for state, least in least_shares.items()), shares


def test_histories_hold_every_kind_of_step(examples):
    for kind in (Add, Remove, Compact, Reserve, Refuse, Reload):
        assert (
            share(examples("arena.slot-reuse"), lambda h, k=kind: any(isinstance(s, k) for s in h.steps))
            > 0.15
        )


def test_phrases_overlap(examples):
    adds = [
        step
        for history in examples("arena.scores-match-oracle")
        for step in history.steps
        if isinstance(step, Add)
    ]
    trees = [Tree(add.phrases.phrases[:6], 1) for add in adds]
    assert share(trees, lambda tree: any(len(tree.fail(node)) > 1 for node in tree.nodes)) > 0.2
    assert share(trees, lambda tree: any(p[:-1] in tree.strengths for p in tree.nodes if p)) > 0.2
    assert {add.phrases.scoring for add in adds} == {"exact", "nemo"}


def test_vocabulary_sizes_can_be_forced(examples):
    histories = examples("arena.scores-match-oracle", 20, Scope(vocab_sizes=(51_865,)))
    assert {history.vocab_size for history in histories} == {51_865}
    lists = [step.phrases.phrases for history in histories for step in history.steps if isinstance(step, Add)]
    assert {0, 32_767, 32_768, 51_864} <= {
        token for phrases in lists for phrase in phrases for token in phrase
    }


def test_sampled_calls_hold_entropy_alone_and_one_prefix_at_two_temperatures(examples):
    mixes = examples("planner.entropy-counted", 60)
    assert share(mixes, lambda mix: any(row.kind == "entropy" for row in mix.rows)) > 0.3
    assert share(mixes, lambda mix: any(row.kind.endswith("+entropy") for row in mix.rows)) > 0.3

    def shared(mix):
        return len({(r.tokens[0], r.temperature) for r in mix.rows}) > len({r.tokens[0] for r in mix.rows})

    assert share(mixes, shared) > 0.3


def test_mixes_cover_outputs_modes_and_layouts(examples):
    mixes = examples("planner.accounting-matches-oracle", 400)
    rows = [row for mix in mixes for row in mix.with_idle(mix.rows, Inactive.LONG)]
    assert len({(row.labels > 0, row.top_k is None, row.logits, row.hidden_states) for row in rows}) == 16
    assert len({(row.no_grad, row.checkpoint) for row in rows}) == 6
    assert {row.labels for row in rows} == {0, 1, 3}
    assert max(len(row.tokens) for row in rows if not row.active) == 10_000
    assert {mix.setup.model.tp for mix in mixes} == {1, 2, 4}
    assert share(mixes, lambda mix: mix.setup.labels_all_ignored and mix.rows[0].labels) > 0.1
    for end in (0, -1):
        assert share(mixes, lambda mix, end=end: not mix.with_idle(mix.rows, Inactive.LONG)[end].active) > 0.1

    def some_pair(relation):
        return share(
            mixes, lambda m: any(relation(a.tokens, b.tokens) for a in m.rows for b in m.rows if a is not b)
        )

    assert some_pair(lambda a, b: a == b) > 0.1
    assert some_pair(lambda a, b: a[0] != b[0]) > 0.1
    assert some_pair(lambda a, b: a != b and a == b[: len(a)]) > 0.1
    assert some_pair(lambda a, b: a[0] == b[0] and any(x != y for x, y in zip(a, b, strict=False))) > 0.1
