"""The masked laws on real Liger wheels. Each shrunk case is then given to Liger's own function, by hand."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from bystander.harness.core.sources.releases import fetch_release

from .masked_helpers import broken_laws, fixed_case, seeds

pytestmark = pytest.mark.download

FAULTS = {
    "fused_linear_jsd": ("0.6.4", "0.6.5", "jsd"),
    "fused_linear_cross_entropy.none": ("0.8.1", "0.8.2", "cross_entropy"),
}


@cache
def by_hand(version, function, case):
    """Most seeds shrink to the same case."""
    release = str(fetch_release("liger-kernel", version))
    environment = {"PYTHONPATH": release, "TRITON_INTERPRET": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, Path(__file__).with_name("liger_by_hand.py"), function]
    return subprocess.check_output(command, input=case, env=os.environ | environment, text=True).split()[-1]


@pytest.mark.parametrize(
    ("target", "number"), [each for name in FAULTS for each in seeds(name, id=name, in_ci="entropy" in name)]
)
def test_a_fault_is_found_and_its_fix_proved(report, target, number):
    old, new, function = FAULTS[target]
    case = json.dumps(fixed_case(report, "liger-kernel", old, new, target, "values-inert", number))
    assert (by_hand(old, function, case), by_hand(new, function, case)) == ("different", "same")


@pytest.mark.findings
def test_the_findings_in_the_manual(report, seed):
    diluted = {f"fused_linear_grpo.{name} idle-row-inert" for name in ("grpo", "dr_grpo", "sapo", "luspo")}
    leaks = {f"fused_linear_grpo.luspo {law}" for law in ("values-inert", "padding-inert", "no-gradient")}
    assert broken_laws(report, "liger-kernel==0.8.7", seed) == diluted | leaks
