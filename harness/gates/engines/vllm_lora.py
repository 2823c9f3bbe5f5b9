"""vLLM's LoRA slots: `LRUCacheWorkerLoRAManager` and all below it, on a model of two linear layers."""

from functools import cache
from typing import Any

import torch

from bystander.harness.gates.any_release import Fields, call, part
from bystander.properties import Member

from .shared import VOCAB_SIZE, adapter_weights, in_batches
from .vllm_admission import admits, require_pins_uncounted
from .vllm_loading import lora_request

SLOTS = 4
ADAPTER_SLOTS = 2
MODULES = ("vllm.lora.worker_manager", "vllm.lora.punica_wrapper.punica_cpu")
_LAYERS = ("first", "second")
_SIZE = 2


def _model() -> Any:
    model: Any = torch.nn.Module()
    protocol = part("vllm.model_executor.models.interfaces:SupportsLoRA")
    vars(model).update({name: getattr(protocol, name, None) for name in protocol.__annotations__})
    model.config, model.packed_modules_mapping, model.embedding_modules = Fields(), {}, {}
    for name in _LAYERS:
        linear = part("vllm.model_executor.layers.linear:ReplicatedLinear")
        layer = linear(
            _SIZE, _SIZE, bias=False, params_dtype=torch.float32, return_bias=False, disable_tp=True
        )
        layer.weight.data.zero_()
        model.add_module(name, layer)
    return model


def _load_adapter(request: Any) -> Any:
    """In place of reading a checkpoint."""
    weights = part("vllm.lora.lora_weights:LoRALayerWeights", "vllm.lora.lora:LoRALayerWeights")
    factors = adapter_weights(request.lora_int_id, _LAYERS, _SIZE)
    layers = {name: weights(name, len(a), len(a), a, b) for name, (a, b) in factors.items()}
    rank = next(iter(layers.values())).rank
    return part("vllm.lora.lora_model:LoRAModel", "vllm.lora.models:LoRAModel")(
        request.lora_int_id, rank, layers
    )


@cache
def _config() -> Fields:
    lora = part("vllm.config.lora:LoRAConfig")
    return Fields(
        lora_config=lora(max_lora_rank=8, max_loras=ADAPTER_SLOTS, max_cpu_loras=4, lora_dtype=torch.float32),
        scheduler_config=Fields(max_num_seqs=SLOTS, max_num_batched_tokens=16),
        parallel_config=Fields(enable_expert_parallel=False),
        model_config=Fields(
            get_vocab_size=lambda: VOCAB_SIZE,
            hf_config=Fields(get_text_config=lambda: Fields(max_position_embeddings=None)),
            is_encoder_decoder=False,
        ),
    )


class Adapters:
    """A member is a request, or with the option `unused` an adapter that is loaded and gets no request.

    A request's view is what the two layers add to its token.
    """

    def __init__(self, pin: bool = False) -> None:
        if pin:
            require_pins_uncounted()
        manager = part("vllm.lora.worker_manager:LRUCacheWorkerLoRAManager")
        self._manager = manager(_config(), torch.device("cpu"), {})
        self._manager._load_adapter = _load_adapter
        self._model = call(self._manager.create_lora_manager, _model(), vllm_config=_config())
        self._pin = pin
        self._pinned: dict[Member, int] = {}

    def join(self, member: Member) -> None:
        adapter = member.options["adapter"]
        if adapter and member.options.get("unused"):
            self._manager.add_adapter(lora_request(adapter))
            # To pin every slot would be the user's mistake.
            if self._pin and len({adapter, *self._pinned.values()}) < ADAPTER_SLOTS:
                self._manager.pin_adapter(adapter)
                self._pinned[member] = adapter

    def leave(self, member: Member) -> None:
        """An adapter stays until it is evicted. Only `remove_lora` ends a pin."""
        adapter = self._pinned.pop(member, None)
        if adapter and adapter not in self._pinned.values():
            self._manager.remove_adapter(adapter)

    def step(self, members: list[Member]) -> list[Any]:
        def scheduler_admits(batch: list[Member]) -> bool:
            return admits({member.options["adapter"] for member in batch} - {None}, ADAPTER_SLOTS)

        views = {}
        for batch in in_batches([m for m in members if not m.options.get("unused")], scheduler_admits):
            ids = tuple(member.options["adapter"] or 0 for member in batch)
            mapping = part("vllm.lora.layers:LoRAMapping")(ids, ids, is_prefill=True)
            self._manager.set_active_adapters({lora_request(id) for id in ids if id}, mapping)
            added = [self._added(getattr(self._model, name), len(batch)) for name in _LAYERS]
            views |= dict(zip(batch, zip(*added, strict=True), strict=True))
        return [views.get(member) for member in members]

    def _added(self, layer: Any, count: int) -> list[float]:
        """As the GPU kernels do: each token takes the weights in its slot, or none if that is -1."""
        (a,), (b,) = layer.lora_a_stacked, layer.lora_b_stacked
        slots = layer.punica_wrapper.token_lora_indices[:count].tolist()
        return [0.0 if slot == -1 else float((b[slot, 0] @ a[slot, 0]).sum()) for slot in slots]


class AdaptersOnCpu(Adapters):
    """Through the Torch operations that vLLM's CPU platform has in place of those kernels."""

    def _added(self, layer: Any, count: int) -> list[float]:
        return layer.apply(torch.ones(count, _SIZE)).sum(-1).tolist()
