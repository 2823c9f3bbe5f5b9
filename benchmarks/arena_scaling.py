"""The arena at ten times the size, on awkward shapes, and over a million cycles, on one CPU thread."""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import psutil
import torch

from bystander.accelerated import BiasingArena, BoostingTree

from .arena_workload import zipf_phrases
from .frame import Row, cpu_seconds

# Ten times the input may cost this much more. Sorting and cache misses take it somewhat past ten.
LINEAR = 20
CYCLES = 1_000_000

SHAPES: list[tuple[str, int, Callable[[int], list[list[int]]]]] = [
    ("{:,} phrases", 200_000, lambda n: zipf_phrases(n, 1024, seed=0)),
    ("one phrase of {:,} equal tokens", 10_000, lambda n: [[1] * n]),
    ("a node with {:,} children", 151_936, lambda n: [[1, token] for token in range(n)]),
]


def suite() -> Iterator[Row]:
    for title, size, make in SHAPES:
        small, large = (_tree_costs(make(n)) for n in (size // 10, size))
        yield from _growth(title.format(size), small, large)
    # Here the tokens grow with the square of the rows, so 632 rows hold a tenth of the input.
    small, large = (_tree_costs([list(range(n + 1)) for n in range(rows)]) for rows in (632, 2000))
    yield from _growth("2,000 nested prefixes", small, large)
    trees = [BoostingTree.from_token_ids(zipf_phrases(200, 1024, seed), 1024) for seed in range(128)]
    yield from _growth("10,000 live lists", _arena_costs(trees, 1000), _arena_costs(trees, 10_000))
    yield from _long_churn(trees)


def _growth(title: str, small: dict[str, float], large: dict[str, float]) -> Iterator[Row]:
    for key, value in large.items():
        what, unit = key.rsplit(" ", 1)
        yield Row(
            f"{title}: {what}",
            unit,
            value,
            floor=small[key],
            max_over_floor=LINEAR,
            note="floor: a tenth of the input",
        )


def _tree_costs(phrases: list[list[int]]) -> dict[str, float]:
    vocab_size = max(map(max, phrases)) + 1
    build = partial(BoostingTree.from_token_ids, phrases, vocab_size)
    tracemalloc.start()
    tree = build()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    arena = BiasingArena(vocab_size)
    model_ids = torch.full((2,), arena.add_model(tree))
    states = torch.tensor([1, tree.num_states - 1])  # The first node and the deepest.
    return {
        "build s": cpu_seconds(build, budget_s=0.3),
        "peak while building B": peak_bytes,
        "arena B": arena.nbytes,
        "advance s": cpu_seconds(partial(arena.advance, states, model_ids), budget_s=0.3),
    }


def _filled(trees: list[BoostingTree], lists: int) -> BiasingArena:
    arena = BiasingArena(trees[0].vocab_size)
    for number in range(lists):
        arena.add_model(trees[number % len(trees)])
    return arena


def _churn(arena: BiasingArena, trees: list[BoostingTree], lists: int, cycles: int, seed: int = 0) -> None:
    for model_id, tree in (
        np.random.default_rng(seed).integers([lists, len(trees)], size=(cycles, 2)).tolist()
    ):
        arena.remove_model(model_id)
        arena.add_model(trees[tree])


def _arena_costs(trees: list[BoostingTree], lists: int) -> dict[str, float]:
    fill_s = cpu_seconds(partial(_filled, trees, lists), budget_s=0)
    arena = _filled(trees, lists)
    return {
        "add all s": fill_s,
        "arena B": arena.nbytes,
        "as many replacements s": cpu_seconds(partial(_churn, arena, trees, lists, lists), budget_s=0),
    }


def _long_churn(trees: list[BoostingTree]) -> Iterator[Row]:
    arena, process, batch = _filled(trees, len(trees)), psutil.Process(), CYCLES // 100
    _churn(arena, trees, len(trees), batch)
    arena_bytes, resident_bytes, start = arena.nbytes, process.memory_info().rss, time.process_time()
    for seed in range(100):
        _churn(arena, trees, len(trees), batch, seed)
    title, note = f"{CYCLES:,} cycles", "floor: before them"
    yield Row(f"{title}: each", "s", (time.process_time() - start) / CYCLES)
    yield Row(f"{title}: arena", "B", arena.nbytes, floor=arena_bytes, max_over_floor=1, note=note)
    yield Row(
        f"{title}: process",
        "B",
        process.memory_info().rss,
        floor=resident_bytes,
        max_over_floor=1.02,
        note=note,
    )
