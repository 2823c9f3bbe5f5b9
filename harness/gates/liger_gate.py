"""The gate of LinkedIn's Liger Kernel: its chunked losses and its Triton losses.

This file declares the targets. The functions that call Liger are in the package
`bystander.harness.gates.training`. To edit those too, copy its folder beside this file and import `training`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from bystander.harness import Gate, stand_ins
from bystander.harness.gates.training import liger_chunked, liger_kernels
from bystander.harness.gates.training.shared import IGNORED, VOCAB, WIDTH
from bystander.properties import PerRow, PerToken

RECOGNISED_BY = "liger_kernel/ops/fused_linear_cross_entropy.py"

with stand_ins("peft", "transformers", given={"transformers.utils.is_torch_npu_available": lambda: False}):
    import liger_kernel.ops.fused_linear_cross_entropy  # noqa: F401

gate = Gate(
    "Liger Kernel",
    [
        "Covers: every chunked loss, without torch.compile, and every Triton loss, in float32 with a "
        "vocabulary of 5. Chunked GRPO is called as TRL 1.10.0 calls it.",
        "Leaves out: norms, activations, attention and model patches, the CuTe, cuTile and Ascend back ends, "
        "half precision, soft capping, a bias, vLLM's correction, the ORPO trainer, a vocabulary that spans "
        "several blocks or ranks, and the weight's gradient in all but fused_linear_cross_entropy.none. Only "
        "the GRPO losses and score centering are split into micro-batches, and only dapo and score centering "
        "over ranks. For the preference losses, micro-batch-size-free varies the size of a chunk.",
    ],
)

HIDDEN, LOGITS, LOGPROBS = PerToken(shape=(WIDTH,)), PerToken(shape=(VOCAB,)), PerToken(-3, 0)
TOKENS, LABELS = PerToken(0, VOCAB - 1, dtype=int), PerToken(0, VOCAB - 1, dtype=int, pad=IGNORED)
LOSS_AND_METRICS = {"loss": "scalar", "metrics": "metric"}
PROMPT_AND_TURNS = ["left-padding-inert", "gaps-inert"]  # A prompt's labels are ignored, as padding's are.


def chunked(name: str, function: Callable[..., Any], inputs: dict[str, Any], **declared: Any) -> None:
    gate.masked(inputs, name=name, **declared)(function)
    gate.preload(liger_chunked.MODULE, target=name)  # It imports torch's compiler, which is slow.


def kernel(name: str, function: Callable[..., Any], inputs: dict[str, Any], **declared: Any) -> None:
    """The gradient is that of the first input."""
    declared.setdefault("also", PROMPT_AND_TURNS)
    gate.masked(inputs, name=name, grad=next(iter(inputs)), kernels=True, **declared)(function)
    gate.preload(liger_kernels.MODULE, target=name)


# Chunked distillation.
for name, loss in {"jsd": "JSD", "cosine": "CosineSimilarity"}.items():
    inputs = {"student": HIDDEN, "teacher": HIDDEN, "labels": LABELS}
    function = partial(liger_chunked.distillation, loss)
    chunked(f"fused_linear_{name}", function, inputs, output="scalar", grad="student", also=PROMPT_AND_TURNS)

# Chunked preferences. No row of their data is idle.
PAIR = {
    name: declared
    for side in ("chosen", "rejected")
    for name, declared in {
        side: PerToken(shape=(WIDTH,), axis=side),
        f"{side}_labels": PerToken(0, VOCAB - 1, dtype=int, pad=IGNORED, axis=side),
    }.items()
}
DPO_TYPES = ("sigmoid", "hinge", "exo_pair", "nca_pair", "robust", "bco_pair", "sppo_hard", "discopop")
PAIRED = {
    **{f"dpo.{name}": ("DPO", {"loss_type": name}) for name in (*DPO_TYPES, "apo_zero", "apo_down")},
    **{
        f"dpo.{name}": ("DPO", {"loss_type": name, "label_smoothing": 0.1}) for name in ("exo_pair", "robust")
    },
    "dpo.nll": ("DPO", {"compute_nll_loss": True, "average_log_prob": True}),
    "cpo": ("CPO", {}),
    "orpo": ("ORPO", {}),
    "simpo": ("SimPO", {}),
}
for name, (loss, options) in PAIRED.items():
    chunked(
        f"fused_linear_{name}",
        partial(liger_chunked.paired, loss, options),
        PAIR,
        output={"loss": "scalar", "logps": "row", "rewards": "metric"},
        grad=["chosen", "rejected"],
        also=PROMPT_AND_TURNS,
        skip="idle-row-inert",
    )
UNPAIRED = {"hidden": HIDDEN, "labels": LABELS, "desirable": PerRow(0, 1, dtype=int)}
chunked(
    "fused_linear_kto",
    liger_chunked.kto,
    UNPAIRED,
    output={"loss": "scalar", "logps": "metric", "rewards": "metric"},
    grad="hidden",
    also=PROMPT_AND_TURNS,
    skip="idle-row-inert",
)
# The logits that a trainer logs. The paired losses share the code for those.
for name, function, inputs in (
    ("dpo", partial(liger_chunked.paired, "DPO", {}), PAIR),
    ("kto", liger_chunked.kto, UNPAIRED),
):
    chunked(
        f"fused_linear_{name}.logits", function, inputs, output={"logits": "metric"}, skip="idle-row-inert"
    )

# GRPO, chunked and in Triton. LUSPO is defined at the level of sequences, and TRL's default level is tokens.
LOSS_TYPES = ("grpo", "bnpo", "dr_grpo", "dapo", "cispo", "sapo", "luspo", "vespo")
GRPO = {loss_type: {"loss_type": loss_type} for loss_type in LOSS_TYPES} | {
    "luspo": {"loss_type": "luspo", "importance_sampling_level": "sequence"},
    "luspo.token": {"loss_type": "luspo", "beta": 0.0},
}
ROLLOUT = {
    "tokens": TOKENS,
    "advantages": PerRow(),
    "old_per_token_logps": LOGPROBS,
    "ref_per_token_logps": LOGPROBS,
}
IN_STEPS = {"output": LOSS_AND_METRICS, "also": ["gaps-inert", "split-adds-up"], "even_parts": True}
for name, options in GRPO.items():
    function = partial(liger_chunked.grpo, options, False)
    ranks = "mean" if name == "dapo" else None  # It counts all ranks' tokens, as cispo and vespo do.
    inputs = {"hidden": HIDDEN, **ROLLOUT}
    chunked(f"fused_linear_grpo.{name}", function, inputs, grad="hidden", ranks=ranks, **IN_STEPS)
    function = partial(liger_kernels.grpo_loss, options)
    kernel(f"grpo_loss.{name}", function, {"logits": LOGITS, **ROLLOUT}, ranks=ranks, **IN_STEPS)
chunked(
    "fused_linear_grpo.dapo.num_items_in_batch",
    partial(liger_chunked.grpo, GRPO["dapo"], True),
    {"hidden": HIDDEN, **ROLLOUT},
    grad="hidden",
    ranks="mean",
    **IN_STEPS,
)
# LUSPO's broken laws would hide a fault in the ratio of a whole sequence.
OF_SEQUENCES = {"loss_type": "dapo", "importance_sampling_level": "sequence"}
function = partial(liger_chunked.grpo, OF_SEQUENCES, True)
chunked("fused_linear_grpo.dapo.sequence", function, {"hidden": HIDDEN, **ROLLOUT}, grad="hidden", **IN_STEPS)
function = partial(liger_kernels.grpo_loss, OF_SEQUENCES)
kernel("grpo_loss.dapo.sequence", function, {"logits": LOGITS, **ROLLOUT}, **IN_STEPS)
gate.known("masked.split-adds-up", "TRL, which defines it, documents a local normaliser", target="*.bnpo")

# Cross-entropy.
gate.masked(
    {"hidden": HIDDEN, "labels": TOKENS},
    output="scalar",
    also="left-padding-inert",
    kernels=True,
    name="fused_linear_cross_entropy.none",
)(liger_kernels.masked_by_the_caller)
OF_HIDDEN, OF_LOGITS = {"hidden": HIDDEN, "labels": LABELS}, {"logits": LOGITS, "labels": LABELS}
for name, function, inputs, output in (
    ("fused_linear_cross_entropy.mean", liger_kernels.masked_by_its_labels, OF_HIDDEN, "scalar"),
    ("fused_linear_cross_entropy.extras", liger_kernels.fused_linear_extras, OF_HIDDEN, LOSS_AND_METRICS),
    ("cross_entropy.mean", liger_kernels.cross_entropy, OF_LOGITS, "scalar"),
    ("cross_entropy.extras", liger_kernels.cross_entropy_with_extras, OF_LOGITS, LOSS_AND_METRICS),
    ("vocab_parallel_cross_entropy", liger_kernels.vocab_parallel_cross_entropy, OF_LOGITS, "row"),
):
    kernel(name, function, inputs, output=output)
# It has no Triton form. On a GPU it is a CuTe kernel for bfloat16, and this is its Torch form.
gate.masked(OF_HIDDEN, output="row", grad="hidden", also=PROMPT_AND_TURNS)(
    liger_kernels.fused_linear_scaled_cross_entropy
)

# Divergences from a teacher.
TAUGHT = {**OF_LOGITS, "teacher": LOGITS}
kernel("jsd", liger_kernels.jsd, TAUGHT, output="scalar")
kernel("tvd", liger_kernels.tvd, TAUGHT, output="scalar")
kernel("kl_div", liger_kernels.kl_div, {"logits": LOGITS, "teacher": LOGITS}, output="token")
kernel("fused_ce_tvd", liger_kernels.fused_ce_tvd, TAUGHT, output="row")
kernel(
    "fused_linear_jsd.triton",
    liger_kernels.fused_linear_jsd,
    {**OF_HIDDEN, "teacher": HIDDEN},
    output="scalar",
)
kernel(
    "fused_linear_kl_div",
    liger_kernels.fused_linear_kl_div,
    {**OF_HIDDEN, "teacher": LOGITS},
    output="scalar",
)
kernel(
    "fused_linear_score_centering",
    liger_kernels.fused_linear_score_centering,
    {"hidden": HIDDEN, "tokens": TOKENS, "sampler": LOGITS, "advantages": PerRow()},
    output=LOSS_AND_METRICS,
    also=["gaps-inert", "split-adds-up"],
    ranks="mean",
)
