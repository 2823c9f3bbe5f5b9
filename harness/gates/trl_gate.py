"""The gate of Hugging Face's TRL: `GRPOTrainer._compute_loss`, with each of its loss types."""

from collections import defaultdict
from functools import partial
from types import SimpleNamespace

import torch
from torch import Tensor

from bystander.harness import Gate, Unsupported, stand_ins
from bystander.properties import PerRow, PerToken, Total

RECOGNISED_BY = "trl/trainer/grpo_trainer.py"

PACKAGES = ("accelerate", "datasets", "huggingface_hub", "pandas", "pyarrow", "transformers")
MODULES = ("chat_template_utils", "data_utils", "extras", "generation", "import_utils", "models")
TRAINER_MODULES = ("trl.trainer.callbacks", "trl.trainer.grpo_config")
NO_BASE = {"trl.trainer.base_trainer._BaseTrainer": object}
with stand_ins(*PACKAGES, *(f"trl.{name}" for name in MODULES), *TRAINER_MODULES, given=NO_BASE):
    from trl.trainer.grpo_trainer import GRPOTrainer

gate = Gate(
    "TRL", ["The loss runs on a stand-in trainer, on one rank, with the model's log-probabilities given."]
)

LOSS_TYPES = ("grpo", "bnpo", "dr_grpo", "dapo", "cispo", "sapo", "luspo", "vespo")
LOGPROBS = PerToken(-2, 0)
INPUTS = {"logps": LOGPROBS, "old_logps": LOGPROBS, "ref_logps": LOGPROBS, "advantages": PerRow()}
SAPO = {"sapo_temperature_pos": 1.0, "sapo_temperature_neg": 1.05}
VESPO = {"vespo_k_pos": 2.0, "vespo_lambda_pos": 3.0, "vespo_k_neg": 3.0, "vespo_lambda_neg": 2.0}


def on_one_rank(value: Tensor, **_: object) -> Tensor:
    return value


class Trainer(GRPOTrainer):
    """What `_compute_loss` reads. The KL term is on, and the other extras are off."""

    beta, epsilon_low, epsilon_high, max_completion_length = 0.04, 0.2, 0.2, 256
    top_entropy_quantile, off_policy_mask_threshold = 1.0, None
    use_vllm = aux_loss_enabled = _entropy_bonus_enabled = tools = False
    model = SimpleNamespace(training=True)
    accelerator = SimpleNamespace(num_processes=1, gather=on_one_rank, reduce=on_one_rank)

    def __init__(self, loss_type: str, logps: Tensor, steps: float) -> None:
        self.loss_type, self._logps = loss_type, logps
        # TRL warns of LUSPO at the level of tokens.
        self.importance_sampling_level = "sequence" if loss_type == "luspo" else "token"
        self.current_gradient_accumulation_steps = steps
        self._metrics = {"train": defaultdict(list)}
        self.args = SimpleNamespace(
            steps_per_generation=steps, delta=None, use_bias_correction_kl=False, **SAPO, **VESPO
        )

    def _get_per_token_logps_and_entropies(self, *_: object, **options: object) -> tuple[Tensor | None, ...]:
        answer = (self._logps, torch.ones_like(self._logps))
        return (*answer, None) if "compute_aux_loss" in options else answer


def grpo_loss(
    loss_type: str,
    logps: Tensor,
    old_logps: Tensor,
    ref_logps: Tensor,
    advantages: Tensor,
    mask: Tensor,
    total: Total,
) -> Tensor:
    # TRL's micro-batches are all of one size, so a step has as many as this one goes into the batch.
    steps = 1 if total.parts == 1 else total.rows / len(mask)
    ids = torch.zeros(mask.shape, dtype=torch.int64)
    inputs = {
        "prompt_ids": ids[:, :1],
        "prompt_mask": ids[:, :1] + 1,
        "completion_ids": ids,
        "completion_mask": mask.long(),
        "advantages": advantages,
        "old_per_token_logps": old_logps,
        "ref_per_token_logps": ref_logps,
        "num_items_in_batch": torch.tensor(total.tokens),
    }
    try:
        return Trainer(loss_type, logps, steps)._compute_loss(None, inputs)
    except ValueError as error:
        if "Unknown loss type" in str(error):
            raise Unsupported(f"this release has no loss type {loss_type}") from None
        raise


for loss_type in LOSS_TYPES:
    gate.masked(
        INPUTS,
        output="scalar",
        grad="logps",
        also=["gaps-inert", "split-adds-up"],
        name=f"_compute_loss.{loss_type}",
    )(partial(grpo_loss, loss_type))

gate.known("masked.split-adds-up", "TRL documents that it normalises each micro-batch", target="*.bnpo")
