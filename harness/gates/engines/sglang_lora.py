"""SGLang's `LoRAMemoryPool`, driven as `LoRAManager` does, for a model of one layer with two projections."""

from typing import Any

import torch

from bystander.harness import Unsupported
from bystander.harness.gates.any_release import Fields, call, part, takes
from bystander.properties import Member

from .sglang_loading import publish_server_arguments
from .shared import adapter_weights, in_batches

SLOTS = 4
ADAPTER_SLOTS = 2
MODULES = ("sglang.srt.lora.mem_pool", "sglang.srt.lora.lora_manager")
_PROJECTIONS = ("o_proj", "down_proj")
_SIZE = 2
_MAX_RANK = 2


class _Config:
    """Plain, since SGLang probes it for the fields of other architectures."""

    num_hidden_layers = num_attention_heads = num_key_value_heads = 1
    hidden_size = intermediate_size = vocab_size = _SIZE


class _Model(torch.nn.Linear):
    config = _Config()

    def get_hidden_dim(self, *_: object) -> tuple[int, int]:
        return _SIZE, _SIZE


def _unsliced(weights: torch.Tensor, *_: object) -> torch.Tensor:
    return weights


def _adapter(number: int) -> Fields:
    """In place of reading a checkpoint."""
    factors = adapter_weights(number, _PROJECTIONS, _SIZE)
    weights = {
        f"model.layers.0.{module}.lora_{letter}.weight": factor
        for module, pair in factors.items()
        for letter, factor in zip("AB", pair, strict=True)
    }
    rank = len(next(iter(factors.values()))[0])
    return Fields(
        config=Fields(r=rank, hf_config={"r": rank}, target_modules=list(factors)),
        layers=[Fields(weights=weights, pinned_weights={})],
        embedding_layers={},
        added_tokens_embeddings={},
        pinned_embedding_layers={},
        pinned_added_tokens_embeddings={},
        scaling=1.0,
    )


class _Layer:
    slice_lora_a_weights = slice_lora_b_weights = staticmethod(_unsliced)


_LAYERS = [{f"model.layers.0.{name}": _Layer() for name in _PROJECTIONS}]


def _new_pool() -> Any:
    kind, names, model = part("sglang.srt.lora.mem_pool:LoRAMemoryPool"), set(_PROJECTIONS), _Model(1, 1)
    pool = call(
        kind,
        base_hf_config=model.config,
        base_model=model,
        max_loras_per_batch=ADAPTER_SLOTS,
        max_device_loras=ADAPTER_SLOTS,
        max_lora_dim=_MAX_RANK,
        max_lora_rank=_MAX_RANK,
        dtype=torch.float32,
        tp_size=1,
        tp_rank=0,
        attn_tp_size=1,
        lora_modules={},
        lora_weight_names=(names, names),
        target_modules=names,
        eviction_policy="lru",
        lora_added_tokens_size=0,
        lora_layer_ids=[0],
        has_embed_tokens_lora=False,
        has_lm_head_lora=False,
    )
    if not pool.A_buffer:  # The oldest releases make their buffers in a second call.
        pairs = {(name, name) for name in names} if takes(kind, "max_lora_dim") else (names, names)
        call(pool.init_buffers, pairs, model, max_lora_dim=_MAX_RANK)
    # Older releases leave new buffers unwritten. Zeros are the kindest that such memory can hold.
    for layers in (*pool.A_buffer.values(), *pool.B_buffer.values()):
        layers[0].zero_()
    return pool


class Adapters:
    """A member is a request, or with the option `unused` an adapter that is loaded and gets no request.

    An unused adapter is fetched into a slot once, as by an earlier request, and is unloaded when its member
    leaves. A request's view is what its slot adds to a token in each projection.
    """

    def __init__(self, pin: bool = False) -> None:
        publish_server_arguments()
        self._pool, self._pin = _new_pool(), pin
        self._manager = part("sglang.srt.lora.lora_manager:LoRAManager")
        if pin and not takes(self._pool.prepare_lora_batch, "lora_refs"):
            raise Unsupported("this release cannot pin an adapter")
        self._adapters: dict[str, Fields] = {}
        self._refs: dict[str, Fields] = {}

    def _uid(self, member: Member) -> str | None:
        """Each load of an adapter gets a new id."""
        number = member.options["adapter"]
        if number is None:
            return None
        return f"{number}, loaded by {member.id}" if member.options.get("unused") else str(number)

    def _pinned_count(self) -> int:
        return sum(ref.pinned for ref in self._refs.values())

    def join(self, member: Member) -> None:
        uid = self._uid(member)
        if uid is None or uid in self._adapters:
            return
        unused = member.options.get("unused", False)
        # SGLang refuses to pin its last slot.
        pinned = self._pin and unused and self._pinned_count() < ADAPTER_SLOTS - 1
        self._adapters[uid], self._refs[uid] = _adapter(member.options["adapter"]), Fields(pinned=pinned)
        if unused:
            self._prepare([uid])

    def leave(self, member: Member) -> None:
        if member.options.get("unused") and (uid := self._uid(member)):
            if hasattr(self._pool, "remove_lora"):
                self._pool.remove_lora(uid)
            del self._adapters[uid], self._refs[uid]

    def _prepare(self, uids: list[str | None]) -> None:
        call(
            self._pool.prepare_lora_batch,
            # A set's order changes from one process to the next, and a finding must repeat.
            cur_uids=dict.fromkeys(uids).keys(),
            lora_adapters=self._adapters,
            lora_modules=_LAYERS,
            lora_refs=self._refs,
            lora_embed_tokens_module=None,
            lora_lm_head_module=None,
        )

    def _scheduler_admits(self, batch: list[Member]) -> bool:
        uids = {self._uid(member) for member in batch}
        if not hasattr(self._manager, "validate_lora_batch"):
            return len(uids) <= ADAPTER_SLOTS
        manager = Fields(
            max_loras_per_batch=ADAPTER_SLOTS,
            max_device_loras=ADAPTER_SLOTS,
            num_pinned_loras=self._pinned_count(),
            lora_refs=self._refs,
            memory_pool=self._pool,
        )
        return self._manager.validate_lora_batch(manager, uids)

    def step(self, members: list[Member]) -> list[Any]:
        views = {}
        for batch in in_batches([m for m in members if not m.options.get("unused")], self._scheduler_admits):
            self._prepare([self._uid(member) for member in batch])
            views |= {member: self._added(self._uid(member)) for member in batch}
        return [views.get(member) for member in members]

    def _added(self, uid: str | None) -> dict[str, float]:
        """The kernels read a slot only as far as its adapter's rank.

        The base model's slot is read whole, since SGLang clears it for a captured graph that may do so.
        """
        slot, rank = self._pool.get_buffer_id(uid), self._adapters[uid].config.r if uid else _MAX_RANK
        added = {}
        for name in _PROJECTIONS:
            a = self._pool.A_buffer[name][0].view(ADAPTER_SLOTS, _MAX_RANK, _SIZE)[slot, :rank]
            b = self._pool.B_buffer[name][0].view(ADAPTER_SLOTS, _SIZE, _MAX_RANK)[slot, :, :rank]
            added[name] = float((b @ a).sum())
        return added
