"""Runs plans on transformers causal language models."""

from collections.abc import Mapping

import torch

from ..planner import ModelShape, Plan
from ..planner.checks import flag
from . import attention
from .checkpoints import Checkpoint, Switch, read_checkpoint
from .outputs import Output
from .row_decoder import RowDecoder
from .schedule import Schedule
from .tree_decoder import TreeDecoder


class PackedModel:
    """A transformers causal LM as a function from a plan to one Output for each of its requests.

    model: by itself, or under PEFT, torch.compile, DistributedDataParallel or fully_shard.
    checkpoints: for requests that name one, further models of the same shape (a frozen reference, say), or
    functions that return a context manager inside which `model` is that checkpoint (`disable_adapter`).
    Each is tried on two tiny rows first, and is refused unless that gives its own logits.
    share_prefixes: False runs whole, padded rows through the model's own layers, for a model in which a
    prefix cannot be shared, such as one with recurrent layers. `shape` then tells the planner so.

        packed = PackedModel(model)
        outputs = packed(Planner(packed.shape).plan(requests))
    """

    def __init__(
        self,
        model: torch.nn.Module,
        *,
        checkpoints: Mapping[str, torch.nn.Module | Switch] | None = None,
        share_prefixes: bool = True,
    ) -> None:
        attention.register()
        main = TreeDecoder(model) if flag("share_prefixes", share_prefixes) else RowDecoder(model)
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
