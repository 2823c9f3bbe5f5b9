"""TRL's GRPOTrainer with packed log-probabilities: a prompt runs once for all its completions.

    pip install '.[transformers]' 'trl==1.20.*'
    python examples/trl_grpo.py

Use `PackedGRPOTrainer` in the place of `GRPOTrainer`, with a `per_device_train_batch_size` that is a multiple
of `num_generations`. Sampling, rewards and the loss stay TRL's. Here a small, randomly initialised decoder
learns to prefer even numbers.
"""

import tempfile
import warnings
from typing import Any

import torch
import trl
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast
from trl import GRPOConfig, GRPOTrainer
from trl.trainer.utils import split_tensor_dict

from bystander.accelerated import MemoryMeter, PackedModel, Planner, Request, run_waves

TRL_RELEASE = "1.20"
# Each is a sum over rows, divided by a number that is the same whichever rows share a micro-batch.
ROW_SUM_LOSSES = ("grpo", "dr_grpo", "dapo", "cispo", "sapo", "luspo", "vespo")


class PackedGRPOTrainer(GRPOTrainer):
    """share_prefixes: as for PackedModel. Pass False for a model with recurrent layers, such as Qwen3.5."""

    def __init__(self, *args: Any, share_prefixes: bool = True, **kwargs: Any) -> None:
        if not trl.__version__.startswith(f"{TRL_RELEASE}."):
            raise RuntimeError(
                f"PackedGRPOTrainer overrides private methods of TRL {TRL_RELEASE}, but {trl.__version__} is "
                f"installed: pip install 'trl=={TRL_RELEASE}.*'"
            )
        super().__init__(*args, **kwargs)
        if self.aux_loss_enabled:
            raise ValueError(
                "PackedGRPOTrainer does not compute a router's auxiliary loss, and router_aux_loss_coef is "
                f"{self.router_aux_loss_coef}: pass GRPOConfig(router_aux_loss_coef=0.0) to train without it"
            )
        self._share_prefixes = share_prefixes
        self._packed: dict[torch.nn.Module, tuple[PackedModel, Planner]] = {}
        self._unshuffled: dict[str, Any] | None = None
        settings = self._settings_that_depend_on_order()
        self._keeps_groups = share_prefixes and not settings
        if share_prefixes and settings and self.args.steps_per_generation > 1:
            warnings.warn(
                f"with {' and '.join(settings)}, the update depends on which rows share a micro-batch. "
                "PackedGRPOTrainer keeps TRL's shuffled ones, in which fewer rows share a prompt",
                stacklevel=2,
            )

    def _settings_that_depend_on_order(self) -> list[str]:
        args = self.args
        depends = {
            # Optimizer steps then train on different parts of what was generated.
            "steps_per_generation": args.gradient_accumulation_steps % args.steps_per_generation != 0,
            # These take a quantile or a mean over one micro-batch's tokens.
            "top_entropy_quantile": args.top_entropy_quantile < 1,
            "loss_type": args.loss_type not in ROW_SUM_LOSSES,
            "entropy_coef": args.entropy_coef != 0,
            "use_adaptive_entropy": args.use_adaptive_entropy,
        }
        return [f"{name}={getattr(args, name)!r}" for name in depends if depends[name]]

    def _generate_and_score_completions(self, inputs: Any) -> dict[str, Any]:
        batch = super()._generate_and_score_completions(inputs)
        self._unshuffled = dict(batch) if self.model.training and self._keeps_groups else None
        return batch

    def _prepare_inputs(self, generation_batch: Any) -> dict[str, Any]:
        """TRL shuffles a group's completions apart. Cut its micro-batches from the order before that."""
        inputs = super()._prepare_inputs(generation_batch)
        if self._unshuffled is None:
            return inputs
        self._buffered_inputs = split_tensor_dict(self._unshuffled, self.args.steps_per_generation)
        self._unshuffled = None
        return self._buffered_inputs[self._step % self.args.steps_per_generation]

    def _get_per_token_logps_and_entropies(
        self,
        model: torch.nn.Module,
        input_ids: Tensor,
        attention_mask: Tensor,
        logits_to_keep: int,
        batch_size: int | None = None,
        compute_entropy: bool = False,
        **others: Any,
    ) -> tuple[Tensor, Tensor | None, None]:
        """[rows, logits_to_keep] each, for the completions, and 0 in their padding."""
        if used := [name for name, value in others.items() if value is not None and value is not False]:
            raise ValueError(f"PackedGRPOTrainer does not support {', '.join(used)}")
        # TRL passes the wrapped policy, the bare one and the reference, each as it wants them run.
        if model not in self._packed:
            packed = PackedModel(model, share_prefixes=self._share_prefixes)
            self._packed[model] = packed, Planner(packed.shape)
        packed, planner = self._packed[model]

        real = attention_mask.bool()
        scored = real.clone()
        scored[:, :-logits_to_keep] = False
        # TRL scores a token where it stands, and a Request scores it at the position before.
        labels = input_ids.masked_fill(~scored, -100)
        requests = [
            Request(row[kept], ids[kept].roll(-1), temperature=self.temperature, entropy=compute_entropy)
            for row, ids, kept in zip(input_ids, labels, real, strict=True)
        ]
        if torch.is_grad_enabled():  # One micro-batch, for TRL's loss and its one backward.
            outputs = packed(planner.plan(requests))
        else:  # All that was generated. As separate items, a group too large for one wave takes several.
            meter = MemoryMeter(input_ids.device)
            outputs = [
                each for batch in run_waves(planner, requests, packed, meter) for each in batch.outputs
            ]

        def padded(rows: list[Tensor]) -> Tensor:
            values = torch.cat([row.roll(1) for row in rows])
            table = values.new_zeros(real.shape).masked_scatter(real, values)
            return table.masked_fill(~scored, 0)[:, -logits_to_keep:]

        logprobs = padded([output.target_logprobs for output in outputs])
        return logprobs, padded([output.entropy for output in outputs]) if compute_entropy else None, None


def toy_task() -> dict[str, Any]:
    """A trainer's arguments for a language whose words are the numbers below 30."""
    words = ["<pad>", "<end>", *map(str, range(30))]
    tokenizer = Tokenizer(models.WordLevel({word: token for token, word in enumerate(words)}))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(words), pad_token_id=0, bos_token_id=None, eos_token_id=1, **sizes)
    prompts = [" ".join(words[first : first + 6 + first % 5]) for first in range(2, 18)]

    def even_share(completions: list[str], **_: Any) -> list[float]:
        return [sum(int(word) % 2 == 0 for word in text.split()) / 8 for text in completions]

    torch.manual_seed(0)
    return {
        "model": AutoModelForCausalLM.from_config(config),
        "processing_class": PreTrainedTokenizerFast(
            tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<end>"
        ),
        "train_dataset": Dataset.from_dict({"prompt": prompts}),
        "reward_funcs": even_share,
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            folder,
            num_generations=8,
            per_device_train_batch_size=16,
            gradient_accumulation_steps=2,
            max_completion_length=8,
            temperature=0.7,
            learning_rate=1e-2,
            max_steps=8,
            logging_steps=1,
            save_strategy="no",
            use_cpu=not torch.cuda.is_available(),
        )
        PackedGRPOTrainer(args=config, **toy_task()).train()


if __name__ == "__main__":
    main()
