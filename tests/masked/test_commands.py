"""Masked targets through the command line."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from bystander.harness import CannotRun, Gate
from bystander.harness.core.engine.codec import decode
from bystander.properties import PerRow, PerToken
from tests.conftest import replay_command

SAMPLE = Path(__file__).parents[1] / "formats/case-masked-1.json"
LOSS_GATE = """
from losses import loss
gate.masked({"x": PerToken(), "weight": PerRow()}, output="scalar", grad="x", also="wild-values-inert")(loss)
"""
LOSS = "def loss(x, weight, mask):\n    return (x * weight[:, None]){}\n"
DILUTED, LEAKY = ".where(mask, 0).sum(1).mean()", ".mul(mask).sum()"


@pytest.fixture
def subject(here):
    def write(name, text):
        (here / name).mkdir()
        (here / name / "losses.py").write_text(text)
        return name

    return write


def test_a_failure_is_small_readable_and_replays(bystander, write_gate, subject):
    gate, old = write_gate(LOSS_GATE), subject("old", LOSS.format(DILUTED))
    output = bystander("check", old, *gate, "--law", "*idle*", expect=1)
    shown = [" ".join(line.split()) for line in output.strip().splitlines()]
    assert [shown.pop(1), shown.pop(2)] == ["target: loss", "broken outputs: result, gradient of x"]
    assert shown[:7] == [
        "masked.idle-row-inert is broken on old (torch)",
        "A row with no active token changes nothing.",
        "1 row takes part, of 1 token",
        "the result differs",
        "| plain batch | with an idle row",
        "mask | 1 | 1",
        "| | 0",
    ]
    assert shown[7:9] == ["input x | -1.5 | -1.5", "| | (0)"]
    assert shown[15:17] == ["expected: -1.5 (plain batch)", "actual: -0.75 (with an idle row)"]
    replay = replay_command(output)[1:]
    assert "with an idle row" in bystander(*replay, expect=1)


def test_control_and_diff(report, bystander, write_gate, subject):
    gate = write_gate(LOSS_GATE)
    old, new = subject("old", LOSS.format(DILUTED)), subject("new", LOSS.format(".where(mask, 0).sum()"))
    laws = ("--law", "*idle*", "--law", "*padding*")
    results = report("control", "--old", old, "--new", new, *gate, *laws, expect=0)["results"]
    assert [each["verdict"] for each in results] == ["held", "fixed"]
    output = bystander("diff", old, new, *gate, expect=1)
    assert "first differing field: result" in output
    assert "row 0: x = [" in output
    twin = subject("twin", LOSS.format(".masked_fill(~mask, 0).sum()"))
    assert "identical" in bystander("diff", new, twin, *gate, expect=0)
    leaky = subject("leaky", LOSS.format(LEAKY))
    assert "under the mask" in bystander("diff", new, leaky, *gate[:2], expect=1)


def test_refused_cases_are_counted_and_a_law_with_none_left_is_an_error(report, write_gate):
    gate = write_gate("""
def declare(name, function, **options):
    gate.masked({"x": PerToken()}, output="scalar", name=name, **options)(function)
declare("picky", lambda x, mask: x[mask].topk(6).values.sum())
declare("typo", lambda x, mask: x.summ())
declare("nan", lambda x, mask: x[mask].sum() * torch.nan)
declare("detached", lambda x, mask: x[mask].sum().detach(), grad="x", skip="padding-inert")
declare("lacking", lambda x, mask: mask.all() or __import__("no_such_package"))
""")
    results = report("check", *gate, "--law", "*padding*", "--law", "*gradient", expect=2)["results"]
    picky, *others = results
    assert (picky["status"], picky["examples"], picky["discarded"] > 0) == ("held", 25, True)
    causes = ("raised AttributeError", "all NaN", "no gradient reaches x at all", "no_such_package")
    assert [(r["status"], cause in r["note"]) for r, cause in zip(others, causes, strict=True)] == [
        ("error", True)
    ] * 4


def test_a_wrong_declaration_is_exit_2(bystander, write_gate):
    gate = write_gate('gate.masked({"x": PerToken()}, output="scalar")(lambda x, mask: (x * mask).sum(1))')
    output = bystander("check", *gate, "--law", "*order*", expect=2)
    assert 'Declare output="row"' in output
    assert "is broken" not in output
    gate = write_gate('gate.masked({"x": PerToken(1, 0)}, output="row")(lambda x, mask: x)', "other.py")
    assert "Swap them (at " in bystander("check", *gate, expect=2)


KERNEL = """
import triton
import triton.language as tl

