"""Adding, removing, compacting, growing and moving."""

import copy
import itertools
import pickle
import random

import pytest
import torch

from bystander.accelerated import ArenaFullError, BiasingArena, BoostingTree, Slot

FREE = Slot(False, 0.0, 0, 0, 0, 0)
LISTS = [[[1, 2, 3], [4, 1]], [[2, 3], [3, 4]], [[4, 2]]]


def tree_of(num_states):
    return BoostingTree.from_token_ids([[1 + (n * num_states) % 4 for n in range(num_states - 1)]], 5)


def addresses(arena):
    return [buffer.data_ptr() for buffer in arena.buffers()]


def rows_of(arena, model_id, num_states):
    states = torch.arange(num_states, device=arena.device)
    scores, next_states = arena.advance(states, torch.full_like(states, model_id), eos_id=0)
    return scores.view(torch.int32).tolist(), next_states.tolist()


@pytest.mark.parametrize(("removed", "offsets"), [(0, [0, 0, 5]), (1, [0, 0, 6]), (2, [0, 6, 0])])
def test_a_removal_leaves_no_negative_offset(removed, offsets):
    arena = BiasingArena(5)
    arena.reserve(models=128)
    for phrases in LISTS:
        arena.add_model(BoostingTree.from_token_ids(phrases, 5))
    assert [slot.state_offset for slot in arena.layout().slots[:3]] == [0, 6, 11]
    arena.remove_model(removed)
    arena.compact()
    slots = arena.layout().slots
    assert [slot.state_offset for slot in slots[:3]] == offsets
    assert {slots[removed], *slots[3:]} == {FREE}


@pytest.mark.parametrize("seed", range(4))
def test_churn_keeps_survivors_order_and_callbacks(seed):
    rng = random.Random(seed)
    moves = []
    arena = BiasingArena(5, lambda: moves.append(addresses(arena)))
    live = {}
    for _ in range(120):
        before = addresses(arena)
        moves.clear()
        if live and rng.random() < 0.45:
            model_id = rng.choice(list(live))
            arena.remove_model(model_id)
            del live[model_id]
        else:
            size = rng.choice([1, 1, 2, 5, 9])
            model_id = arena.add_model(tree_of(size), alpha=rng.uniform(-2, 2))
            assert model_id == min(set(range(len(live) + 1)) - set(live))
            live[model_id] = size, rows_of(arena, model_id, size)
        assert moves == ([] if addresses(arena) == before else [addresses(arena)])
        assert arena.has_models() == bool(live)
        assert all(rows_of(arena, model_id, size) == rows for model_id, (size, rows) in live.items())
    arena.compact()
    state_end = arc_end = 0
    for model_id, (size, _) in live.items():
        slot = arena.layout().slots[model_id]
        assert (slot.state_offset, slot.arc_offset, slot.state_count) == (state_end, arc_end, size)
        state_end, arc_end = state_end + size, arc_end + slot.arc_count


def test_a_full_reserve_is_never_reallocated():
    arena = BiasingArena(5)
    arena.reserve(models=3, states=18, arcs=15)
    before, sizes = addresses(arena), [3, 6, 9]
    for size in sizes:
        arena.add_model(tree_of(size))
    for model_id in random.Random(0).choices(range(3), k=50):
        arena.remove_model(model_id)
        assert arena.add_model(tree_of(sizes[model_id])) == model_id
    arena.reserve(states=1)
    assert addresses(arena) == before
    assert arena.nbytes == sum(buffer.nbytes for buffer in arena.buffers())


def test_bytes_do_not_depend_on_the_vocabulary():
    sizes = set()
    for vocab_size in (5, 151_936):
        arena = BiasingArena(vocab_size)
        arena.add_model(BoostingTree.from_token_ids([[1, 2, 3] * 9, [4, 1]], vocab_size))
        sizes.add(arena.nbytes)
    assert len(sizes) == 1


def test_a_slot_takes_32_bytes_a_state_40_and_an_arc_12():
    arena, sizes = BiasingArena(5), []
    for totals in ((100, 100, 100), (1100, 100, 100), (1100, 1100, 100), (1100, 1100, 1100)):
        arena.reserve(*totals)
        sizes.append(arena.nbytes)
    assert [after - before for before, after in itertools.pairwise(sizes)] == [32_000, 40_000, 12_000]


