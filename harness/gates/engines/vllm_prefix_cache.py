"""vLLM's `KVCacheManager`, driven as `Scheduler.schedule` does."""

from itertools import count
from typing import Any

import torch

from bystander.harness import CannotRun
from bystander.harness.gates.any_release import call, has, part
from bystander.properties import Member

from .shared import cached_value
from .vllm_loading import lora_request, sampling_params

SLOTS = 3
BLOCK_SIZE = 2
WINDOW = 3
LONGEST = 10
"""A request ends at this length, and its member sends it again. So the cache can be small, and evicts."""
MODULES = ("vllm.v1.core.kv_cache_manager", "vllm.v1.request", "vllm.utils.hashing")
_INTERFACE = "vllm.v1.kv_cache_interface"


def _group(window: int | None) -> Any:
    layer = {"block_size": BLOCK_SIZE, "num_kv_heads": 1, "head_size": 1, "dtype": torch.float32}
    options = {"sliding_window": window} if window else {}
    kind, name = ("SlidingWindow", "window") if window else ("FullAttention", "full")
    manager = part(f"vllm.v1.core.single_type_kv_cache_manager:{kind}Manager")
    if hasattr(manager, "layer_config"):
        config = manager.layer_config(part(f"{_INTERFACE}:AttentionSpec")(**layer), **options)
        return part(f"{_INTERFACE}:KVCacheGroup").from_layers({name: config})
    if has("vllm.v1.kv_cache_spec_registry"):
        part("vllm.v1.core.single_type_kv_cache_manager:register_all_kvcache_specs")(None)
    return part(f"{_INTERFACE}:KVCacheGroupSpec")(
        [name], part(f"{_INTERFACE}:{kind}Spec")(**layer, **options)
    )


class PrefixCache:
    """A member's view is what attention would read through its blocks."""

    def __init__(self, windows: tuple[int | None, ...] = (None,)) -> None:
        """One group of layers for each of `windows`, where None is full attention."""
        blocks = 1 + len(windows) * SLOTS * LONGEST // BLOCK_SIZE  # The first is the null block.
        config = part(f"{_INTERFACE}:KVCacheConfig")(blocks, [], [_group(window) for window in windows])
        self._manager = call(
            part("vllm.v1.core.kv_cache_manager:KVCacheManager"),
            kv_cache_config=config,
            max_model_len=2 * LONGEST,
            max_num_batched_tokens=SLOTS * LONGEST,
            scheduler_block_size=BLOCK_SIZE,
            hash_block_size=BLOCK_SIZE,
        )
        sha256 = part("vllm.utils.hashing:sha256")
        part("vllm.v1.core.kv_cache_utils:init_none_hash")(sha256)
        self._hasher = part("vllm.v1.core.kv_cache_utils:get_request_block_hasher")(BLOCK_SIZE, sha256)
        self._status = part("vllm.v1.request:RequestStatus")
        self._windows = windows
        self._requests: dict[Member, Any] = {}
        self._serials = count()
        self._memory: dict[tuple[int, int], str] = {}

    def join(self, member: Member) -> None:
        if member not in self._requests:
            self._requests[member] = call(
                part("vllm.v1.request:Request"),
                request_id=str(next(self._serials)),
                prompt_token_ids=list(member.options["prompt"]),
                sampling_params=sampling_params(member),
                pooling_params=None,
                eos_token_id=None,
                lora_request=lora_request(member.options["adapter"]),
                cache_salt=member.options["salt"],
                block_hasher=self._hasher,
            )

    def leave(self, member: Member) -> None:
        request = self._requests.pop(member)
        request.status = self._status.FINISHED_STOPPED
        self._manager.free(request)

    def pause(self, member: Member) -> None:
        request = self._requests[member]
        if request.status == self._status.RUNNING:
            self._manager.free(request)
            request.status, request.num_computed_tokens = self._status.PREEMPTED, 0
            request.num_preemptions += 1

    def _allocate(self, request: Any) -> bool:
        if request.status == self._status.RUNNING:
            return self._manager.allocate_slots(request, 1) is not None
        blocks, hits, *_ = self._manager.get_computed_blocks(request)
        if self._manager.allocate_slots(request, request.num_tokens - hits, hits, blocks) is None:
            return False
        request.status, request.num_computed_tokens = self._status.RUNNING, hits
        return True

    def _places(self, request: Any) -> list[list[tuple[int, int]]]:
        """For each group, the block and the offset of each token."""
        return [
            [(block, offset) for block in blocks for offset in range(BLOCK_SIZE)][: request.num_tokens]
            for blocks in self._manager.get_block_ids(request.request_id)
        ]

    def step(self, members: list[Member]) -> list[Any]:
        if hasattr(self._manager, "new_step_starts"):
            self._manager.new_step_starts()
        running_first = sorted(members, key=lambda m: self._requests[m].status != self._status.RUNNING)
        served = [member for member in running_first if self._allocate(self._requests[member])]
        if any(getattr(self._manager, "take_kv_cache_block_copies", tuple)()):
            raise CannotRun("this release asks for blocks to be copied, which the gate does not do")
        for member in served:  # In a layer, every request writes before any reads.
            request, tokens = self._requests[member], list(self._requests[member].all_token_ids)
            namespace = f"{member.options['salt'] or ''}{member.options['adapter'] or ''}"
            for group, places in enumerate(self._places(request)):
                for position in range(request.num_computed_tokens, len(places)):
                    self._memory[places[position]] = "fw"[group] + cached_value(tokens, position, namespace)
        views = [self._read(self._requests[m]) if m in served else "no room" for m in members]
        for member in served:
            request = self._requests[member]
            request.num_computed_tokens = request.num_tokens
            request.append_output_token_ids(member.options["output"])
            if request.num_tokens > LONGEST:
                self.leave(member)
                self.join(member)
        return views

    def _read(self, request: Any) -> list[list[str | None]]:
        return [
            [self._memory.get(place) for place in (places[-window:] if window else places)]
            for window, places in zip(self._windows, self._places(request), strict=True)
        ]

    def free(self) -> int:
        return self._manager.block_pool.get_num_free_blocks()
