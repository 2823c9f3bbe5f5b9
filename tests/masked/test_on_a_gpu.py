"""The verdicts that only a GPU can show."""

import pytest

from bystander.harness.core.cases import write_case
from tests.searching import explained, statuses

pytestmark = pytest.mark.gpu
GATE = "on_a_gpu.py"
CUDA = {"backends": ["cuda"]}


@pytest.mark.parametrize("target", ["attention, bfloat16", "attention, float16", "row sums", "fixed order"])
@pytest.mark.parametrize(
    "law", ["values-inert", "padding-inert", "idle-row-inert", "row-order-free", "row-alone"]
)
def test_correct_code_holds(search, target, law):
    (result,) = search(target, law, **CUDA)
    assert result.status == "held", explained(result)
    assert result.largest["tokens"] == 1_100


@pytest.mark.parametrize("faults", ["no key mask, *", "fault: first*", "fault: full*"])
def test_a_fault_is_caught(search, faults):
    assert set(statuses(search(faults, "values-inert", shrink=False, **CUDA))) == {"broken"}


def test_a_matrix_product_is_not_batch_invariant(search):
    assert statuses(search("a @ b*", "row-alone", shrink=False, **CUDA)) == ["broken", "held"]


def test_a_real_vocabulary_with_long_rows(search):
    (result,) = search("vocabulary", "padding-inert", profile="quick", **CUDA)
    assert (result.status, result.largest["tokens"]) == ("held", 1_024), explained(result)


def test_a_fault_in_its_long_rows_has_a_small_case_file(search, tmp_path):
    (result,) = search("vocabulary, leaking", "padding-inert", profile="quick", **CUDA)
    assert result.status == "broken", explained(result)
    assert write_case(result.counterexample, tmp_path).stat().st_size < 100_000