def test_a_full_table_doubles_tells_every_callback_and_never_shrinks():
    calls = []
    arena = BiasingArena(5, lambda: calls.append("first"))
    arena.reserve(models=4, states=20, arcs=100)
    arena.reallocation_callbacks.append(lambda: calls.append("second"))
    calls.clear()
    for size in (20, 1):
        arena.add_model(tree_of(size))
    assert calls == ["first", "second"]
    for model_id in (0, 1):
        arena.remove_model(model_id)
    arena.compact()
    assert (arena.layout().state_capacity, arena.layout().arc_capacity) == (40, 100)


def test_max_bytes_refuses_only_what_cannot_fit():
    exact = BiasingArena(5)
    exact.reserve(models=3, states=43, arcs=40)
    arena = BiasingArena(5, max_bytes=exact.nbytes)
    for size in (20, 2, 21):  # Doubling for the second leaves the states too large for the third's slot.
        arena.add_model(tree_of(size))
        assert arena.nbytes <= exact.nbytes
    arena.remove_model(1)
    before = arena.layout(), addresses(arena)
    with pytest.raises(ArenaFullError, match="max_bytes"):
        arena.add_model(tree_of(3))
    with pytest.raises(ArenaFullError, match="max_bytes"):
        arena.reserve(arcs=1000)
    assert (arena.layout(), addresses(arena)) == before
    assert arena.add_model(tree_of(2)) == 1


def test_running_out_of_memory_changes_nothing(monkeypatch):
    arena = BiasingArena(5)
    for size in (3, 4):
        arena.add_model(tree_of(size))
    arena.remove_model(0)
    before = arena.layout(), addresses(arena)

    def fail(*args):
        raise torch.OutOfMemoryError

    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "new_zeros", fail)
        with pytest.raises(torch.OutOfMemoryError):
            arena.add_model(tree_of(50))
    assert (arena.layout(), addresses(arena)) == before
    assert arena.add_model(tree_of(50)) == 0


@pytest.mark.parametrize("grow_inside", [True, False])
def test_changes_may_cross_inference_mode(bench, grow_inside):
    with torch.inference_mode(grow_inside):
        arena = bench.arena(5)
        for size in (6, 5, 3):
            arena.add_model(tree_of(size))
        survivor = rows_of(arena, 2, 3)
        logits = torch.zeros(1, 5, device=bench.device)
    with torch.inference_mode(not grow_inside):
        arena.remove_model(0)
        arena.compact()
        arena.add_model(tree_of(4))
        assert rows_of(arena, 2, 3) == survivor
        assert arena.boost_(logits, bench.tensor([0]), bench.tensor([2])).tolist() == [[0, 1, 0, 0, 0]]


def test_casts_and_idle_moves_change_nothing():
    moves = []
    arena = BiasingArena(5, lambda: moves.append(1))
    arena.add_model(tree_of(4), alpha=0.1)
    before = rows_of(arena, 0, 4)
    assert arena.to("cpu").half().to(torch.bfloat16) is arena
    with pytest.raises(TypeError, match="dtype"):
        arena.type(torch.float16)
    assert (rows_of(arena, 0, 4), moves) == (before, [])
    torch.nn.Sequential(arena).to("meta")
    assert (arena.device.type, moves) == ("meta", [])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda arena: pickle.loads(pickle.dumps(arena))])
@pytest.mark.parametrize("inside", [False, True])
def test_a_copy_is_independent(duplicate, inside):
    arena = BiasingArena(5)
    arena.add_model(tree_of(4))
    before = rows_of(arena, 0, 4)
    with torch.inference_mode(inside):
        twin = duplicate(arena)
    assert rows_of(twin, 0, 4) == before
    twin.remove_model(0)
    twin.add_model(tree_of(7))
    assert rows_of(arena, 0, 4) == before


@pytest.mark.parametrize("reserved", [False, True])
def test_a_large_arena_keeps_headroom_unless_it_is_within_its_reserve(reserved):
    tree = BoostingTree.from_token_ids([[token] for token in range(9_999)], 9_999)
    arena = BiasingArena(9_999)
    if reserved:
        arena.reserve(states=4 * tree.num_states, arcs=4 * tree.num_arcs)
    for _ in range(4):
        arena.add_model(tree)
    before = addresses(arena)
    arena.remove_model(0)
    arena.add_model(tree)
    assert addresses(arena) == before
    assert arena.layout().slots[0].state_offset == (30_000 if reserved else 40_000)
