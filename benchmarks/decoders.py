"""One call of the logits processor, beside transformers' `sequence_bias`."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
import transformers

from bystander.accelerated import BoostingTree, PhraseBoostingLogitsProcessor

from .arena_workload import zipf_phrases
from .frame import Row, cpu_seconds, eager_seconds, require_cuda, require_same

PHRASES, ROWS, VOCAB_SIZE, HISTORY_TOKENS = 1_000, 32, 51_865, 64
GPU_TARGET_S = 0.5e-3


def suite() -> Iterator[Row]:
    yield from rows(torch.device("cpu"))
    yield from rows(require_cuda())


def rows(device: torch.device) -> Iterator[Row]:
    # Tokens start at 1, since the `sequence_bias` of older releases refuses token 0.
    lists = [
        [[token + 1 for token in phrase] for phrase in zipf_phrases(PHRASES, VOCAB_SIZE - 1, seed)]
        for seed in range(ROWS)
    ]
    trees = [BoostingTree.from_token_ids(phrases, VOCAB_SIZE) for phrases in lists]
    prefixes = {tuple(phrase[:end]) for phrase in lists[0] for end in range(1, len(phrase) + 1)}
    ours = PhraseBoostingLogitsProcessor(trees[0])
    peers = {
        "whole phrases": transformers.SequenceBiasLogitsProcessor([[phrase, 1.0] for phrase in lists[0]]),
        "every prefix": transformers.SequenceBiasLogitsProcessor([[list(one), 1.0] for one in prefixes]),
    }
    input_ids = _mid_phrase([lists[0]] * ROWS).to(device)
    zeros = torch.zeros(ROWS, VOCAB_SIZE, device=device)
    # The two weigh a token differently, but must favour the same ones.
    favoured = [(out := run(input_ids, zeros)) > out.amin(1, True) for run in (ours, peers["every prefix"])]
    require_same("the favoured tokens", *favoured)

    on_gpu = device.type == "cuda"
    seconds = _latency_seconds if on_gpu else cpu_seconds
    row = partial(Row, unit="s", max_value=GPU_TARGET_S if on_gpu else None)
    scores = torch.randn(ROWS, VOCAB_SIZE, device=device)
    for name, peer in peers.items():
        yield row(
            f"{device.type}, one list; the peer biases {name}",
            ours=seconds(partial(ours, input_ids, scores)),
            peer=seconds(partial(peer, input_ids, scores)),
            peer_name=f"transformers {transformers.__version__}",
            min_speedup=1,
        )
    yield row(
        f"{device.type}, a list for each row",
        ours=seconds(partial(PhraseBoostingLogitsProcessor(trees), _mid_phrase(lists).to(device), scores)),
        note="sequence_bias has no such mode",
    )


def _mid_phrase(lists: list[list[list[int]]]) -> torch.Tensor:
    """[rows, HISTORY_TOKENS]: phrases of each row's list end to end, the last cut short by a token."""
    rng = np.random.default_rng(0)
    texts = [np.concatenate([one[i] for i in rng.integers(len(one), size=HISTORY_TOKENS)]) for one in lists]
    return torch.from_numpy(np.stack([text[-HISTORY_TOKENS - 1 : -1] for text in texts]))


def _latency_seconds(call: Callable[[], object]) -> float:
    """From the call to the idle device, as a decoding step waits for it. Slow peers get fewer repeats."""
    first_s = eager_seconds(call, calls=1, repeats=1)
    return eager_seconds(call, calls=1, repeats=201) if first_s < 0.05 else first_s
