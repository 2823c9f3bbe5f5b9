"""The gate's own cost: one law against plain Hypothesis, and whole commands."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .frame import Row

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


def _run(folder: Path, *arguments: str, cores: int) -> tuple[str, float]:
    """A Python command's output and its wall time, on that many cores."""
    start = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-P", *arguments],
        cwd=folder,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        stderr=subprocess.DEVNULL,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores]),
    )
    return output, time.perf_counter() - start


def _check(folder: Path, *arguments: str, cores: int = 2) -> float:
    return _run(folder, "-m", "bystander.harness", "check", *arguments, cores=cores)[1]


def _case_row(folder: Path) -> Row:
    """On one core, so that the gate gains nothing by drawing in one process while another runs."""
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


def suite() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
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
        yield Row("bystander check, on two cores", "s", _check(folder), max_value=60)