@triton.jit
def row_sums(p_x, p_mask, p_out, width, BLOCK: tl.constexpr, MASKED: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    on = tl.load(p_mask + row * width + columns, columns < width, 0) != 0
    x = tl.load(p_x + row * width + columns, on if MASKED else columns < width, 0)
    tl.store(p_out + row, tl.sum(x))

def declare(name, masked):
    @gate.masked({"x": PerToken()}, output="row", kernels=True, name=name)
    def sums(x, mask, device):
        assert x.dtype == torch.float32
        out = torch.empty(len(x), device=device)
        row_sums[(len(x),)](x, mask, out, x.shape[1], triton.next_power_of_2(x.shape[1]), masked)
        return out

declare("sound", True)
declare("leaky", False)
"""


@pytest.mark.parametrize("backend", ["interpreter", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_kernel(report, write_gate, backend):
    pytest.importorskip("triton")
    options = (*write_gate(KERNEL), "--law", "*padding*", "--backend", backend)
    results = report("check", *options, expect=1)["results"]
    assert [(each["target"], each["status"]) for each in results] == [("sound", "held"), ("leaky", "broken")]


def test_the_stored_sample_still_finds_its_fault(bystander, write_gate, subject):
    gate = write_gate(LOSS_GATE)[:2]
    assert "nan" in bystander("replay", SAMPLE, subject("old", LOSS.format(LEAKY)), *gate, expect=1)
    sound = "def loss(x, weight, mask):\n    return (x[mask] * weight[:, None].expand_as(x)[mask]).sum()\n"
    assert "1 held" in bystander("replay", SAMPLE, subject("new", sound), *gate, expect=0)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"lengths": [3, 1]}, "x needs 3 numbers"),
        ({"lengths": [2]}, "a positive integer for each row"),
        ({"filler": {"x": [9.0], "weight": [1.0]}}, "outside its range"),
        ({"refill": {"x": [1.0, {"float": "nan"}]}}, "outside its range"),
        ({"filler": {"x": [1.0]}}, "takes the inputs x, weight"),
        ({"filler": {"x": ["1"]}}, "a list of numbers"),
        ({"gaps": [[0], []]}, "after the first"),
        ({"order": [0, 0]}, "each row once"),
        ({"cuts": [2]}, "rows after the first"),
        ({"idle": [3]}, "from 0 to 2"),
        ({"padding": -1}, "padding must be"),
        ({"width": 3}, "and may have"),
    ],
)
def test_an_edited_case_cannot_make_a_sound_function_look_broken(edit, cause):
    gate = Gate()
    gate.masked({"x": PerToken(), "weight": PerRow()}, output="scalar")(lambda **inputs: 0)
    with pytest.raises(CannotRun, match=cause):
        decode(gate.targets[0].laws[0].case_type, json.dumps(json.loads(SAMPLE.read_text())["case"] | edit))


def test_declaring_inputs_does_not_load_torch(here):
    code = "import sys; from bystander.properties import PerRow, PerToken; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=here, text=True) == "False\n"


def test_our_own_targets_are_unsupported_without_transformers(report, here):
    (here / "sitecustomize.py").write_text("import sys\nsys.modules['transformers'] = None\n")
    laws = ("--law", "masked.padding-inert", "--profile", "quick")
    results = report("check", *laws, expect=2, PYTHONPATH=str(here))["results"]
    masked = [(each["status"], each["note"]) for each in results]
    assert masked == [("unsupported", "transformers is not installed")] * 2
