"""Real and planted faults that need packed rows, two axes, prompts, groups, micro-batches or ranks."""

import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from bystander.harness.core.sources.releases import fetch_release
from tests.searching import Searcher, statuses

pytestmark = pytest.mark.download
GATES = Path(__file__).with_name("gates")


class Check(NamedTuple):
    release: str
    gate: str | Path
    target: str
    law: str


LLAMA = Check("transformers==4.53.0", "llama_gate.py", "hidden_states", "neighbours-inert")
IDEFICS2 = Check("transformers==4.44.2", "idefics2_gate.py", "hidden_states", "values-inert")
FULL_WINDOW = Check("transformers==4.47.1", "trainer_gate.py", "full_window", "micro-batch-size-free")
SHORT_WINDOW = Check("transformers==4.54.1", "trainer_gate.py", "short_window", "micro-batch-size-free")
OLMO = Check("ai2-olmo-core==3.0.0", "olmo_gate.py", "gradients", "ranks-agree")
SWIFT = Check("ms-swift==4.5.2", "swift_gate.py", "row_sums", "row-alone")

OPENRLHF = Path(__file__).parents[2] / "harness/gates/openrlhf_gate.py"
SFT = Check("openrlhf==0.11.2", OPENRLHF, "sft_loss", "ranks-agree")
DPO = Check("openrlhf==0.11.2", OPENRLHF, "dpo_logprobs", "context-unscored")
ACCURACY = Check("ms-swift==4.6.0", "swift_training_gate.py", "accuracy", "row-alone")


@pytest.fixture
def prove_fixed(report):
    """Requires that `control` calls the law fixed, and returns the old side's result."""

    def prove(check, *, old, new):
        options = ("--gate", GATES / check.gate, "--target", check.target, "--law", f"masked.{check.law}")
        (result,) = report("control", "--old", old, "--new", new, *options, "-n", 1, expect=0)["results"]
        assert result["verdict"] == "fixed"
        return result["old"]

    return prove


def edited(release, folder, file, old, new):
    """A copy of the release's wheel, with one edit."""
    copy = shutil.copytree(fetch_release(*release.split("==")), folder / "edited")
    (path,) = copy.rglob(file)
    text = path.read_text("utf-8")
    assert text.count(old) == 1
    path.write_text(text.replace(old, new), "utf-8")
    return copy


@pytest.mark.findings
@pytest.mark.parametrize(
    "check",
    [LLAMA, IDEFICS2, FULL_WINDOW, SHORT_WINDOW, OLMO, SWIFT],
    ids=["llama", "idefics2", "full window", "short window", "olmo", "swift"],
)
def test_a_real_fault_is_found_on_ten_seeds(check):
    with Searcher(check.release, [GATES / check.gate], family="masked") as search:
        assert statuses(search(check.target, check.law, range(10), shrink=False)) == ["broken"] * 10


@pytest.mark.findings
@pytest.mark.parametrize(
    ("check", "fixed"),
    [(LLAMA, "4.53.1"), (IDEFICS2, "4.45.0"), (FULL_WINDOW, "4.48.0"), (SHORT_WINDOW, "4.55.0")],
    ids=["llama", "idefics2", "full window", "short window"],
)
def test_a_fix_in_transformers_is_proved(prove_fixed, check, fixed):
    prove_fixed(check, old=check.release, new=f"transformers=={fixed}")


@pytest.mark.findings
def test_olmos_ranks_agree_once_they_share_their_count_of_tokens(prove_fixed, tmp_path):
    """No release has a fix, so this edit is what shows the cause."""
    next_step = "        # Batch losses to record.\n"
    shared = (
        "        dist.all_reduce(batch_num_tokens_for_loss)\n"
        "        batch_num_tokens_for_loss = batch_num_tokens_for_loss / dist.get_world_size()\n"
    )
    copy = edited(OLMO.release, tmp_path, "transformer/train_module.py", next_step, shared + next_step)
    old = prove_fixed(OLMO, old=OLMO.release, new=copy)
    assert len(set(old["counterexample"]["lengths"])) > 1


@pytest.mark.parametrize(
    ("check", "file", "right", "wrong"),
    [
        pytest.param(
            SFT,
            "utils/loss_utils.py",
            "dist.all_reduce(num_tokens, op=dist.ReduceOp.SUM, group=dp_group)",
            "pass",
            id="no all_reduce",
            marks=pytest.mark.findings,
        ),
        pytest.param(DPO, "trainer/dpo_trainer.py", "mask[:source_len] = False", "pass", id="no prompt mask"),
        pytest.param(ACCURACY, "metrics/acc.py", "cu_seqlens is not None", "False", id="no cu_seqlens"),
    ],
)
def test_a_planted_mistake_breaks_a_law_that_the_release_keeps(
    prove_fixed, tmp_path, check, file, right, wrong
):
    prove_fixed(check, old=edited(check.release, tmp_path, file, right, wrong), new=check.release)


def test_swifts_advantages_keep_to_their_groups():
    with Searcher("ms-swift==4.6.0", [GATES / "swift_training_gate.py"], family="masked") as search:
        results = search("advantages")
    laws = ["masked.row-order-free", "masked.row-alone", "masked.neighbours-inert"]
    assert {result.law: result.status for result in results} == dict.fromkeys(laws, "held")
