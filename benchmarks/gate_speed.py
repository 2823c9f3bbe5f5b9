"""The gate's own cost: one law against plain Hypothesis, and whole commands."""

import io
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .frame import Row, Unavailable

REPEATS = 5
EXAMPLES = 2000

# The law spends a fixed processor time, and its strategy never runs out of new cases.
LAW = """
import time
from hypothesis import strategies as st

SIZES = st.lists(st.integers(1, 10**6), max_size=6)

def conserved(sizes):
    end = time.process_time() + 0.001
    while time.process_time() < end:
        pass
    assert sum(sizes) >= len(sizes)
"""
GATE = f"""{LAW}
from bystander.harness import Gate

gate = Gate()
gate.law("sizes.conserved", {{"sizes": SIZES}})(conserved)
"""
PLAIN = f"""{LAW}
import hypothesis

calls = []

@hypothesis.settings(max_examples={EXAMPLES}, database=None, deadline=None)
@hypothesis.given(SIZES)
def test(sizes):
    calls.append(time.perf_counter())
    conserved(sizes)

test()
print((time.perf_counter() - calls[0]) / len(calls))
"""
MASKED = """
import torch
from bystander.harness import Gate
from bystander.properties import PerToken

gate = Gate()
INPUTS = {{"logits": PerToken(shape=({vocabulary},)), "labels": PerToken(0, {vocabulary} - 1, dtype=int)}}

@gate.masked(INPUTS, output="scalar", grad="logits"{options})
def loss(logits, labels, mask):
    losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
    return losses[mask.flatten()].mean()
"""
RANKS = """
import torch
import torch.distributed as dist
from bystander.harness import Gate
from bystander.properties import PerToken

gate = Gate()

@gate.masked({"x": PerToken(shape=(4,))}, output="scalar", ranks="same")
def step(x, mask):
    model, tokens = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1)), mask.sum()
    dist.all_reduce(tokens)
    (model(x)[mask].square().sum() * dist.get_world_size() / tokens).backward()
    return {name: weight.grad for name, weight in model.named_parameters()}
"""
RELEASE, RELEASE_COMMIT = "0.2.0", "39c334e"
FEW_TOKENS, MANY_TOKENS = 16_384, 131_072


def _run(folder: Path, *arguments: str, cores: int, **environment: str) -> tuple[str, float]:
    """A Python command's output and its wall time, on that many cores."""
    start = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-P", *arguments],
        cwd=folder,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""} | environment,
        stderr=subprocess.DEVNULL,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores]),
    )
    return output, time.perf_counter() - start


def _check(folder: Path, *arguments: str, cores: int = 2, **environment: str) -> float:
    return _run(folder, "-m", "bystander.harness", "check", *arguments, cores=cores, **environment)[1]


def _case_row(folder: Path) -> Row:
    """On one core, as plain Hypothesis runs."""
    ours, plain = [], []
    for _ in range(REPEATS):
        plain.append(float(_run(folder, "plain.py", cores=1)[0]))
        _check(folder, "--gate", "gate.py", "--profile", "deep", "--json", "report.json", cores=1)
        (result,) = json.loads((folder / "report.json").read_text())["results"]
        if (result["status"], result["examples"]) != ("held", EXAMPLES):
            raise AssertionError(f"the gate did not run the same search: {result}")
        ours.append(result["seconds"] / EXAMPLES)
    name = "a case of 1 ms, past start-up; the floor is plain Hypothesis"
    return Row(name, "s", statistics.median(ours), floor=statistics.median(plain), max_over_floor=1.3)


def _unpack_release(folder: Path) -> str:
    """A path to import it from."""
    packages = ("accelerated", "harness", "properties", "reference")
    command = ["git", "archive", "--prefix=bystander/", RELEASE_COMMIT, *packages]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, check=False)
    if done.returncode:
        raise Unavailable(f"needs a clone that has release {RELEASE}, the commit {RELEASE_COMMIT}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder / "release", filter="data")
    (folder / "release/bystander/__init__.py").touch()
    return str(folder / "release")


def _masked_rows(folder: Path, release_path: str) -> Iterator[Row]:
    def gate(vocabulary: int, options: str = "") -> tuple[str, ...]:
        (folder / "masked.py").write_text(MASKED.format(vocabulary=vocabulary, options=options))
        return "--gate", "masked.py", "--seed", "0"

    seconds = statistics.median(_check(folder, *gate(8)) for _ in range(REPEATS))
    yield Row("a masked target with five laws, on two cores", "s", seconds, max_value=10)

    (folder / "ranks.py").write_text(RANKS)
    seconds = statistics.median(_check(folder, "--gate", "ranks.py", "--seed", "0") for _ in range(REPEATS))
    yield Row("a step under DDP with ranks and five laws, on two cores", "s", seconds, max_value=20)

    one_law = ("--law", "masked.padding-inert")
    ours = _check(folder, *gate(32_000), *one_law)
    release = _check(folder, *gate(32_000), *one_law, PYTHONPATH=release_path)
    yield Row("one law with shape=(32000,)", "s", ours, peer=release, peer_name=RELEASE, min_speedup=5)

    def seconds_a_token(tokens: int) -> float:
        _check(
            folder, *gate(8, f", max_tokens={tokens}"), *one_law, "--examples", "1", "--json", "report.json"
        )
        return json.loads((folder / "report.json").read_text())["results"][0]["seconds"] / tokens

    name = f"one law, for each token of max_tokens={MANY_TOKENS}; the floor is with {FEW_TOKENS}"
    yield Row(name, "s", seconds_a_token(MANY_TOKENS), floor=seconds_a_token(FEW_TOKENS), max_over_floor=1)


def suite() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for file, text in {
            "gate.py": GATE,
            "torch_gate.py": f"import torch\n{GATE}",
            "plain.py": PLAIN,
        }.items():
            (folder / file).write_text(text)
        yield _case_row(folder)
        for what, gate, most_seconds in (("without", "gate.py", 3), ("with", "torch_gate.py", 10)):
            seconds = statistics.median(_check(folder, "--gate", gate) for _ in range(REPEATS))
            yield Row(f"a small gate {what} torch, on two cores", "s", seconds, max_value=most_seconds)
        release_path = _unpack_release(folder)
        yield from _masked_rows(folder, release_path)
        ours, release = _check(folder), _check(folder, PYTHONPATH=release_path)
        name = "bystander check, on two cores"
        yield Row(name, "s", ours, peer=release, peer_name=RELEASE, min_speedup=4 / 3, max_value=60)
