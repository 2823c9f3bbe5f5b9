"""A user's Triton kernel, in the interpreter and on a GPU."""

import subprocess
import sys

import pytest

pytest.importorskip("triton")

KERNEL = """
import torch
import triton
import triton.language as tl


@triton.jit
def double_kernel(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, mask=at < n)
    tl.store(out + at, 2 * values, mask=at < n)


def double(x):
    out = torch.empty_like(x)
    double_kernel[(triton.cdiv(len(x), 8),)](x, out, len(x), BLOCK=8)
    return out
"""
GATE = """
import torch
from kernel import double

@gate.law("double.exact", {"values": st.lists(st.integers(0, 9), min_size=1, max_size=20)}, kernels=True)
def exact(values, device):
    x = torch.tensor(values, dtype=torch.float32, device=device)
    assert torch.equal(double(x), 2 * x)
"""
BACKENDS = ["interpreter", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_correct_kernel_holds(write, check, backend):
    write(kernel=KERNEL, gate=GATE)
    (result,) = check("--backend", backend, expect=0)
    assert (result["status"], result["examples"]) == ("held", 100)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_unwritten_last_element_is_caught(write, check, backend):
    write(kernel=KERNEL.replace("values, mask=at < n", "values, mask=at < n - 1"), gate=GATE)
    (result,) = check("--backend", backend, expect=1)
    assert result["counterexample"] == {"values": [0]}
    assert "they first differ at [0]: nan against 0.0" in result["failure"]["detail"]


@pytest.mark.parametrize(
    ("sound", "faulty", "what", "tensor"),
    [
        ("x + at, mask=at < n", "x + at, mask=at <= n", "load", "x"),
        ("values, mask=at < n", "values", "store", "out"),
    ],
)
def test_an_access_past_the_tensor_is_caught_with_no_gpu(write, check, sound, faulty, what, tensor):
    write(kernel=KERNEL.replace(sound, faulty), gate=GATE)
    (result,) = check(expect=1)
    failure = result["failure"]
    assert failure["what"] == f"a {what} in the kernel double_kernel"
    assert (failure["expected"], failure["actual"]) == (f"one of the 1 elements of {tensor}", "element 1")


@pytest.mark.gpu
def test_a_cuda_fault_is_the_subjects_though_it_surfaces_in_the_gate(write, check):
    write(kernel=KERNEL.replace("out + at,", "out + at.to(tl.int64) + (1 << 40),"), gate=GATE)
    (result,) = check("--backend", "cuda", expect=1)
    assert "illegal memory access" in result["failure"]["actual"]


def test_a_backend_that_was_asked_for_must_run(write, bystander):
    write(kernel=KERNEL, gate=GATE)
    backends = ("--backend", "interpreter", "--backend", "cuda", "--profile", "quick")
    output = bystander("check", "--gate", "gate.py", *backends, expect=2, CUDA_VISIBLE_DEVICES="")
    assert "nothing ran for --backend cuda: no CUDA device" in output


THROUGH_A_TABLE = """
import torch
import triton
import triton.language as tl

FACTOR = torch.tensor([2.0])


@triton.jit
def double_kernel(x, table, out, n, BLOCK: tl.constexpr):
    factor = tl.load(tl.load(table).to(tl.pointer_type(tl.float32)))
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(out + at, factor * tl.load(x + at, mask=at < n), mask=at < n)


def double(x):
    out = torch.empty_like(x)
    double_kernel[(1,)](x, torch.tensor([FACTOR.data_ptr()]), out, len(x), BLOCK=8)
    return out
"""
QUICKLY = ("--backend", "interpreter", "--profile", "quick")


def test_a_kernel_may_loop_and_reach_a_module_level_tensor_through_a_table(write, check):
    write(kernel=THROUGH_A_TABLE, gate=GATE)
    check(*QUICKLY, expect=0)


def test_a_kernel_may_join_a_scalar_comparison_to_its_mask(write, check):
    write(kernel=KERNEL.replace("mask=at < n", "mask=(at < n) & (tl.program_id(0) < n)"), gate=GATE)
    check(*QUICKLY, expect=0)


def with_libdevice(expression):
    """Only a long input reaches it, so if it raised, that would pass for a finding."""
    imports = (
        "from triton.language.extra import libdevice\n"
        "from triton.language.extra.cuda.libdevice import pow, tanh\n"
    )
    store = "    tl.store(out + at, 2 * values, mask=at < n)\n"
    return imports + KERNEL.replace(
        store, f"{store}    if n > 3:\n    {store.replace('2 * values', expression)}"
    )


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("libdevice.sqrt(4 * pow(values, 2))", "held"),
        ("values * pow(2.0, tanh(values + 50))", "held"),
        ("values * pow(2.0, tanh(values))", "broken"),
        ("libdevice.j0(values)", "error"),
    ],
)
def test_a_kernel_may_call_libdevice(write, check, expression, expected):
    write(kernel=with_libdevice(expression), gate=GATE)
    (result,) = check(*QUICKLY, expect=["held", "broken", "error"].index(expected))
    assert result["status"] == expected
    assert ("has no libdevice.j0" in (result["note"] or "")) == (expected == "error")


def test_a_table_that_points_at_no_tensor_is_caught(write, check):
    write(kernel=THROUGH_A_TABLE.replace("data_ptr()", "data_ptr() + 4"), gate=GATE)
    assert check(*QUICKLY, expect=1)[0]["failure"]["what"] == "a load in the kernel double_kernel"


def test_a_triton_that_lacks_a_private_name_is_an_error(write, check):
    lacking = "import triton.runtime.interpreter\ndel triton.runtime.interpreter.GridExecutor._init_args_hst"
    write(kernel=KERNEL, gate=lacking + GATE)
    (result,) = check(*QUICKLY, expect=2)
    assert "has no triton.runtime.interpreter.GridExecutor._init_args_hst" in result["note"]


@pytest.mark.download
@pytest.mark.findings
def test_a_loop_runs_on_the_oldest_triton(write, check, tmp_path):
    folder = tmp_path / "site-packages"
    install = ["install", "--quiet", "--no-deps", "--no-compile", "--target", folder, "triton==3.6.0"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    write(kernel=f"{THROUGH_A_TABLE}\nassert triton.__version__ == '3.6.0'", gate=GATE)
    check(*QUICKLY, expect=0, PYTHONPATH=str(folder))
