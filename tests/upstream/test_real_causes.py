"""The cause of each real fault that the manual lists as fixed, against the lines that its fix changed."""

from pathlib import Path
from typing import NamedTuple

import pytest

from tests.searching import Searcher

pytestmark = pytest.mark.download
GATES = Path(__file__).with_name("gates")


class Fault(NamedTuple):
    release: str
    gate: str
    target: str
    law: str
    function: str
    """The cause's."""
    line: int


# The fix changed the cause's line, or the call of its function.
AT_THE_FIX = [
    Fault("verl==0.4.1", "", "masked_mean", "wild-values-inert", "masked_mean", 179),
    Fault(
        "verl==0.4.1", "", "compute_gae_advantage_return", "gaps-inert", "compute_gae_advantage_return", 189
    ),
    Fault("verl==0.6.0", "", "agg_loss.seq-mean-token-mean", "idle-row-inert", "agg_loss", 793),
    Fault("verl==0.6.0", "", "agg_loss.seq-mean-token-sum", "idle-row-inert", "agg_loss", 791),
    Fault("verl==0.8.0", "", "compute_value_loss", "split-adds-up", "agg_loss", 1173),
    Fault("trl==1.9.2", "", "_compute_loss.luspo", "padding-inert", "_compute_loss", 3148),
    Fault("liger-kernel==0.6.4", "", "fused_linear_jsd", "values-inert", "_compute_loss", 135),
    Fault(
        "liger-kernel==0.8.1",
        "",
        "fused_linear_cross_entropy.none",
        "values-inert",
        "fused_linear_cross_entropy_forward",
        237,
    ),
    Fault("transformers==4.44.2", "idefics2_gate.py", "*", "values-inert", "forward", 1386),
    Fault(
        "transformers==4.47.1",
        "trainer_gate.py",
        "full_window",
        "micro-batch-size-free",
        "training_step",
        3687,
    ),
    Fault(
        "transformers==4.54.1",
        "trainer_gate.py",
        "short_window",
        "micro-batch-size-free",
        "training_step",
        3833,
    ),
    Fault("transformers==5.12.1", "", "mamba2.cached", "chunks-agree", "torch_forward", 419),
]
# It changed another line of the cause's function.
IN_ITS_FUNCTION = [
    Fault("ms-swift==4.5.2", "swift_gate.py", "row_sums", "row-alone", "revert_padding_free", 561),
    Fault("transformers==5.14.1", "", "zamba2.right", "padding-inert", "torch_forward", 831),
]
# It changed how a mask is made, and the cause is where that mask is used.
FURTHER_AWAY = [
    Fault("transformers==4.53.0", "llama_gate.py", "*", "neighbours-inert", "sdpa_attention_forward", 66),
]


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(
            each,
            id=f"{each.release} {each.target}",
            marks=[] if each.release == "verl==0.6.0" else pytest.mark.findings,
        )
        for each in (*AT_THE_FIX, *IN_ITS_FUNCTION, *FURTHER_AWAY)
    ],
)
def test_its_cause(fault):
    with Searcher(fault.release, [GATES / fault.gate] if fault.gate else [], family="*") as search:
        (result,) = search(fault.target, fault.law)
    line = result.failure.cause.stack[-1]
    assert (line.function, line.number) == (fault.function, fault.line), result.failure.cause
