"""The arena's kernels, first call and churn on a GPU, beside NeMo and the memory floor."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bystander.accelerated import BiasingArena, BoostingTree

from .arena_workload import PEER, Workload, zipf_phrases
from .frame import Row, eager_seconds, graph_seconds, require_cuda, require_same

CYCLES = 10_000


def suite() -> Iterator[Row]:
    device = require_cuda()
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as folder:
        # NeMo compiles for about a minute at this size. It does so meanwhile, into the cache used here.
        os.environ["TRITON_CACHE_DIR"] = peer_cache = str(Path(folder, "peer"))
        with _start_first_call("peer", 51_865, peer_cache) as peer_first_call:
            small = Workload.build(1024, 128, 200, device)
            yield _advance(small, 32, min_speedup=3.5)
            yield _advance(small, 1024, min_speedup=3.5)
            yield _advance(
                Workload.build(1024, 16, 20_000, device), 32, ", 16 lists of 20,000", min_speedup=2
            )
            yield _advance(Workload.build(16_384, 128, 200, device), 256, min_speedup=45, max_over_floor=1.3)
            large = Workload.build(51_865, 32, 200, device)
            yield from _boost(large, 256)
            for workload in (small, large):
                yield _step(workload, 1024)
            batch = small.batch(32)
            ours_s, peer_s = (
                eager_seconds(partial(arena.advance, *batch)) for arena in (small.ours, small.peer)
            )
            yield Row("advance without a graph, V 1,024, B 32", "s", ours_s, peer_s, PEER, min_speedup=3)
            yield from _churn(small)
            first_s = {v: _seconds(_start_first_call("ours", v, f"{folder}/{v}")) for v in (51_865, 151_936)}
            yield Row("first call, V 151,936", "s", first_s[151_936], max_value=3, note="NeMo not run")
            yield Row(
                "first call, V 51,865", "s", first_s[51_865], _seconds(peer_first_call), PEER, max_value=3
            )
        yield _advance(large, 256, min_speedup=80, max_over_floor=1.3)


def _advance(workload: Workload, rows: int, detail: str = "", **targets: Any) -> Row:
    from .arena_floor import floor_seconds  # Needs Triton, which a machine with no GPU may lack.

    batch, vocab_size = workload.batch(rows), workload.ours.vocab_size
    workload.require_agreement(*batch)
    ours_s = graph_seconds(partial(workload.ours.advance, *batch))
    peer_s = graph_seconds(partial(workload.peer.advance, *batch), calls=100 if vocab_size <= 1024 else 10)
    name = f"advance, V {vocab_size:,}, B {rows:,}{detail}"
    return Row(name, "s", ours_s, peer_s, PEER, floor_seconds(rows, vocab_size), **targets)


def _boost(workload: Workload, rows: int) -> Iterator[Row]:
    arena, batch = workload.ours, workload.batch(rows)
    for dtype, target in [(torch.float32, 1.3), (torch.bfloat16, 1.5)]:
        logits = torch.randn(rows, arena.vocab_size, device=arena.device, dtype=dtype)
        expected = (logits + arena.advance(*batch)[0]).to(dtype)
        require_same("boost_", arena.boost_(logits, *batch), expected)
        ours_s, add_s = (
            graph_seconds(partial(arena.boost_, logits, *batch)),
            graph_seconds(partial(logits.add_, 1.5)),
        )
        name = f"boost_, V {arena.vocab_size:,}, B {rows}, {str(dtype).removeprefix('torch.')}"
        yield Row(name, "s", ours_s, floor=add_s, max_over_floor=target, note="floor: one in-place add")


def _step(workload: Workload, rows: int) -> Row:
    arena, (states, model_ids) = workload.ours, workload.batch(rows)
    tokens = states.new_tensor([phrase[0] for phrase in zipf_phrases(rows, arena.vocab_size, seed=rows)])
    expected = arena.advance(states, model_ids)[1].gather(1, tokens[:, None])[:, 0]
    require_same("step", arena.step(states, tokens, model_ids), expected)
    ours_s = graph_seconds(partial(arena.step, states, tokens, model_ids))
    return Row(f"step, V {arena.vocab_size:,}, B {rows:,}", "s", ours_s, max_value=5e-6)


def _churn(workload: Workload) -> Iterator[Row]:
    """Replace a random list by another, over and over. Each arena gets trees from its own builder."""
    vocab_size, lists, device = workload.ours.vocab_size, len(workload.peer_trees), workload.ours.device
    trees = [
        BoostingTree.from_token_ids(zipf_phrases(200, vocab_size, seed), vocab_size, scoring="nemo")
        for seed in range(lists)
    ]
    grown, full, peer = BiasingArena(vocab_size), BiasingArena(vocab_size), type(workload.peer)(vocab_size)
    full.reserve(lists, sum(tree.num_states for tree in trees), sum(tree.num_arcs for tree in trees))
    swaps = np.random.default_rng(0).integers(lists, size=(CYCLES, 2)).tolist()
    mean_s, p99_s = _cycle_seconds(grown.to(device), trees, swaps)
    full_s, _ = _cycle_seconds(full.to(device), trees, [[model_id, model_id] for model_id, _ in swaps])
    peer_s, peer_p99_s = _cycle_seconds(
        peer.to(device), [tree.to(device) for tree in workload.peer_trees], swaps
    )
    roots = grown.get_init_states(lists), torch.arange(lists, device=device)
    require_same("scores after churn", grown.advance(*roots)[0], peer.advance(*roots)[0])
    yield Row(f"remove then add, mean of {CYCLES:,}", "s", mean_s, peer_s, PEER, min_speedup=10)
    yield Row("remove then add, p99", "s", p99_s, peer_p99_s, PEER)
    yield Row("remove then add, reserve exactly full", "s", full_s, peer_s, PEER, note="every add compacts")


def _cycle_seconds(arena: Any, trees: list[Any], swaps: list[list[int]]) -> tuple[float, float]:
    """The mean, device work included, and the 99th percentile of the caller's wait."""
    for tree in trees:
        arena.add_model(tree)
    torch.cuda.synchronize()
    marks = [time.perf_counter()]
    for model_id, replacement in swaps:
        arena.remove_model(model_id)
        arena.add_model(trees[replacement])
        marks.append(time.perf_counter())
    torch.cuda.synchronize()
    return (time.perf_counter() - marks[0]) / len(swaps), float(np.percentile(np.diff(marks), 99))


def _start_first_call(subject: str, vocab_size: int, cache: str) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", f"{__package__}.arena_first_call", subject, str(vocab_size)]
    return subprocess.Popen(
        command, env=os.environ | {"TRITON_CACHE_DIR": cache}, stdout=subprocess.PIPE, text=True
    )


def _seconds(first_call: subprocess.Popen[str]) -> float:
    output, _ = first_call.communicate()
    if first_call.returncode:
        raise subprocess.CalledProcessError(first_call.returncode, first_call.args)
    return float(output.split()[-1])
