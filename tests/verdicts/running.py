"""Writes specimens into a folder, and runs bystander's command line on them."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from itertools import zip_longest

from .designs import join_blocks
from .judging import ERROR, FALSE_ALARM, FALSE_PASS, Mistake, exit_codes, judge

ARGUMENTS = {
    "check": ["check", "new"],
    "check --base": ["check", "new", "--base", "old"],
    "control": ["control", "--old", "old", "--new", "new"],
}
GATE_IMPORTS = """
import torch
from hypothesis import strategies as st

from bystander.harness import Gate
from bystander.properties import PerRow, PerToken
"""


def batches(specimens, size):
    """Groups that can share a gate, and so the seconds that a command takes to start: one verdict each."""
    groups = defaultdict(list)
    for specimen in specimens:
        groups[specimen.kind, specimen.verdict].append(specimen)
    cut = [[group[start : start + size] for start in range(0, len(group), size)] for group in groups.values()]
    # In turns, so that a long run shows a mistake of any kind early.
    return [batch for turn in zip_longest(*cut) for batch in turn if batch]


def write(batch, folder):
    for specimen in batch:
        for side, design in (("old", specimen.old), ("new", specimen.new)):
            if design:
                (folder / side).mkdir(parents=True, exist_ok=True)
                (folder / side / f"{specimen.name}.py").write_text(design.source())
    imports = "".join(f"import {specimen.name}\n" for specimen in batch)
    targets = (specimen.new.declaration(specimen.name) for specimen in batch)
    (folder / "gate.py").write_text(join_blocks(f"{GATE_IMPORTS}\n{imports}\ngate = Gate()", *targets))


def run_as_a_process(arguments, folder):
    """Returns the exit code and all that was printed."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", "bystander.harness", *arguments],
        cwd=folder,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.returncode, done.stdout


def mistakes(batch, folder, *, profile="ci", seed=1, run=run_as_a_process):
    """Runs each command that the batch's verdict calls for. Reports and output are left in the folder."""
    write(batch, folder)
    found = []
    for command, expected_code in exit_codes(batch[0]).items():
        report = folder / f"{command.split()[0]}.json"
        report.unlink(missing_ok=True)
        options = ["--gate", "gate.py", "--json", report.name, "--profile", profile, "--seed", str(seed)]
        code, output = run([*ARGUMENTS[command], *options, "-n", "1"], folder)
        report.with_suffix(".txt").write_text(output)
        if not report.exists():
            found.append(Mistake(ERROR, folder.name, f"{command} wrote no report: {output[-600:]}"))
            continue
        content = json.loads(report.read_text())
        own = [mistake for specimen in batch if (mistake := judge(specimen, command, content))]
        # A wrong verdict explains a wrong exit code, and should not count twice.
        if not own and (code, content["exit_code"]) != (expected_code, expected_code):
            kind = {(0, 1): FALSE_PASS, (1, 0): FALSE_ALARM}.get((code, expected_code), ERROR)
            what = f"{command} should exit with {expected_code}, not {code} ({content['exit_code']} in JSON)"
            own.append(Mistake(kind, folder.name, what))
        found += own
    return found
