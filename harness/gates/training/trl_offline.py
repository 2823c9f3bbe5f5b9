"""The losses of TRL's trainers that read a data set: SFT, DPO, KTO and reward modelling.

`hidden` holds at each token the state from which that token is predicted, so a prompt's takes no part.
"""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from bystander.harness.gates.any_release import call_with_all, part, unsupported_if
from bystander.properties import Total

from .shared import IGNORED, VOCAB, accumulation_steps, head, stacked
from .trl_loading import in_a_step, module_of, trainer, utils

_HEAD_OUTPUTS = ("log_probs", "entropy", "log_sum_sq_probs", "mean_logits", "is_top1")
_REFERENCE_SCALE = 0.9  # A reference model is close to the policy.


class _Model:
    """Given hidden states, under TRL's own fused head. Releases without that head read the logits."""

    training = True

    def __init__(self, hidden: Tensor, scale: float = 1.0) -> None:
        self._hidden, self._weight = hidden.roll(-1, dims=1), head(hidden) * scale
        self.config = SimpleNamespace(get_text_config=lambda: self.config)
        if add_fused_lm_head := getattr(utils, "add_fused_lm_head", None):
            add_fused_lm_head(self, outputs=_HEAD_OUTPUTS)

    def base_model(self, **_: object) -> Any:
        return SimpleNamespace(last_hidden_state=self._hidden)

    def get_output_embeddings(self) -> Any:
        return SimpleNamespace(weight=self._weight, bias=None)

    def forward(self, **_: object) -> Any:
        return SimpleNamespace(logits=self._hidden @ self._weight.T)

    def __call__(self, **inputs: object) -> Any:
        return self.forward(**inputs)


def _sft(loss_type: str, micro_batches: list[tuple[Tensor, dict[str, Any]]]) -> dict[str, Any]:
    """`Trainer` counts the labels of a step's micro-batches on all ranks, and adds up their losses."""
    part("trl.trainer.utils:add_fused_lm_head")  # Before it, transformers computed this loss.
    made = trainer(
        "SFT", len(micro_batches), loss_type=loss_type, compute_loss_func=None, label_smoother=None
    )
    made.args["average_tokens_across_devices"], made.get_tp_size = True, lambda: 1
    count = sum((inputs["labels"] != IGNORED).sum() for _, inputs in micro_batches)
    count = made.accelerator.gather(count).sum()
    losses = [
        made.compute_loss(_Model(hidden), inputs, num_items_in_batch=count)
        for hidden, inputs in micro_batches
    ]
    return in_a_step(made, sum(losses), is_scaled=True)


def sft(
    loss_type: str, hidden: Tensor, ids: Tensor, mask: Tensor, loss_mask: Tensor, micro_batch_size: int
) -> dict[str, Any]:
    batch = {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.masked_fill(~loss_mask, IGNORED)}
    parts = torch.arange(len(ids)).split(micro_batch_size)
    return _sft(loss_type, [(hidden[rows], {name: batch[name][rows] for name in batch}) for rows in parts])


def sft_metrics(hidden: Tensor, ids: Tensor, mask: Tensor, loss_mask: Tensor) -> dict[str, Any]:
    """Each micro-batch logs its own, so the batch is not cut."""
    return sft("nll", hidden, ids, mask, loss_mask, len(ids))


def _flattened(examples: list[dict[str, list[int]]]) -> dict[str, Any]:
    collator = part(f"{module_of('SFT')}:DataCollatorForLanguageModeling")
    return call_with_all(collator, 0, padding_free=True).torch_call(examples)


