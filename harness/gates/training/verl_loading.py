"""Loads verl's algorithms with none of its large dependencies."""

import os
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from torch import Tensor

from bystander.harness import stand_ins
from bystander.harness.gates.any_release import Settings


class Batch(dict[str, Any]):
    """As much of a TensorDict as verl's losses use. What they pad is padded already."""

    def select(self, *names: str) -> "Batch":
        return Batch({name: self[name] for name in names})

    def to_padded_tensor(self) -> "Batch":
        return self


class DataProto(SimpleNamespace):
    @classmethod
    def from_dict(cls, tensors: dict[str, Tensor]) -> "DataProto":
        return cls(batch=tensors)


class NonTensorData:
    """The gate passes plain values, so nothing is one."""


# verl's own switch. Without it, the vectorised GRPO estimator of 0.6 and 0.7.0 raises on every batch.
os.environ["VERL_FORCE_DEVICE"] = "cpu"

_PACKAGES = ("omegaconf", "ray", "tensordict", "transformers")
_MODULES = ("verl.protocol", "verl.trainer.config", "verl.workers.config")
_GIVEN = {
    "verl.workers.config.ActorConfig": Settings,
    "verl.protocol.DataProto": DataProto,
    "tensordict.tensorclass.NonTensorData": NonTensorData,
}
with stand_ins(*_PACKAGES, *_MODULES, given=_GIVEN, lazy="verl.utils.dataset"):
    core_algos = import_module("verl.trainer.ppo.core_algos")
    torch_functional = import_module("verl.utils.torch_functional")
