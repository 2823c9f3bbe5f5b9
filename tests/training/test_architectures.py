"""The sweep of tiny architectures tells a right model from a wrong one."""

import pytest

from benchmarks.training_architectures import Verdict, sweep
from bystander.accelerated.training import attention, tree_decoder

pytest.importorskip("transformers.models.minimax_m3_vl")


def verdicts():
    return {
        name: (shared.verdict, unshared.verdict) for name, shared, unshared in sweep(["minimax_m3_vl_text"])
    }


def test_an_optional_indexer_is_refused_shared_and_right_unshared():
    assert verdicts() == {
        "minimax_m3_vl_text": (Verdict.RIGHT, Verdict.RIGHT),
        "minimax_m3_vl_text+options": (Verdict.REFUSED, Verdict.RIGHT),
    }


def test_an_indexer_that_tree_attention_ignores_is_found(monkeypatch):
    monkeypatch.setattr(attention, "check_keywords", lambda *_: None)
    monkeypatch.setattr(tree_decoder, "check_layer_types", lambda *_: None)
    assert verdicts()["minimax_m3_vl_text+options"] == (Verdict.WRONG, Verdict.RIGHT)
