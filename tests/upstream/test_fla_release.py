"""Kernels of flash-linear-attention with `cu_seqlens` or a state, in the interpreter and on a GPU."""

import shutil
from pathlib import Path

import pytest

from bystander.harness.core.sources.trees import find_tree

pytestmark = pytest.mark.download
RELEASE = "fla-core==0.6.2"
GATE = ("--gate", Path(__file__).with_name("gates") / "fla_gate.py")
BACKENDS = [
    pytest.param("interpreter", marks=pytest.mark.findings),
    pytest.param("cuda", marks=pytest.mark.gpu),
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("target", "laws"), [("hgrn", 4), ("chunked", 6)])
def test_it_holds(report, backend, target, laws):
    results = report("check", RELEASE, *GATE, "--target", target, "--backend", backend, expect=0)["results"]
    assert [result["status"] for result in results] == ["held"] * laws


@pytest.mark.parametrize("backend", BACKENDS)
def test_it_is_caught_with_its_boundaries_ignored(report, cleanup, here, backend):
    shutil.copytree(find_tree(RELEASE, cleanup).root, here / "copy")
    module, check = here / "copy/fla/ops/hgrn/fused_recurrent.py", "    if cu_seqlens is not None:\n"
    assert module.read_text().count(check) == 1
    module.write_text(module.read_text().replace(check, f"    cu_seqlens = None\n{check}"))
    options = ("--backend", backend, "--law", "masked.neighbours-inert", "--law", "masked.row-alone")
    results = report("check", "copy", *GATE, *options, expect=1)["results"]
    assert [result["status"] for result in results] == ["broken"] * 2
