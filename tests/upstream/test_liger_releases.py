"""The masked laws on real Liger wheels. Each shrunk case is then given to Liger's own function."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from bystander.harness.core.sources.releases import fetch_release

from .masked_helpers import broken_laws, each_of, fixed_case, seeds

pytestmark = pytest.mark.download

FAULTS = {
    "fused_linear_jsd": ("0.6.4", "0.6.5", "jsd"),
    "fused_linear_cross_entropy.none": ("0.8.1", "0.8.2", "cross_entropy"),
}


def run_on(version, script, *arguments, text=""):
    release = str(fetch_release("liger-kernel", version))
    environment = {"PYTHONPATH": release, "TRITON_INTERPRET": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, script, *arguments]
    return subprocess.check_output(command, input=text, env=os.environ | environment, text=True)


@cache
def directly(version, function, case):
    """Most seeds shrink to the same case."""
    return run_on(version, Path(__file__).with_name("liger_directly.py"), function, text=case).split()[-1]


@pytest.mark.parametrize(
    ("target", "number"), [each for name in FAULTS for each in seeds(name, id=name, in_ci="entropy" in name)]
)
def test_a_fault_is_found_and_its_fix_proved(report, target, number):
    old, new, function = FAULTS[target]
    case = json.dumps(fixed_case(report, "liger-kernel", old, new, target, "values-inert", number))
    assert (directly(old, function, case), directly(new, function, case)) == ("different", "same")


@pytest.mark.findings
def test_the_findings_in_the_manual(report, seed):
    chunked, triton = "fused_linear_grpo.", "grpo_loss."
    diluted = "grpo dr_grpo sapo luspo luspo.token"
    assert broken_laws(report, "liger-kernel==0.8.7", seed) == {
        *each_of(diluted, "idle-row-inert", prefix=chunked),
        *each_of(diluted, "idle-row-inert", prefix=triton),
        *each_of("luspo luspo.token", "values-inert", "padding-inert", "no-gradient", prefix=chunked),
        *each_of("luspo luspo.token", "padding-inert", prefix=triton),
        *each_of("dapo cispo vespo", "split-adds-up", prefix=chunked),
        *each_of(f"{chunked}bnpo {triton}bnpo", "split-adds-up (known)"),
        *each_of("dpo.logits kto.logits", "values-inert", "padding-inert", prefix="fused_linear_"),
    }


@pytest.mark.findings
def test_each_open_finding_shows_when_liger_is_called_directly():
    script = Path(__file__).with_name("liger_open_findings.py")
    pairs = json.loads(run_on("0.8.7", script).splitlines()[-1])
    unchanged = {name for name, (plain, other) in pairs.items() if other == pytest.approx(plain, rel=1e-4)}
    assert unchanged == {"dapo in micro-batches, given the count"}
    for name in ("chunked", "triton"):
        plain, with_an_idle_row = pairs[f"{name} grpo with an idle row"]
        assert with_an_idle_row == pytest.approx(plain / 2)
