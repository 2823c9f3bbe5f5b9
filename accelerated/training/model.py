"""Runs plans on transformers causal language models."""

from collections.abc import Mapping

import torch

from ..planner import ModelShape, Plan
from . import attention
from .checkpoints import Checkpoint, Switch, read_checkpoint
from .decoder import Decoder
from .outputs import Output
from .schedule import Schedule


class PackedModel:
    """A transformers causal LM as a function from a plan to one Output for each of its requests.

    model: by itself, or under PEFT, torch.compile, DistributedDataParallel or fully_shard.
    checkpoints: for requests that name one, further models of the same shape (a frozen reference, say), or
    functions that return a context manager inside which `model` is that checkpoint (`disable_adapter`).
    Each is tried on a tiny tree first, and is refused unless that gives its own logits.

        packed = PackedModel(model)
        outputs = packed(Planner(packed.shape).plan(requests))
    """

    def __init__(
        self, model: torch.nn.Module, *, checkpoints: Mapping[str, torch.nn.Module | Switch] | None = None
    ) -> None:
        attention.register()
        main = Decoder(model)
        self.shape: ModelShape = main.shape
        self._checkpoints: dict[str | None, Checkpoint] = {None: Checkpoint(main)}
        for name, given in (checkpoints or {}).items():
            self._checkpoints[name] = read_checkpoint(name, given, main)

    def __call__(self, plan: Plan) -> list[Output]:
        """The outputs in the order of `plan.request_indices`. Nothing runs unless every request can.

        Where ranks share a model this is one forward of it: all must call it, and all the backward.
        """
        outputs, _ = Schedule(self._checkpoints, [plan], in_loop=False).finish()
        return [outputs[index] for index in plan.request_indices]
