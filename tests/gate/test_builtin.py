"""The gate on our own code: every law, on every backend that this machine has."""

from pathlib import Path

import pytest

from bystander.harness import law_tests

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
