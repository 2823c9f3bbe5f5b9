"""Estimates against measured peaks, over varied waves of real decoders under a memory cap."""

import json
import multiprocessing
import os
import random
import statistics
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from bystander.accelerated import (
    AdmissionError,
    Batch,
    MemoryMeter,
    Output,
    PackedModel,
    Planner,
    Request,
    run_waves,
)

from .frame import Row, Unavailable, require_cuda
from .training_models import GIB, UNSHARED, make_decoder, memory_cap

CAP_BYTES = 16 * GIB
WAVE_COUNT = 210
FOLDER = Path("build/benchmarks")
# The decoder, whether the allocator's segments are expandable, and the seed.
# `fitted` was tuned on the qwen2 shape alone, and on other seeds than these.
TRIALS = {
    "qwen2": ("qwen2", False, 6),
    "llama": ("llama", False, 7),
    "qwen2, expandable": ("qwen2", True, 8),
    "llama, expandable": ("llama", True, 9),
    "gpt_oss": ("gpt_oss", False, 10),
    "lfm2, unshared": ("lfm2", False, 11),
}
KINDS = ("targets", "multi", "top_k", "logits", "hidden")


def draw_item(
    rng: random.Random, vocab_size: int, kinds: list[str], no_grad: bool, shared: bool
) -> list[Request]:
    """A lone row, or completions of one prompt. Rows with logits are short, so that an item can fit."""
    longest = 250 if "logits" in kinds else 1000
    prompt = torch.randint(vocab_size, (rng.randint(8, longest),))
    requests = []
    for _ in range(rng.choice((2, 4, 8)) if shared else 1):
        tokens = torch.cat([prompt, torch.randint(vocab_size, (rng.randint(8, longest // 2),))])
        labels = tokens.roll(-1)
        labels[: len(prompt) * shared] = -100
        if "multi" in kinds:
            labels = labels[:, None].expand(-1, 4)
        requests.append(
            Request(
                tokens,
                target_tokens=labels if {"targets", "multi"} & set(kinds) else None,
                top_k=rng.choice((8, 32)) if "top_k" in kinds else None,
                logits="logits" in kinds,
                hidden_states="hidden" in kinds,
                no_grad=no_grad,
            )
        )
    return requests


def draw_steps(seed: int, vocab_size: int) -> Iterator[list[list[Request]]]:
    """Two tiny calls, then steps of 300 to 40,000 tokens that differ in grad mode, outputs and sharing."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    tiny = torch.arange(27)
    for no_grad in (True, False):
        yield [[Request(tiny, tiny, no_grad=no_grad)]]
    while True:
        modes = rng.choice(([False], [False], [True], [True], [False, True]))
        sharing = rng.choice(([False], [True], [False, True]))
        menus = [rng.sample(KINDS, rng.choice((1, 1, 2, 3))) for _ in range(rng.choice((1, 1, 2)))]
        tokens_left = 300 * (40_000 / 300) ** rng.random()
        items = []
        while tokens_left > 0:
            items.append(
                draw_item(rng, vocab_size, rng.choice(menus), rng.choice(modes), rng.choice(sharing))
            )
            tokens_left -= sum(len(request.input_tokens) for request in items[-1])
        yield items


def loss_of(outputs: list[Output]) -> torch.Tensor | float:
    """Uses every output that has a gradient; logits go through a float32 softmax, as in distillation."""
    terms = []
    for output in outputs:
        parts = (output.target_logprobs, output.top_k and output.top_k.logprobs, output.hidden_states)
        terms += [part.mean() for part in parts if part is not None and part.requires_grad]
        if output.logits is not None and output.logits.requires_grad:
            terms.append(output.logits.log_softmax(dim=-1, dtype=torch.float32)[:, 0].mean())
    return sum(terms)


@dataclass
class Trial:
    """One model's run. `art` prices the waves that `fitted` chose, and learns from the same peaks."""

    waves: list[dict[str, Any]]
    headroom: float
    out_of_memory: int = 0
    refused: int = 0


def measure(model: Any, wave_count: int, seed: int, share_prefixes: bool = True) -> Trial:
    packed = PackedModel(model, share_prefixes=share_prefixes)
    fitted, art = Planner(packed.shape), Planner(packed.shape, pricing="art")
    meter = MemoryMeter(model.device)
    trial = Trial([], meter.headroom)
    for items in draw_steps(seed, packed.shape.vocab_size):
        if len(trial.waves) >= wave_count:
            break
        model.zero_grad()
        batches = []
        try:
            for batch in run_waves(fitted, items, packed, meter):
                batch.backward(loss_of([output for item in batch.outputs for output in item]))
                batches.append(batch)
        except torch.OutOfMemoryError:
            trial.out_of_memory += 1
        except AdmissionError:
            trial.refused += 1
        trial.waves += [_record(batch, art) for batch in batches]
    return trial


def _record(batch: Batch[Output], art: Planner) -> dict[str, Any]:
    peak_bytes = max(batch.forward_peak_bytes or 0, batch.backward_peak_bytes or 0)
    whole = art.plan(request for item in batch.items for request in item)
    art_cost = art.price(whole)
    art.observe(whole, peak_bytes, batch.retained_bytes)
    return {
        "peak_bytes": peak_bytes,
        "shares": (whole._load.no_grad, whole._load.grad),
        "fitted": (batch.wave.required_bytes, batch.wave.trusted),
        "art": (art_cost.required_bytes, art_cost.trusted),
    }


def _capped_trial(kind: str, seed: int) -> Trial:
    with memory_cap(CAP_BYTES):
        return measure(make_decoder(kind), WAVE_COUNT, seed, share_prefixes=kind not in UNSHARED)


def plot(trials: dict[str, Trial], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.2 * len(trials), 6.6), layout="constrained")
    grid = figure.subplots(2, len(trials), sharex=True, sharey=True, squeeze=False)
    for (kind, trial), pair in zip(trials.items(), grid.T, strict=True):
        for pricing, axes in zip(("fitted", "art"), pair, strict=True):
            axes.axline((1e7, 1e7), (1e8, 1e8), color="black", linewidth=0.8, label="estimate = peak")
            for trusted, label, marker, colour in (
                (True, "trusted", ".", "#4f81bd"),
                (False, "untrusted", "x", "#c0504d"),
            ):
                waves = [wave for wave in trial.waves if wave[pricing][1] == trusted]
                points = [wave["peak_bytes"] for wave in waves], [wave[pricing][0] for wave in waves]
                axes.scatter(*points, s=18, marker=marker, color=colour, linewidths=0.8, label=label)
            axes.set(xscale="log", yscale="log", title=f"{pricing}: {kind}")
            axes.set(xlabel="measured peak, bytes", ylabel="estimate, bytes")
            axes.label_outer()
    grid[0, 0].legend()
    figure.savefig(path, dpi=100)


def rows_of(kind: str, trial: Trial) -> Iterator[Row]:
    note = f"{len(trial.waves)} waves; {trial.refused} steps refused; headroom {trial.headroom:.0%}"
    yield Row(f"{kind}: out-of-memory errors", "", trial.out_of_memory, max_value=0, note=note)
    for pricing, most_below, most_ratio in (("fitted", 0, 1.2), ("art", None, None)):
        every = [(wave[pricing][0] / wave["peak_bytes"], wave[pricing][1]) for wave in trial.waves]
        trusted = [ratio for ratio, is_trusted in every if is_trusted]
        yield Row(
            f"{kind}, {pricing}: trusted estimates below the peak",
            "",
            sum(ratio < 1 for ratio in trusted),
            max_value=most_below,
            note=f"of {len(trusted)}; the lowest is {min(trusted):.2f}x the peak",
        )
        yield Row(
            f"{kind}, {pricing}: median trusted estimate",
            "x the peak",
            statistics.median(trusted),
            max_value=most_ratio,
            note=f"{statistics.median(ratio for ratio, _ in every):.2f}x over all waves",
        )


def _run_together(names: list[str]) -> dict[str, Trial]:
    # A process for each trial, so that each has its own allocator and meets its own one-time costs.
    with ExitStack() as stack:
        running = {}
        for name in names:
            kind, expandable, seed = TRIALS[name]
            os.environ["PYTORCH_CUDA_ALLOC_CONF"] = f"expandable_segments:{expandable}"
            pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            running[name] = pool.submit(_capped_trial, kind, seed)
        return {name: future.result() for name, future in running.items()}


def suite() -> Iterator[Row]:
    at_once = torch.cuda.mem_get_info(require_cuda())[0] // (CAP_BYTES + GIB)
    if at_once == 0:
        raise Unavailable(f"needs {CAP_BYTES // GIB + 1} GiB of free GPU memory")
    trials: dict[str, Trial] = {}
    for start in range(0, len(TRIALS), at_once):
        trials |= _run_together(list(TRIALS)[start : start + at_once])
    FOLDER.mkdir(parents=True, exist_ok=True)
    records = {kind: asdict(trial) for kind, trial in trials.items()}
    (FOLDER / "training_estimates.json").write_text(json.dumps(records), encoding="utf-8")
    plot(trials, FOLDER / "training_estimates.png")
    for kind, trial in trials.items():
        yield from rows_of(kind, trial)
