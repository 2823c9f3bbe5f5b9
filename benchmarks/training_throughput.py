"""Tokens a second of forward and backward: planned waves against padded, fixed-size micro-batches."""

import math
import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from bystander.accelerated import MemoryMeter, ModelShape, PackedModel, Planner, Request, run_waves
from bystander.accelerated.training.head import Distributions, Head
from bystander.accelerated.training.softmax import Pairs

from .frame import Row, Unavailable, require_cuda
from .training_models import GIB, make_decoder, memory_cap

PROMPT_TOKENS = 1000
GROUP_SIZE = 8
GROUP_COUNT = 12
CAP_BYTES = 32 * GIB

Groups = list[list[Request]]
Step = Callable[[Groups], torch.Tensor]  # runs forward and backward, and returns the summed log-probabilities


def draw_groups(count: int, vocab_size: int, seed: int) -> Groups:
    """Completions of 200 to 1,000 tokens on a shared prompt. Only the completions are scored."""
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    groups: Groups = []
    for _ in range(count):
        prompt = torch.randint(vocab_size, (PROMPT_TOKENS,), generator=generator)
        groups.append([])
        for _ in range(GROUP_SIZE):
            tokens = torch.cat(
                [prompt, torch.randint(vocab_size, (rng.randint(200, 1000),), generator=generator)]
            )
            labels = tokens.roll(-1)
            labels[: PROMPT_TOKENS - 1] = labels[-1] = -100
            groups[-1].append(Request(tokens, labels))
    return groups


def planned(model: Any, share_prefixes: bool = True) -> Step:
    packed = PackedModel(model, share_prefixes=share_prefixes)
    planner, meter = Planner(packed.shape), MemoryMeter(model.device)

    def step(groups: Groups) -> torch.Tensor:
        total = torch.zeros((), device=model.device)
        # With nothing to share, a group need not stay in one wave.
        items = groups if share_prefixes else [[request] for group in groups for request in group]
        for batch in run_waves(planner, items, packed, meter):
            score = torch.cat([output.target_logprobs for group in batch.outputs for output in group]).sum()
            batch.backward(-score)
            total += score.detach()
        return total

    return step


def _own_head(model: Any, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return -model(
        input_ids=tokens, labels=labels, shift_labels=labels, num_items_in_batch=1, use_cache=False
    ).loss


def _sliced_head(model: Any, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    scored = labels != -100
    rows, targets = scored.flatten().nonzero()[:, 0], labels[scored]
    hidden = model.get_decoder()(input_ids=tokens, use_cache=False)[0].flatten(0, 1)
    head = Head(model.get_output_embeddings().weight, None, 1, None, tokens.numel())
    distributions = Distributions(rows, torch.ones_like(rows, dtype=torch.float32))
    pairs = Pairs(torch.arange(len(rows), device=rows.device), targets)
    return head.score(hidden, distributions, pairs, entropy=False)[0].sum()


def padded(
    model: Any, score_of: Callable[..., torch.Tensor], batch_size: int, groups: Groups
) -> torch.Tensor:
    """A micro-batch is padded on the right to its own longest row, so fused attention needs no mask."""
    requests = [request for group in groups for request in group]
    total = torch.zeros((), device=model.device)
    for start in range(0, len(requests), batch_size):
        part = requests[start : start + batch_size]
        tokens = pad_sequence([request.input_tokens for request in part], True).to(model.device)
        labels = pad_sequence([request.target_tokens for request in part], True, -100).to(model.device)
        score = score_of(model, tokens, labels)
        (-score).backward()
        total += score.detach()
    return total


def timed(model: Any, step: Step, groups: Groups) -> tuple[float, float]:
    """Seconds for one step, and its summed log-probabilities."""
    model.zero_grad()
    torch.cuda.synchronize()
    start = time.perf_counter()
    score = float(step(groups))
    return time.perf_counter() - start, score


def largest_batch(model: Any, score_of: Callable[..., torch.Tensor], groups: Groups) -> int:
    """The largest micro-batch with which the whole step runs, found by running out of memory."""
    for size in range(CAP_BYTES // (2 * GIB), 0, -1):  # A row of 2,000 tokens takes more than 2 GiB.
        torch.cuda.empty_cache()
        with suppress(torch.OutOfMemoryError):
            timed(model, partial(padded, model, score_of, size), groups)
            return size
    raise Unavailable("not even one row fits under the cap")


def suite() -> Iterator[Row]:
    require_cuda()
    model = make_decoder("qwen2")
    groups = draw_groups(GROUP_COUNT, model.config.vocab_size, seed=0)
    tokens = sum(len(request.input_tokens) for group in groups for request in group)
    plan = Planner(ModelShape(1, 1, 1, 1)).plan(request for group in groups for request in group)

    def warm_rate(step: Step) -> tuple[float, float]:
        torch.cuda.empty_cache()
        timed(model, step, groups)
        seconds, score = statistics.median_low(timed(model, step, groups) for _ in range(3))
        return tokens / seconds, score

    notes = {
        "shared": f"packing removes {1 - plan.packed_tokens / tokens:.0%} of {tokens:,} tokens",
        "unshared": "",
    }
    with memory_cap(CAP_BYTES):
        ours = {way: warm_rate(planned(model, share_prefixes=way == "shared")) for way in notes}
        for name, score_of, targets in (
            ("its own loss", _own_head, {"shared": 3, "unshared": 1.3}),
            ("our sliced head", _sliced_head, {}),
        ):
            largest = largest_batch(model, score_of, groups)
            # The largest is not always the fastest: it pads the most, and leaves the allocator no room.
            (peer_rate, peer_score), size = max(
                (warm_rate(partial(padded, model, score_of, size)), size)
                for size in {largest, max(1, largest - 1)}
            )
            for way, (ours_rate, ours_score) in ours.items():
                # Logits near 1 carry a bfloat16 rounding of 2**-8, against log-probabilities near -12.
                if not math.isclose(ours_score, peer_score, rel_tol=2**-8 / 12):
                    raise AssertionError(
                        f"the summed log-probabilities differ: {ours_score} and {peer_score}"
                    )
                yield Row(
                    f"forward and backward, {way}, against the padded model with {name}",
                    "tokens/s",
                    ours_rate,
                    peer_rate,
                    f"at {size} rows a micro-batch",
                    min_speedup=targets.get(way),
                    higher_is_better=True,
                    note=notes[way],
                )
