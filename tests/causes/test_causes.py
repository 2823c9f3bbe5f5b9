"""The cause names the line at fault, reaches every report, and never changes a verdict."""

import json
from pathlib import Path

import pytest

from tests.conftest import replay_command
from tests.searching import Searcher

SMALL = Path(__file__).with_name("small")
LOSS = "def loss(x, mask):\n    kept = x * mask\n    return kept.mean()\n"
GATE = """
from bystander.harness import Gate
from bystander.properties import PerToken
from loss import loss

gate = Gate()
gate.masked({"x": PerToken()}, output="scalar")(loss)
"""
CHECK = ("check", "--gate", "gate.py", "--law", "masked.padding-inert", "--profile", "quick")


@pytest.fixture(scope="module")
def cause_of():
    with Searcher(SMALL, [SMALL / "gate.py"]) as search:

        def cause(target, law):
            search.family, law = law.split(".")
            (result,) = search(target, law, large=False)
            return result.failure.cause

        yield cause


@pytest.mark.parametrize(
    ("target", "law", "sure"),
    [
        ("plain_mean", "masked.padding-inert", True),
        ("python_count", "masked.idle-row-inert", True),
        ("item_count", "masked.padding-inert", True),
        ("written_in_place", "masked.values-inert", True),
        ("last_column", "masked.padding-inert", True),
        ("through_numpy", "masked.values-inert", True),
        ("forgotten_argument", "masked.values-inert", False),
        ("only_the_gradient", "masked.padding-inert", True),
        ("first_nan", "masked.idle-row-inert", False),
        ("one_too_many", "masked.padding-inert", False),
        ("guessed_mask", "masked.values-inert", False),
        ("raises", "masked.padding-inert", False),
        ("local_count", "masked.split-adds-up", False),
        ("gradient_of_each_part", "masked.micro-batch-size-free", False),
        ("largest_on_each_rank", "masked.ranks-agree", True),
        ("forgetful", "stream.chunks-agree", True),
        ("two_ways", "stream.decoding-agrees", False),
        ("model", "masked.values-inert", True),
    ],
)
def test_the_cause_is_the_marked_line(cause_of, target, law, sure):
    cause = cause_of(target, law)
    assert (cause.source.partition("  # ")[2], cause.sure) == (f"cause of {target}", sure), cause


def test_a_model_names_its_module_and_a_helper_its_caller(cause_of):
    assert cause_of("model", "masked.padding-inert").module == "layers.1.conv"
    stack = cause_of("forgotten_argument", "masked.padding-inert").stack
    assert [line.function for line in stack] == ["forgotten_argument", "optional_mask"]


@pytest.fixture
def write(here):
    def write(loss=LOSS):
        (here / "loss.py").write_text(loss)
        (here / "gate.py").write_text(GATE)

    return write


def test_every_report_has_the_cause_and_so_has_a_replay(bystander, here, write):
    write()
    output = bystander(*CHECK, "--json", "r.json", "--junit", "r.xml", "--markdown", "r.md", expect=1)
    replayed = bystander(*replay_command(output)[1:], expect=1)
    for text in (output, replayed, (here / "r.xml").read_text(), (here / "r.md").read_text()):
        assert "cause: loss.py:3, in loss" in text
    assert "::error" not in output
    cause = json.loads((here / "r.json").read_text())["results"][0]["cause"]
    assert (cause["file"], cause["line"], cause["sure"]) == ("loss.py", 3, True)
    assert cause["stack"] == [{"file": "loss.py", "line": 3, "function": "loss"}]


def test_only_a_sure_cause_in_the_repository_is_an_annotation(bystander, here, write, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(here.parent))
    write()
    assert "\n::error file=my work/loss.py,line=3,title=masked.padding-inert" in bystander(*CHECK, expect=1)
    monkeypatch.setenv("GITHUB_WORKSPACE", str(here / "elsewhere"))
    assert "::error" not in bystander(*CHECK, expect=1)
    monkeypatch.setenv("GITHUB_WORKSPACE", str(here))
    write("def loss(x, mask):\n    one = x.mean()\n    other = x.exp().mean()\n    return one + other\n")
    output = bystander(*CHECK, expect=1)
    assert "cause, as a guess: loss.py:2" in output
    assert "::error" not in output


@pytest.mark.parametrize(
    "trouble", ["raise ValueError", "os._exit(3)", "while True: pass", "for _ in range(10**9): x = x + 0"]
)
def test_a_finding_stands_if_its_cause_cannot_be_found(report, write, trouble):
    when_recorded = f"    if sys.gettrace():\n        {trouble}\n    kept ="
    write("import os, sys\n" + LOSS.replace("    kept =", when_recorded))
    (result,) = report(*CHECK, "--timeout", 2, expect=1)["results"]
    assert (result["status"], result["unstable"], result["cause"]) == ("broken", False, None)


def test_a_law_that_holds_records_nothing(bystander, here, write):
    when_recorded = "    if sys.gettrace():\n        open('traced', 'w')\n    kept ="
    write("import sys\n" + LOSS.replace("    kept =", when_recorded).replace("mean", "sum"))
    bystander(*CHECK, expect=0)
    assert not (here / "traced").exists()


def test_a_recording_keeps_to_its_cap(monkeypatch):
    import torch

    from bystander.harness.families.recording import recorder

    monkeypatch.setattr(recorder, "_MAX_BYTES", 1_000)
    with (watch := recorder.Recorder()):
        x = torch.ones(100)
        for _ in range(9):
            x = x + 1
    kept = [each.values is not None for each in watch.recording.operations]
    assert kept == [True] * 2 + [False] * 8
