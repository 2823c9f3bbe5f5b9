"""Building trees and `advance` on one CPU thread, beside NeMo."""

from collections.abc import Iterator
from functools import partial

import torch

from bystander.accelerated import BiasingArena, BoostingTree

from .arena_workload import PEER, Workload, nemo, require_same_tree, zipf_phrases
from .frame import Row, cpu_seconds


def suite() -> Iterator[Row]:
    torch.set_grad_enabled(False)
    for count, target in [(200, 8), (20_000, 30)]:
        phrases = zipf_phrases(count, 1024, seed=0)
        require_same_tree(phrases, 1024)
        peer_s = cpu_seconds(partial(nemo().tree, phrases, 1024))
        for scoring in ("nemo", "exact"):
            ours_s = cpu_seconds(partial(BoostingTree.from_token_ids, phrases, 1024, scoring=scoring))
            name = f"build {count:,} phrases, {scoring} scoring"
            yield Row(name, "s", ours_s, peer_s, PEER, min_speedup=target)

    for vocab_size, lists, target in [(1024, 128, 15), (51_865, 32, 50)]:
        workload = Workload.build(vocab_size, lists, 200, "cpu")
        batch = workload.batch(32)
        workload.require_agreement(*batch)
        ours_s, peer_s = (
            cpu_seconds(partial(arena.advance, *batch)) for arena in (workload.ours, workload.peer)
        )
        yield Row(f"advance, V {vocab_size:,}, B 32", "s", ours_s, peer_s, PEER, min_speedup=target)

    yield _bytes_for_one_list(51_865)


def _bytes_for_one_list(vocab_size: int) -> Row:
    """Our whole arena, against only the rows of NeMo's tables that the list takes."""
    phrases = zipf_phrases(200, vocab_size, seed=0)
    ours, peer = BiasingArena(vocab_size), nemo().GPUBiasingMultiModel(vocab_size)
    ours.add_model(BoostingTree.from_token_ids(phrases, vocab_size))
    peer.add_model(nemo().tree(phrases, vocab_size))
    arcs = (peer.all_arcs_weights, peer.all_from_states, peer.all_to_states, peer.all_ilabels)
    states = (
        peer.all_start_end_arcs,
        peer.all_state_order,
        peer.all_backoff_to_states,
        peer.all_backoff_weights,
        peer.all_final_weights,
    )
    peer_bytes = sum(table[: peer.num_arcs_extended_total].nbytes for table in arcs)
    peer_bytes += sum(table[: peer.num_states_total].nbytes for table in states)
    return Row(f"bytes for one list, V {vocab_size:,}", "B", ours.nbytes, peer_bytes, PEER, min_speedup=50)
