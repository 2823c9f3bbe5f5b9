"""The gate on our own code: every law, on every backend that this machine has. And what every gate says."""

import ast
from pathlib import Path

import pytest

from bystander.harness import law_tests
from bystander.harness.table import built_in_gates

test_law = law_tests("builtin", seed=0, corpus=Path(__file__).parents[1] / "corpus")


@pytest.mark.gpu
@pytest.mark.parametrize("vocab_size", [1, 5, 1024, 51_865, 151_936])
def test_compiled_kernels_keep_every_law_at_real_vocabulary_sizes(report, vocab_size):
    profile = "ci" if vocab_size <= 1024 else "quick"
    laws = ("--law", "arena.*", "--law", "tree.*")
    results = report(
        "check", *laws, "--backend", "cuda", "--vocab", vocab_size, "--profile", profile, expect=0
    )
    assert [(r["backend"], r["status"]) for r in results["results"]] == [("cuda", "held")] * 22


@pytest.mark.parametrize("gate", built_in_gates(), ids=lambda gate: gate.name)
def test_a_gate_says_what_it_covers_and_what_it_leaves_out(gate):
    """From its source, since loading it needs its project."""
    nodes = list(ast.walk(ast.parse(gate.path.read_text())))
    (made,) = (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "Gate")
    notes = [node.value for node in ast.walk(made) if isinstance(node, ast.Constant)]
    assert {"Covers", "Leaves out"} <= {note.partition(": ")[0] for note in notes}


def test_every_report_shows_those_notes(bystander, here):
    files = ("--json", "report.json", "--markdown", "report.md")
    console = bystander("check", "--law", "tree.order-free", "--examples", 1, *files, expect=0)
    for text in (console, (here / "report.json").read_text(), (here / "report.md").read_text()):
        assert "Covers: the arena" in text
        assert "Leaves out: " in text
