"""What stands between the caller and a causal LM: torch.compile, DistributedDataParallel or fully_shard."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from ..planner.ranks import greatest
from .graphs import tie


class Wrapped:
    """root: what the caller gave, and what is called. model: the transformers or PEFT model inside it.

    groups: the process groups whose ranks share the model, or none.
    """

    def __init__(self, root: Any) -> None:
        self.root = root
        model, replicas = root, None
        while isinstance(model, DistributedDataParallel | torch._dynamo.OptimizedModule):
            if isinstance(model, DistributedDataParallel):
                replicas, model = model, model.module
            else:
                model = model._orig_mod
        self.model: Any = model
        self.replicas: Any = replicas  # the DistributedDataParallel, if there is one
        self.name = type(self.model).__name__
        if self.name == "FullyShardedDataParallel":
            raise ValueError("FullyShardedDataParallel is not supported: shard the model with fully_shard")
        if not isinstance(model, torch.nn.Module) or not hasattr(model, "get_output_embeddings"):
            raise ValueError(
                "expected a transformers causal LM, by itself or under PEFT, torch.compile, "
                f"DistributedDataParallel or fully_shard; got {self.name}"
            )
        self._shards: list[Any] = [module for module in self.model.modules() if is_sharded(module)]
        self.sharded = bool(self._shards)
        self.groups: list[Any] = []
        if self.sharded:
            if self.replicas is not None or not is_sharded(self.model):
                raise ValueError(f"parts of {self.name} are under fully_shard, so its root must be too")
            self.reshard()
            meshes = dict.fromkeys(getattr(each, "device_mesh", None) for each in self.model.parameters())
            self.groups = [group for mesh in meshes if mesh is not None for group in mesh.get_all_groups()]
        elif self.replicas is not None:
            if self.replicas.static_graph:
                raise ValueError("DistributedDataParallel(static_graph=True) cannot take uneven waves")
            self.groups = [self.replicas.process_group]

    def device(self) -> torch.device:
        weight = self.model.get_input_embeddings().weight
        if self.sharded and hasattr(weight, "device_mesh"):  # The shards themselves may be offloaded.
            return torch.empty(0, device=weight.device_mesh.device_type).device
        return weight.device

    def reshard(self) -> None:
        """Without a backward the root stays gathered, and would miss the optimizer's next update."""
        for module in self._shards:
            module.reshard()

    @contextmanager
    def reduction_deferred(self) -> Iterator[None]:
        """Inside this, the forwards and backwards of a DistributedDataParallel need no other rank."""
        with self.replicas.no_sync():
            self._replicas_forward()  # The first forward broadcasts the buffers, and may rebuild the buckets.
            yield

    def reduce(self) -> None:
        """Have DistributedDataParallel average the gradients that have gathered, with its own hooks.

        It leaves zeros where no rank had a gradient, and an optimizer would decay those weights.
        """
        trained = [each for each in self.model.parameters() if each.requires_grad]
        used = greatest(self.groups, len(trained), lambda: [each.grad is not None for each in trained])
        self._replicas_forward().backward()
        for parameter, by_some_rank in zip(trained, used, strict=True):
            if not by_some_rank:
                parameter.grad = None

    def _replicas_forward(self) -> torch.Tensor:
        """What DistributedDataParallel does round a forward that reaches every parameter and adds nothing."""
        with torch.inference_mode(False), torch.enable_grad():
            nothing = torch.zeros((), device=self.device())
            self.replicas._pre_forward(nothing)
            return self.replicas._post_forward(tie(nothing, after=list(self.model.parameters())))


def is_sharded(module: torch.nn.Module) -> bool:
    # By name, because builds of torch without torch.distributed cannot import the class.
    return any(kind.__name__ == "FSDPModule" for kind in type(module).__mro__)
