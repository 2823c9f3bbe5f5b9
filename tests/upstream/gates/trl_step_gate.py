"""`SFTTrainer` takes one real step, on a tiny model, over micro-batches and under DDP."""

import os
from tempfile import gettempdir

import torch.distributed as dist
from torch.nn.utils import parameters_to_vector

from bystander.harness import Gate
from bystander.properties import PerToken

WITH_PACKAGES = ["accelerate", "datasets", "transformers"]
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", ACCELERATE_USE_CPU="1")

from accelerate.state import AcceleratorState  # noqa: E402
from datasets import Dataset  # noqa: E402
from tokenizers import Tokenizer, models  # noqa: E402
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast  # noqa: E402
from trl import SFTConfig, SFTTrainer  # noqa: E402

gate = Gate()
config = LlamaConfig(
    vocab_size=8, hidden_size=4, intermediate_size=4, num_hidden_layers=1, num_attention_heads=1
)
words = Tokenizer(models.WordLevel({str(id): id for id in range(8)}, "0"))
tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0", eos_token="1")
sgd = {"optim": "sgd", "learning_rate": 1, "max_grad_norm": 0, "max_steps": 1, "save_strategy": "no"}
plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": "none"}
options = {"output": "scalar", "layout": "packed", "ranks": "same", "even_parts": True, "max_tokens": 8}


@gate.masked({"ids": PerToken(2, 7, dtype=int), "labels": PerToken(2, 7, dtype=int, scored=True)}, **options)
def update(ids, labels, loss_mask, lengths, micro_batch_size):
    rows = (each.split(lengths.tolist()) for each in (ids, labels.masked_fill(~loss_mask, -100)))
    mine = [{"input_ids": row.tolist(), "labels": scored.tolist()} for row, scored in zip(*rows, strict=True)]
    of_each_rank = [None] * dist.get_world_size()
    dist.all_gather_object(of_each_rank, mine)  # The trainer deals the data set out itself.
    AcceleratorState._reset_state(reset_partial_state=True)
    args = SFTConfig(
        gettempdir(),
        per_device_train_batch_size=micro_batch_size,
        gradient_accumulation_steps=len(mine) // micro_batch_size,
        dataset_kwargs={"skip_prepare_dataset": True},
        **sgd | plain,
    )
    model, data = LlamaForCausalLM(config), Dataset.from_list([row for each in of_each_rank for row in each])
    before = parameters_to_vector(model.parameters()).detach()
    SFTTrainer(model, args, train_dataset=data, processing_class=tokenizer).train()
    return parameters_to_vector(model.parameters()).detach() - before
