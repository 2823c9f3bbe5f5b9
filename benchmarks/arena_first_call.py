"""Prints the seconds that a process's first `advance` takes. arena_gpu runs it with an empty Triton cache."""

import sys
import time

import torch

from bystander.accelerated import BiasingArena, BoostingTree

from .arena_workload import nemo, zipf_phrases


def first_call_seconds(subject: str, vocab_size: int) -> float:
    """Ours includes importing Triton, which NeMo has done by then."""
    phrases = zipf_phrases(200, vocab_size, seed=0)
    if subject == "ours":
        arena, tree = BiasingArena(vocab_size), BoostingTree.from_token_ids(phrases, vocab_size)
    else:
        arena, tree = nemo().GPUBiasingMultiModel(vocab_size), nemo().tree(phrases, vocab_size)
    arena.cuda().add_model(tree)
    zeros = arena.get_init_states(256)
    torch.cuda.synchronize()
    start = time.perf_counter()
    arena.advance(zeros, zeros)
    torch.cuda.synchronize()
    return time.perf_counter() - start


if __name__ == "__main__":
    with torch.no_grad():
        print(first_call_seconds(sys.argv[1], int(sys.argv[2])))
