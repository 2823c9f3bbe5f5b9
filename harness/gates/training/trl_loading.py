"""Loads TRL's trainers without transformers, and builds one that has only what a loss reads."""

import importlib
import inspect
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import MISSING, fields
from functools import cache
from types import SimpleNamespace
from typing import Any, ClassVar

import torch
import torch.distributed as dist
from torch import Tensor

from bystander.harness import Unsupported, stand_ins
from bystander.harness.gates.any_release import NotSupplied, Settings, part

from .shared import world_size

_PACKAGES = ("accelerate", "datasets", "huggingface_hub", "pandas", "pyarrow", "transformers")
_MODULES = ("chat_template_utils", "data_utils", "extras", "generation", "import_utils", "models")


class _BaseConfig:
    _VALID_DICT_FIELDS: ClassVar[list[str]] = []


def _do_nothing(*_: object) -> nullcontext[None]:
    return nullcontext()


_GIVEN = {
    "trl.trainer.base_trainer._BaseTrainer": object,
    "trl.trainer.base_config._BaseConfig": _BaseConfig,
    "trl.models.utils.disable_gradient_checkpointing": _do_nothing,
    "accelerate.utils.align_module_device": _do_nothing,
    "accelerate.utils.is_peft_model": lambda _: False,
    "transformers.data.data_collator.DataCollatorMixin": object,
    "transformers.integrations.deepspeed.is_deepspeed_zero3_enabled": lambda: False,
    "transformers.utils.is_triton_available": lambda: False,
    "transformers.utils.ModelOutput": object,
}
with stand_ins(*_PACKAGES, *(f"trl.{name}" for name in _MODULES), "trl.trainer.callbacks", given=_GIVEN):
    from trl.trainer import utils

__all__ = ["Inputs", "in_a_step", "module_of", "reads_tool_mask", "require_settings", "trainer", "utils"]


class _Accelerator:
    """Its collectives, on the ranks that bystander has started."""

    device, parallelism_config, sync_gradients = torch.device("cpu"), None, False

    @property
    def num_processes(self) -> int:
        return world_size()

    def gather(self, value: Tensor) -> Tensor:
        values: list[Any] = [value] * world_size()
        if world_size() > 1:
            dist.all_gather_object(values, value.detach())
        return torch.cat(torch.atleast_1d(values))

    gather_for_metrics = gather

    def reduce(self, value: Tensor, reduction: str) -> Tensor:
        return getattr(self.gather(value[None]), reduction)(0)

    def pad_across_processes(self, value: Tensor, **_: object) -> Tensor:
        return value  # This `gather` takes any lengths.

    def unwrap_model(self, model: Any) -> Any:
        return model

    def __getattr__(self, name: str) -> Any:
        raise NotSupplied(f"accelerator.{name}")


class Inputs(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise NotSupplied(name)


def module_of(kind: str) -> str:
    return f"trl.trainer.{kind.lower()}_trainer"


@cache
def _defaults(kind: str) -> dict[str, Any]:
    config = part(f"trl.trainer.{kind.lower()}_config:{kind}Config")
    return {field.name: field.default for field in fields(config) if field.default is not MISSING}


def require_settings(kind: str, settings: dict[str, Any]) -> None:
    """A release would ignore a setting that it lacks, and the target would not check what its name says."""
    if lacking := settings.keys() - _defaults(kind).keys():
        raise Unsupported(f"this release's {kind}Config has no {', '.join(sorted(lacking))}")


@cache
def reads_tool_mask(kind: str) -> bool:
    return "tool_mask" in inspect.getsource(importlib.import_module(module_of(kind)))


@cache
def _class_of(kind: str) -> type:
    class Trainer(part(f"{module_of(kind)}:{kind}Trainer")):
        def __init__(self) -> None:
            pass

        def __getattr__(self, name: str) -> Any:
            """TRL's `__init__` copies most settings to attributes of the same name."""
            return getattr(self.args, name)

    return Trainer


def trainer(kind: str, steps: float, **settings: object) -> Any:
    """A `{kind}Trainer` that accumulates `steps` micro-batches.

    What `settings` leaves open has the default of this release's `{kind}Config`.
    """
    made = _class_of(kind)()
    made.args = Settings(_defaults(kind), gradient_checkpointing_kwargs=None, deepspeed_plugin=None)
    made.args.update(settings)
    made.model, made.accelerator = SimpleNamespace(training=True), _Accelerator()
    made.aux_loss_enabled, made._metrics = False, {"train": defaultdict(list)}
    made.use_liger_kernel, made.current_gradient_accumulation_steps = False, steps
    made._total_train_tokens, made._tp_size = 0, 1
    vars(made).update(settings)
    return made


def in_a_step(made: Any, loss: Any, *, is_scaled: bool) -> dict[str, Any]:
    """The loss that `Trainer` trains on, and the metrics of the last call.

    It divides a loss by the steps of accumulation, unless the class says that the loss is scaled already.
    `is_scaled` is for a class that does not say.
    """
    says = getattr(type(made), "loss_is_scaled_for_ga", None)
    if not (is_scaled if says is None else says):
        loss = loss / made.current_gradient_accumulation_steps
    return {"loss": loss, "metrics": {name: values[-1] for name, values in made._metrics["train"].items()}}
