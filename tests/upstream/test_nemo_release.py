"""Negative controls on the real NeMo wheel."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from benchmarks import upstream
from bystander.accelerated import BiasingArena, BoostingTree
from bystander.harness.core.sources.releases import fetch_release
from tests.searching import Searcher, statuses

pytestmark = pytest.mark.download

RELEASE = "nemo-toolkit==3.0.0"
LISTS = [[[1, 2, 3], [4, 1]], [[2, 3], [3, 4]], [[4, 2]]]
STORE = "nemo/collections/asr/parts/context_biasing/biasing_multi_model.py"
BROKEN = {
    *(f"arena.{name}" for name in ("offsets-non-negative", "free-slots-empty", "dead-ids-fail-closed")),
    *(f"arena.{name}" for name in ("refusal-changes-nothing", "sentinel-rows-zero", "has-models")),
    *(f"arena.{name}" for name in ("state-dict-round-trip", "backends-agree")),
    *(f"tree.{name}" for name in ("order-free", "abandoned-match-nets-zero", "unspoken-phrase-inert")),
}
HELD = {
    *(f"arena.{name}" for name in ("survivors-unchanged", "slot-reuse", "extents-in-bounds")),
    *(f"arena.{name}" for name in ("layout-matches-oracle", "scores-match-oracle", "callbacks-on-move")),
}


@pytest.fixture
def nemo():
    with upstream.loaded(RELEASE) as gate:
        yield gate


@pytest.mark.parametrize(("removed", "negatives"), [(0, 126), (1, 0), (2, 0)])
def test_a_front_removal_turns_offsets_negative(nemo, removed, negatives):
    theirs, ours = nemo.GPUBiasingMultiModel(5), BiasingArena(5)
    ours.reserve(models=128)
    for phrases in LISTS:
        theirs.add_model(nemo.tree(phrases, 5))
        ours.add_model(BoostingTree.from_token_ids(phrases, 5))
    theirs.remove_model(removed)
    ours.remove_model(removed)
    ours.compact()
    assert (int((theirs.model2states_offset < 0).sum()), len(theirs.model2states_offset)) == (negatives, 128)
    assert [min(slot.state_offset, slot.arc_offset) < 0 for slot in ours.layout().slots] == [False] * 128


def test_removing_outside_inference_mode_after_growing_inside_it(nemo):
    class Tiny(nemo.GPUBiasingMultiModel):
        INIT_NUM_MODELS, INIT_NUM_STATES, INIT_NUM_ARCS = 2, 8, 32

    theirs, ours = Tiny(5), BiasingArena(5)
    with torch.inference_mode():
        for phrases in LISTS:
            theirs.add_model(nemo.tree(phrases, 5))
            ours.add_model(BoostingTree.from_token_ids(phrases, 5))
    with pytest.raises(RuntimeError, match=r"(?i)inference"):
        theirs.remove_model(0)
    batch = (torch.tensor([1, 1]), torch.tensor([1, 2]))
    before = ours.advance(*batch)
    ours.remove_model(0)
    ours.compact()
    assert all(map(torch.equal, before, ours.advance(*batch)))


def test_the_gate_finds_what_is_broken_and_clears_the_rest(report, seed):
    results = report("check", RELEASE, "--seed", seed, "--target", "arena", expect=1)["results"]
    assert {result["law"] for result in results if result["status"] == "broken"} == BROKEN
    assert {result["law"] for result in results if result["status"] == "held"} == HELD
    (path,) = (result["case"] for result in results if result["law"] == "arena.offsets-non-negative")
    assert [step["op"] for step in json.loads(Path(path).read_text())["case"]["steps"]] == ["add", "remove"]


@pytest.fixture
def fork(here):
    """A copy of the release, to be edited by a function of its store's text."""

    def edit(change):
        shutil.copytree(fetch_release("nemo-toolkit", "3.0.0") / "nemo", here / "a fork/nemo")
        text = (here / "a fork" / STORE).read_text()
        assert change(text) != text
        (here / "a fork" / STORE).write_text(change(text))
        return "a fork"

    return edit


