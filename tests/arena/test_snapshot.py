"""Saving and loading."""

import io
import math

import pytest
import torch

from bystander.accelerated import ArenaFullError, BiasingArena, BoostingTree

TREES = [
    BoostingTree.from_token_ids([[1, 2, 3], [4, 1]], 5),
    BoostingTree.from_token_ids([[2, 3], [3, 4], [2, 1]], 5, scoring="nemo", unk_score=-0.5),
    BoostingTree.from_token_ids([], 5),
]


@pytest.fixture
def saved():
    return fill(BiasingArena(5))


def fill(arena):
    """Leaves a free id, a hole, and ids out of their order of arrival."""
    for tree in TREES + TREES:
        arena.add_model(tree, alpha=0.3)
    for model_id in (0, 3):
        arena.remove_model(model_id)
    arena.add_model(TREES[0], alpha=-2.0)
    return arena


def behaviour(arena):
    ids, states = torch.cartesian_prod(torch.arange(9), torch.arange(7)).unbind(1)
    scores, next_states = arena.advance(states, ids, eos_id=0)
    return scores.view(torch.int32).tolist(), next_states.tolist()


@pytest.mark.parametrize("occupants", [0, 1, 30])
def test_a_loaded_arena_behaves_like_the_saved_one(saved, occupants):
    file = io.BytesIO()
    torch.save(saved.state_dict(), file)
    file.seek(0)
    loaded = BiasingArena(5)
    for _ in range(occupants):
        loaded.add_model(TREES[1])
    moves = []
    loaded.reallocation_callbacks.append(lambda: moves.append(behaviour(loaded)))
    loaded.load_state_dict(torch.load(file, weights_only=True))
    assert moves == ([] if occupants == 30 else [behaviour(saved)])
    saved.compact()
    assert loaded.layout().slots[:6] == saved.layout().slots[:6]
    assert (
        [loaded.add_model(tree) for tree in TREES] == [saved.add_model(tree) for tree in TREES] == [3, 6, 7]
    )
    assert behaviour(loaded) == behaviour(saved)


def test_the_reserve_belongs_to_the_arena_that_loads(saved):
    loaded = BiasingArena(5)
    loaded.reserve(states=500)
    saved.reserve(arcs=500)
    loaded.load_state_dict(saved.state_dict())
    assert loaded.layout().state_capacity == 500
    assert loaded.layout().arc_capacity < 500


def test_an_empty_snapshot_empties_an_arena(saved):
    saved.load_state_dict(BiasingArena(5).state_dict())
    assert not saved.has_models()
    assert behaviour(saved) == behaviour(BiasingArena(5))


def test_a_parent_module_saves_and_loads_its_arena(saved):
    parent = torch.nn.ModuleDict({"arena": BiasingArena(5)})
    assert "arena.format" in parent.load_state_dict({}, strict=False).missing_keys
    parent.load_state_dict(torch.nn.ModuleDict({"arena": saved}).state_dict())
    assert behaviour(parent["arena"]) == behaviour(saved)


@pytest.mark.parametrize(
    ("key", "index", "value", "message"),
    [
        ("format", (), 2, "format 2"),
        ("vocab_size", (), 6, "vocab_size"),
        ("bos_state", (), 1, "begin-of-sentence"),
        ("model_ids", 0, -1, "model_ids"),
        ("model_ids", 0, 2, "model_ids"),
        ("model_ids", 0, 2**30, "model_ids"),
        ("state_counts", 0, 7, "arc_counts"),
        ("eos_rules", 0, 3, "eos_rules"),
        ("alphas", 0, math.inf, "alphas"),
        ("unk_scores", 0, math.nan, "unk_scores"),
        ("arc_counts", 0, 3, "arc_tokens"),
        ("fail_states", 0, 1, "failure link"),
        ("fail_states", 2, 2, "failure link"),
        ("fail_states", 2, -1, "failure link"),
        ("arc_tokens", 0, 5, "vocabulary"),
        ("arc_tokens", 0, 3, "order"),
        ("arc_targets", 0, 6, "leads outside"),
        ("arc_weights", 0, math.nan, "NaN"),
        *[
            (key, 1, value, "a weight is infinite")
            for key in ("arc_weights", "back_weights", "final_weights", "unk_scores")
            for value in (math.inf, -math.inf)
        ],
    ],
)
def test_a_damaged_value_is_refused_and_changes_nothing(saved, key, index, value, message):
    entries, before = saved.state_dict(), (behaviour(saved), saved.layout())
    entries[key][index] = value
    with pytest.raises(ValueError, match=message):
        saved.load_state_dict(entries)
    assert (behaviour(saved), saved.layout()) == before


def test_only_a_language_model_may_hold_the_logarithm_of_zero(saved):
    entries = saved.state_dict()
    entries["eos_rules"][0], entries["arc_weights"][0] = 2, -math.inf
    saved.load_state_dict(entries)
    assert saved.state_dict()["arc_weights"][0] == -math.inf
    entries["arc_weights"][0] = math.inf
    with pytest.raises(ValueError, match="a weight is infinite"):
        saved.load_state_dict(entries)


@pytest.fixture
def empty_memory_is_junk(monkeypatch):
    monkeypatch.setattr(torch, "empty_like", lambda like, device: torch.full_like(like, 99, device=device))


@pytest.mark.usefixtures("empty_memory_is_junk")
@pytest.mark.parametrize("filled", ["on meta", "by a load on meta", "afterwards"])
def test_an_arena_made_on_the_meta_device_works_after_to_empty(saved, filled):
    entries = saved.state_dict()
    with torch.device("meta"):
        arena = BiasingArena(5)
        if filled == "on meta":
            fill(arena)
        elif filled == "by a load on meta":
            arena.add_model(TREES[1])
            arena.load_state_dict(entries)
    torch.nn.Sequential(arena).to_empty(device="cpu")
    if filled == "afterwards":
        fill(arena)
    assert arena.get_init_states(2).tolist() == [0, 0]
    assert behaviour(arena) == behaviour(saved)
    torch.testing.assert_close(arena.state_dict(), entries, rtol=0, atol=0)


@pytest.mark.usefixtures("empty_memory_is_junk")
@pytest.mark.parametrize("by_way_of", ["cpu", "meta"])
def test_to_empty_keeps_the_models(saved, by_way_of):
    before, entries = behaviour(saved), saved.state_dict()
    saved.to(by_way_of).to_empty(device="cpu")
    assert saved.get_init_states(1).tolist() == [0]
    assert behaviour(saved) == before
    torch.testing.assert_close(saved.state_dict(), entries, rtol=0, atol=0)
    assert saved.add_model(TREES[0]) == 3


@pytest.mark.parametrize("key", BiasingArena(5).state_dict())
def test_a_missing_or_misshapen_entry_is_named(saved, key):
    entries = saved.state_dict()
    value = entries.pop(key)
    for damage in ({}, {key: value.double()}, {key: value.reshape(-1)[1:]}, {key: value.tolist()}):
        with pytest.raises(ValueError, match=r"state_dict (lacks|is damaged)"):
            saved.load_state_dict(entries | damage)


def test_a_foreign_entry_or_a_small_budget_is_refused(saved):
    arena = BiasingArena(5, max_bytes=BiasingArena(5).nbytes)
    with pytest.raises(ValueError, match="all_arcs_weights"):
        arena.load_state_dict(saved.state_dict() | {"all_arcs_weights": torch.zeros(1)})
    with pytest.raises(ArenaFullError):
        arena.load_state_dict(saved.state_dict())
    assert not arena.has_models()