def sft_collator(ids: Tensor, lengths: Tensor) -> dict[str, Tensor]:
    """Of rows with no prompt. Each kind of boundary is read as the length of the row that a token is in."""
    batch = _flattened([{"input_ids": row.tolist()} for row in ids.split(lengths.tolist())])
    outputs = {name: batch[name][0] for name in ("input_ids", "labels", "position_ids")}
    for name in sorted(batch.keys() & {"cu_seq_lens_q", "cu_seq_lens_k", "seq_idx"}):
        sizes = batch[name][0].bincount() if name == "seq_idx" else batch[name].diff()
        outputs[name] = sizes.repeat_interleave(sizes)
    return outputs


def sft_padding_free(
    hidden: Tensor, ids: Tensor, loss_mask: Tensor, lengths: Tensor, micro_batch_size: int
) -> dict[str, Any]:
    sizes, labels = lengths.tolist(), ids.masked_fill(~loss_mask, IGNORED)
    examples = [
        {"input_ids": row.tolist(), "labels": row_labels.tolist()}
        for row, row_labels in zip(ids.split(sizes), labels.split(sizes), strict=True)
    ]
    states = hidden.split(sizes)
    parts = [slice(start, start + micro_batch_size) for start in range(0, len(sizes), micro_batch_size)]
    return _sft("nll", [(torch.cat(states[rows])[None], _flattened(examples[rows])) for rows in parts])


def dpo(
    settings: dict[str, Any],
    chosen: Tensor,
    chosen_ids: Tensor,
    chosen_mask: Tensor,
    chosen_loss_mask: Tensor,
    rejected: Tensor,
    rejected_ids: Tensor,
    rejected_mask: Tensor,
    rejected_loss_mask: Tensor,
    total: Total,
) -> dict[str, Any]:
    hidden = stacked(chosen, rejected, 0)
    inputs = {
        "input_ids": stacked(chosen_ids, rejected_ids, 0),
        "attention_mask": stacked(chosen_mask, rejected_mask, 0).long(),
        "completion_mask": stacked(chosen_loss_mask, rejected_loss_mask, 0).long(),
    }
    steps = accumulation_steps(len(chosen), total)
    made = trainer("DPO", steps, label_smoothing=0.1, precompute_ref_logps=False, **settings)
    made.loss_weights, made.ref_model = [1.0] * len(made.loss_types), _Model(hidden, _REFERENCE_SCALE)
    with unsupported_if("Unknown loss type", f"loss type among {', '.join(made.loss_types)}"):
        loss = made._compute_loss(_Model(hidden), inputs, False)
    return in_a_step(made, loss, is_scaled=False)


def kto(
    loss_type: str, hidden: Tensor, ids: Tensor, label: Tensor, mask: Tensor, loss_mask: Tensor, total: Total
) -> dict[str, Any]:
    rows = {"input_ids": ids, "attention_mask": mask.long(), "completion_mask": loss_mask.long()}
    mismatched = rows | {"input_ids": (ids + 1) % VOCAB}  # Other completions, from which the KL is estimated.
    inputs = {**rows, **{f"KL_{name}": value for name, value in mismatched.items()}, "label": label.bool()}
    settings = {"loss_type": loss_type, "calculate_KL": loss_type == "kto", "precompute_ref_logps": False}
    made = trainer("KTO", accumulation_steps(len(ids), total), **settings)
    # Sharper than the policy, so that the estimate is mostly above 0, where TRL clamps it.
    made.ref_model = _Model(hidden, 1 / _REFERENCE_SCALE)
    return in_a_step(made, made._compute_loss(_Model(hidden), inputs, False), is_scaled=False)


def reward(chosen: Tensor, rejected: Tensor, margin: Tensor, total: Total) -> dict[str, Any]:
    made = trainer("Reward", accumulation_steps(len(chosen), total), center_rewards_coefficient=0.01)
    logits = torch.cat([chosen, rejected])[:, None]
    inputs = {"margin": margin, "attention_mask": torch.ones(logits.shape, dtype=torch.int64)}
    loss = made.compute_loss(lambda **_: SimpleNamespace(logits=logits), inputs)
    return in_a_step(made, loss, is_scaled=False)
