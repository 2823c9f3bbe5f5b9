"""A bad argument is named in the error, and leaves the arena as it was."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch

from bystander.accelerated import ArenaFullError, BiasingArena, BoostingTree

TREE = BoostingTree.from_token_ids([[1, 2]], 5)
ROWS = torch.zeros(2, dtype=torch.int64)

REFUSALS = [
    ("add_model", (None,), TypeError, "model"),
    ("add_model", (torch.nn.Identity(),), TypeError, "model"),
    ("add_model", (TREE.with_vocab_size(6),), ValueError, "vocab_size 6"),
    *[("add_model", (TREE, alpha), TypeError, "alpha") for alpha in (None, "1", True, 1j, torch.ones(2))],
    *[("add_model", (TREE, alpha), ValueError, "alpha") for alpha in (math.nan, -math.inf, 3.5e38, 10**400)],
    *[("remove_model", (bad,), ValueError, "model_id") for bad in (-1, 1, 3, 4, 2**32, torch.tensor(1))],
    *[("remove_model", (bad,), TypeError, "model_id") for bad in (None, 0.0, False, ROWS, torch.tensor(0.0))],
    ("remove_model", (torch.tensor(False),), TypeError, "model_id"),
    ("reserve", (100, -1), ValueError, "states"),
    ("reserve", (100, 100, 1.5), TypeError, "arcs"),
    ("reserve", (2**20 + 1,), ArenaFullError, "models; the limit"),
    ("reserve", (100, 2**40), ArenaFullError, "states; the limit"),
    ("reserve", (100, 100, 2**28 + 1), ValueError, "arcs; the limit is 268,435,456"),
    ("get_init_states", (-1,), ValueError, "batch_size"),
    ("get_alphas", ([0],), TypeError, "model_ids"),
    ("advance", ([0, 0], ROWS), TypeError, "states"),
    ("advance", (ROWS.float(), ROWS), TypeError, "states"),
    ("advance", (ROWS, ROWS.bool()), TypeError, "model_ids"),
    ("advance", (ROWS, ROWS.to(torch.uint8)), TypeError, "model_ids"),
    ("advance", (ROWS.to_sparse(), ROWS), TypeError, "states"),
    ("advance", (ROWS[None], ROWS), ValueError, "states"),
    ("advance", (ROWS, ROWS[:1]), ValueError, "model_ids"),
    ("advance", (ROWS, ROWS.to("meta")), ValueError, "model_ids is on meta"),
    *[("advance", (ROWS, ROWS, eos_id), ValueError, "eos_id") for eos_id in (-1, 5)],
    ("step", (ROWS, ROWS.float(), ROWS), TypeError, "tokens"),
    ("step", (ROWS, ROWS[:1], ROWS), ValueError, "tokens"),
    ("step", (ROWS, ROWS.view(2, 1, 1), ROWS), ValueError, "tokens"),
    ("boost_", (torch.zeros(2, 5).double(), ROWS, ROWS), TypeError, "logits"),
    ("boost_", (torch.zeros(2, 5, device="meta"), ROWS, ROWS), ValueError, "logits"),
    *[
        ("boost_", (torch.zeros(shape), ROWS, ROWS), ValueError, "logits")
        for shape in [(2, 4), (3, 5), (10,)]
    ],
    *[
        ("boost_", (torch.zeros(20).as_strided((2, 5), strides), ROWS, ROWS), ValueError, "share memory")
        for strides in [(0, 1), (5, 0), (4, 1), (4, 2)]
    ],
]


@pytest.mark.parametrize(("method", "arguments", "error", "message"), REFUSALS)
def test_a_refused_call_leaves_no_trace(method, arguments, error, message):
    arena = BiasingArena(5)
    for _ in range(3):
        arena.add_model(TREE)
    arena.remove_model(1)
    before = arena.layout(), [(buffer.data_ptr(), buffer.tolist()) for buffer in arena.buffers()]
    with pytest.raises(error, match=message):
        getattr(arena, method)(*arguments)
    assert (arena.layout(), [(buffer.data_ptr(), buffer.tolist()) for buffer in arena.buffers()]) == before
    assert [arena.add_model(TREE), arena.add_model(TREE)] == [1, 3]


@pytest.mark.parametrize(
    "bad",
    [
        {"vocab_size": 0},
        {"vocab_size": "5"},
        {"max_bytes": 8},
        {"use_triton": "yes"},
        {"reallocation_callback_fn": 1},
    ],
)
def test_a_bad_constructor_argument_is_named(bad):
    with pytest.raises((TypeError, ValueError), match=next(iter(bad))):
        BiasingArena(**{"vocab_size": 5} | bad)


@pytest.mark.parametrize("model_id", [np.int32(0), torch.tensor(0), torch.tensor([0], dtype=torch.int8)])
def test_an_id_of_any_integer_type_is_removed_once(model_id):
    arena = BiasingArena(5)
    arena.add_model(TREE, alpha=torch.tensor(0.5))
    arena.remove_model(model_id)
    with pytest.raises(ValueError, match="not a live model"):
        arena.remove_model(0)
    assert [arena.add_model(TREE), arena.add_model(TREE)] == [0, 1]


@pytest.mark.parametrize("use_triton", [None, False])
def test_a_cpu_runs_torch_and_answers_in_the_stated_types(use_triton):
    arena = BiasingArena(5, use_triton=use_triton)
    ids, states = torch.tensor([arena.add_model(TREE)], dtype=torch.int8), torch.zeros(1, dtype=torch.int8)
    assert arena.backend == "torch"
    scores, next_states = arena.advance(states, ids)
    assert {scores.dtype, arena.get_alphas(ids).dtype} == {torch.float32}
    assert {next_states.dtype, arena.step(states, states, ids).dtype} == {torch.int64}


def test_the_arena_works_without_triton():
    script = """
import sys
sys.modules["triton"] = None
from bystander.accelerated import BiasingArena, BoostingTree
arena = BiasingArena(2)
arena.add_model(BoostingTree.from_token_ids([[1]], 2))
zero = arena.get_init_states(1)
print(arena.advance(zero, zero)[0].tolist(), arena.backend, arena.compatible_with_cuda_graphs())
BiasingArena(2, use_triton=True)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.stdout == "[[0.0, 1.0]] torch False\n"
    assert "triton package is not installed" in result.stderr
