"""The Triton kernels without a GPU: compiled for an H100, and run in the interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

triton = pytest.importorskip("triton", reason="needs triton")


def test_every_kernel_compiles_for_sm_90_without_fma():
    from triton.backends.compiler import GPUTarget

    from bystander.accelerated.arena import triton_backend as backend

    if backend.INTERPRETED:
        pytest.skip("needs TRITON_INTERPRET to be unset")
    variants = [(launcher, "*fp32", "*i64") for launcher in [*backend._ADVANCE.values(), backend._EOS[False]]]
    variants += [(backend._BOOST[False], "*fp32", "*i32"), (backend._STEP, "*i64", "*i64")]
    for logits in ("*fp32", "*fp16", "*bf16"):
        variants += [(backend._BOOST[True], logits, "*i32"), (backend._EOS[True], logits, "*i32")]

    for launcher, *outputs in variants:
        parameters = launcher.kernel.params
        pointers = [*outputs, "*i32", "*i32", "*i32", "*i64", "*i64"]
        types = pointers + [
            "constexpr" if p.is_constexpr else p.annotation for p in parameters[len(pointers) :]
        ]
        signature = dict(zip(launcher.kernel.arg_names, types, strict=True))
        source = triton.compiler.ASTSource(launcher.kernel, signature, launcher.constants)
        ptx = triton.compile(source, GPUTarget("cuda", 90, 32), launcher.options).asm["ptx"]
        assert "fma." not in ptx
        # ptxas may still fuse a multiplication that names no rounding mode.
        assert "mul.f32" not in ptx
        assert launcher is backend._STEP or "mul.rn.f32" in ptx


def test_the_kernels_pass_the_score_tests_in_the_interpreter():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qx",
        "-pno:cacheprovider",
        Path(__file__).with_name("test_scores.py"),
    ]
    result = subprocess.run(
        command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "passed" in result.stdout
    assert "skipped" not in result.stdout
