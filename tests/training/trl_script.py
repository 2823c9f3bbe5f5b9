"""One rank of test_examples.py, which supplies RANK, SIZE and FOLDER: the TRL example beside TRL itself."""

import ast
import contextlib
import io
import math
import os
import runpy
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import huggingface_hub.constants
import peft
import torch
from accelerate.state import AcceleratorState
from transformers import AutoModelForCausalLM, MixtralConfig, set_seed
from trl import GRPOConfig, GRPOTrainer

from tests.training.in_a_rank import join_group, record

RANK, SIZE, FOLDER = (globals()[name] for name in ("RANK", "SIZE", "FOLDER"))
EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "trl_grpo.py"))
SAVED = str(FOLDER / f"model-{RANK}")  # TRL loads the reference from where the policy came from.
# A bias towards the end token gives the completions different lengths.
UNEVEN = {"generation_kwargs": {"sequence_bias": [[[1], 3.0]]}, "max_steps": 1}


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    difference = (actual - expected).abs().max()
    return 0 if difference == 0 else (difference / expected.abs().max()).nan_to_num(math.inf).item()


class Checked(EXAMPLE["PackedGRPOTrainer"]):
    """Has TRL compute each of the example's results too."""

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.errors, self.prompt_counts, self.padded = [], [], False

    def _get_per_token_logps_and_entropies(self, model, tokens, mask, kept, **options):
        ours = super()._get_per_token_logps_and_entropies(model, tokens, mask, kept, **options)
        with torch.no_grad():
            bare = getattr(model, "module", model)
            theirs = GRPOTrainer._get_per_token_logps_and_entropies(self, bare, tokens, mask, kept, **options)
        for actual, expected in zip(ours, theirs, strict=True):
            self.errors.append(0 if actual is expected is None else relative_error(actual, expected))
        if torch.is_grad_enabled():
            self.prompt_counts.append(len(tokens[:, :-kept].unique(dim=0)))
        self.padded |= not mask[:, 0].all() and not mask[:, -1].all()
        return ours


def trained(kind, lora, settings):
    """The trainer, and how it changed the weights."""
    AcceleratorState._reset_state()
    task = EXAMPLE["toy_task"]() | {"model": AutoModelForCausalLM.from_pretrained(SAVED)}
    defaults = {
        "num_generations": 4,
        "per_device_train_batch_size": 8,
        "gradient_accumulation_steps": 2,
        "max_completion_length": 8,
        "temperature": 0.7,
        "beta": 0.1,
        "optim": "sgd",
        "learning_rate": 0.1,
        "max_steps": 2,
        "bf16": False,
    }
    config = GRPOConfig(SAVED, use_cpu=True, save_strategy="no", disable_tqdm=True, **defaults | settings)
    set_seed(0)
    adapter = peft.LoraConfig(init_lora_weights=False, task_type="CAUSAL_LM") if lora else None
    trainer = kind(args=config, peft_config=adapter, eval_dataset=task["train_dataset"].take(4), **task)
    before = torch.nn.utils.parameters_to_vector(trainer.model.parameters())
    trainer.train()
    return trainer, torch.nn.utils.parameters_to_vector(trainer.model.parameters()) - before


def beside_trl(lora=False, **settings):
    with warnings.catch_warnings(record=True, action="always") as caught:
        (ours, update), (_, expected) = (trained(kind, lora, settings) for kind in (Checked, GRPOTrainer))
    return {
        "error": max(ours.errors),
        "update error": relative_error(update, expected),
        "prompt counts": ours.prompt_counts,
        "warnings": [str(each.message) for each in caught if "PackedGRPOTrainer" in str(each.message)],
        "padded": ours.padded,
        "models": sorted(type(model).__name__ for model in ours._packed),
    }


def rewards():
    AcceleratorState._reset_state()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        EXAMPLE["main"]()
    logs = [ast.literal_eval(line) for line in printed.getvalue().splitlines() if "'reward'" in line]
    return [float(log["reward"]) for log in logs]


def unsupported():
    trainer = EXAMPLE["PackedGRPOTrainer"].__new__(Checked)
    return trainer._get_per_token_logps_and_entropies(None, None, None, 1, pixel_values=torch.ones(2))


def with_experts(share_prefixes=True, **settings):
    AcceleratorState._reset_state()
    sizes = {"hidden_size": 32, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 8}
    model = AutoModelForCausalLM.from_config(MixtralConfig(vocab_size=32, **sizes))
    settings |= {"max_steps": 1, "max_completion_length": 2, "bf16": False}
    config = GRPOConfig(SAVED, use_cpu=True, save_strategy="no", disable_tqdm=True, **settings)
    trainer = Checked(args=config, share_prefixes=share_prefixes, **EXAMPLE["toy_task"]() | {"model": model})
    trainer.train()
    assert [packed.shape.share_prefixes for packed, _ in trainer._packed.values()] == [share_prefixes]
    return max(trainer.errors)


def on_another_release():
    with mock.patch("trl.__version__", "1.21.0"):
        Checked()


torch.set_num_threads(1)
# Or each trainer would report itself to the Hub. The environment was read before this script began.
huggingface_hub.constants.HF_HUB_OFFLINE = huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
sharp = EXAMPLE["toy_task"]()["model"].config
sharp.initializer_range = 0.3  # With large weights, a wrong mask or position moves the outputs a lot.
AutoModelForCausalLM.from_config(sharp).save_pretrained(SAVED)
SCENARIOS = {
    "reference model": partial(beside_trl, num_iterations=2, eval_strategy="steps", eval_steps=1),
    "adapter": partial(beside_trl, lora=True, mask_truncated_completions=True, max_completion_length=24),
}
if SIZE == 1:
    SCENARIOS |= {
        "bfloat16": partial(beside_trl, bf16=True, max_steps=1),
        "rewards": rewards,
        "images": unsupported,
        "top_entropy_quantile": partial(beside_trl, top_entropy_quantile=0.2, max_steps=1),
        "steps_per_generation": partial(beside_trl, steps_per_generation=4),
        "loss_type": partial(beside_trl, loss_type="bnpo", **UNEVEN),
        "entropy_coef": partial(beside_trl, entropy_coef=0.5, **UNEVEN),
        "experts": with_experts,
        "experts, no router's loss": partial(with_experts, router_aux_loss_coef=0.0),
        "unshared": partial(with_experts, share_prefixes=False, router_aux_loss_coef=0.0),
        "another release": on_another_release,
        "float32 head": partial(beside_trl, cast_lm_head_to_fp32=True),
    }
else:
    os.environ.update(RANK=str(RANK), LOCAL_RANK=str(RANK), WORLD_SIZE=str(SIZE))
    os.environ.update(MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS="1")
    join_group(RANK, SIZE, FOLDER)

record(SCENARIOS, RANK, FOLDER)