def test_control_proves_a_fix_in_a_fork(report, fork):
    fixed = fork(lambda text: text.replace("_offset < start_", "_offset <= start_"))
    laws = ("--law", "*offsets*", "--law", "*free-slots*", "--law", "*layout*", "--law", "*has-models")
    results = report("control", "--old", RELEASE, "--new", fixed, *laws, "--backend", "torch", expect=0)[
        "results"
    ]
    assert [result["verdict"] for result in results] == ["fixed", "fixed", "held", "still broken"]


def test_a_hang_planted_in_a_fork_is_stopped(report, fork):
    hanging = fork(lambda text: text.replace("start_state_not_processed &= current", "_ = current"))
    results = report("check", hanging, "--timeout", 2, "--law", "*survivors*", "--law", "*layout*", expect=1)[
        "results"
    ]
    assert [result["failure"] and result["failure"]["kind"] for result in results] == [None, "hang"]
    assert STORE in results[1]["failure"]["where"][-1]


def test_a_fork_with_further_imports_is_still_checked(report, fork):
    imports = (
        "import a_missing_package.inner\n"
        "from nemo.collections.common.parts import mask_sequence_tensor\n"
        "from nemo.core import NeuralModule\n"
        "from nemo.utils import AppState, logging\n"
    )
    edited = fork(lambda text: text.replace("from nemo.utils import logging\n", imports))
    found = report("check", edited, "--law", "*offsets*", "--law", "*slot-reuse", expect=1)
    assert [result["status"] for result in found["results"]] == ["broken", "held"]
    assert "a_missing_package" in found["subjects"][0]["stand_ins"]


def test_a_copy_of_the_built_in_gate_can_be_edited(bystander, here):
    text = bystander("gates", "nemo", expect=0)
    assert text.count('"NeMo"') == 1
    (here / "gate.py").write_text(text.replace('"NeMo"', '"our NeMo"'))
    output = bystander("check", RELEASE, "--gate", "gate.py", "--law", "*offsets*", expect=1)
    assert "our NeMo, version 3.0.0" in output


def clamp_ids(text):
    """Streams with no list get the boosts of the list in slot 0."""
    line = "        assert model_ids.shape[0] == states.shape[0]\n"
    return text.replace(line, f"{line}        model_ids = model_ids.clamp(min=0)\n")


def test_a_new_fault_does_not_hide_behind_an_old_one(report, bystander, fork):
    worse, laws = fork(clamp_ids), ("--law", "*sentinel*", "--law", "*offsets*", "--backend", "torch")
    results = report("check", worse, "--base", RELEASE, *laws, expect=1)["results"]
    assert [(result["status"], result["inherited"]) for result in results] == [
        ("broken", True),
        ("broken", False),
    ]
    assert "a row with id -1" in bystander("diff", RELEASE, worse, "--backend", "torch", expect=1)
    results = report("control", "--old", RELEASE, "--new", worse, *laws, expect=1)["results"]
    assert [result["verdict"] for result in results] == ["still broken", "regressed"]


@pytest.mark.parametrize("new", ["_offset <  start_", "_offset <= start_"], ids=["no change", "the fix"])
def test_a_fork_that_adds_no_fault_passes_against_its_base(bystander, fork, new):
    edited = fork(lambda text: text.replace("_offset < start_", new))
    output = bystander(
        "check", edited, "--base", RELEASE, "--target", "arena", "--profile", "quick", expect=0
    )
    assert "broken (inherited)" in output


@pytest.mark.gpu
def test_an_illegal_access_on_the_gpu_is_a_finding(report):
    (result,) = report("check", RELEASE, "--law", "*dead-ids*", "--backend", "cuda", expect=1)["results"]
    assert (result["status"], result["unstable"]) == ("broken", False)


@pytest.mark.parametrize("seeds", [1, pytest.param(10, marks=pytest.mark.findings)])
def test_as_a_pool_it_shows_the_negative_offsets_with_no_adapter(seeds):
    with Searcher(RELEASE) as search:
        results = search("pool", "vacant-slots-neutral", range(seeds))
        assert statuses(search("pool", "member-alone", examples=25)) == ["held"]
    assert statuses(results) == ["broken"] * seeds
    assert all(result.failure.actual.startswith("int64(-") for result in results)
    assert max(len(result.counterexample.lines) for result in results) <= 5
