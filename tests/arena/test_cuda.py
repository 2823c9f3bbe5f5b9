"""What only a GPU shows: captured graphs, host synchronisation, and offsets past 2**31."""

import pytest
import torch

from bystander.accelerated import BiasingArena, BoostingTree

pytestmark = pytest.mark.gpu


def everything(arena, states, ids):
    logits = arena.boost_(torch.ones(len(ids), arena.vocab_size, device="cuda"), states, ids, eos_id=0)
    stepped = arena.step(states, torch.full_like(states, 2), ids)
    return (
        *arena.advance(states, ids, eos_id=0),
        logits,
        stepped,
        arena.get_alphas(ids),
        arena.get_init_states(2),
    )


@pytest.mark.parametrize("vocab_size", [5, 1024, 51_865])
def test_a_captured_graph_sees_later_changes(vocab_size):
    trees = [BoostingTree.from_token_ids([[1, 2, 3][:n], [4] * n], vocab_size) for n in (1, 2, 3)]
    arena = BiasingArena(vocab_size).cuda()
    arena.reserve(models=3, states=15, arcs=12)
    ids, states = torch.cartesian_prod(torch.arange(-1, 4), torch.arange(7)).cuda().unbind(1)
    everything(arena, states, ids)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = everything(arena, states, ids)

    changes = [lambda tree=tree: arena.add_model(tree, alpha=tree.depth) for tree in trees]
    changes += [lambda: arena.remove_model(0), lambda: arena.add_model(trees[0], alpha=-1.0)]
    changes += [lambda: arena.remove_model(1), arena.compact]
    changes += [lambda: arena.load_state_dict(BiasingArena(vocab_size).state_dict())]
    arena.use_triton = False
    for change in changes:
        change()
        graph.replay()
        torch.testing.assert_close(captured, everything(arena, states, ids), rtol=0, atol=0)


def test_decoding_and_churn_never_wait_for_the_device():
    tree = BoostingTree.from_token_ids([[1, 2, 3]], 5)
    arena = BiasingArena(5).cuda()
    rows = torch.zeros(3, dtype=torch.int32, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(3):
            arena.add_model(tree)
        arena.remove_model(1)
        arena.compact()
        scores = everything(arena, rows, rows)[0]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert scores.tolist() == [[0, 1, 0, 0, 0]] * 3


def test_changes_queued_behind_a_busy_device_keep_their_own_values():
    tree = BoostingTree.from_token_ids([[1]], 2)
    arena = BiasingArena(2).cuda()
    zero = arena.get_init_states(1)
    arena.advance(zero, zero)
    torch.cuda._sleep(200_000_000)
    scores = []
    for alpha in range(20):
        model_id = arena.add_model(tree, alpha)
        scores.append(arena.advance(zero, zero)[0])
        arena.remove_model(model_id)
    assert torch.cat(scores)[:, 1].tolist() == list(range(20))


def test_leaving_the_gpu_fires_the_callback_once_and_arriving_does_not():
    moves = []
    arena = BiasingArena(5, lambda: moves.append(arena.device.type))
    arena.add_model(BoostingTree.from_token_ids([[1]], 5))
    arena.cuda().to("cuda").cpu()
    assert moves == ["cpu"]
    with pytest.raises(ValueError, match="states is on cuda"):
        arena.advance(torch.zeros(1, dtype=torch.int64, device="cuda"), torch.tensor([0]))


def test_a_batch_of_more_than_two_to_the_31_elements():
    vocab_size, rows = 151_936, 14_200
    assert rows * vocab_size > 2**31
    if torch.cuda.mem_get_info()[0] < 32 * 2**30:
        pytest.skip("needs 32 GiB of free GPU memory")
    arena = BiasingArena(vocab_size).cuda()
    arena.add_model(BoostingTree.from_token_ids([[1, vocab_size - 1, 3], [vocab_size - 1, 1]], vocab_size))
    ids = torch.zeros(rows, dtype=torch.int64, device="cuda")
    states = torch.arange(rows, device="cuda") % 8  # 6 and 7 are outside the tree.
    scores, next_states = arena.advance(states, ids, eos_id=9)
    arena.use_triton = False
    expected_scores, expected_states = arena.advance(states[:8], ids[:8], eos_id=9)
    arena.use_triton = True

    def assert_repeats(actual, expected):
        assert all((part == expected).all() for part in actual.view(-1, 8, vocab_size).split(128))

    assert_repeats(scores, expected_scores)
    assert_repeats(next_states, expected_states)
    assert_repeats(arena.boost_(scores, states, ids, eos_id=9), expected_scores * 2)
    del scores, next_states
    torch.cuda.empty_cache()
