"""SGLang's own `Req` and `ScheduleBatch`, over its token pools and its cache, in its scheduler's order.

In one step the newcomers get a prefill batch, that is merged into the running batch, and then all decode.
So no member is ever idle.
"""

import importlib
from array import array
from itertools import count
from typing import Any

import torch

from bystander.harness.gates.any_release import Fields, call, has, part, takes
from bystander.properties import Member

from .sglang_loading import publish_server_arguments
from .shared import MAX_LENGTH, VOCAB_SIZE

SLOTS = 4
_BATCHES = "sglang.srt.managers.schedule_batch"
_CACHE = "sglang.srt.mem_cache"
_MODEL = Fields(
    vocab_size=VOCAB_SIZE,
    is_encoder_decoder=False,
    context_len=MAX_LENGTH,
    token_id_vocab_size=VOCAB_SIZE,
    is_matryoshka=False,
)
_TOKENIZER = Fields(eos_token_id=0, additional_stop_token_ids=None)


def _helper(name: str) -> Any:
    """Newer releases wrap their calls of the cache in these. None in a release that does not."""
    return (
        getattr(importlib.import_module(f"{_CACHE}.common"), name, None) if has(f"{_CACHE}.common") else None
    )


def _unified_cache(parts: dict[str, Any]) -> Any:
    """The newest releases' default, with its tree in Python and not in Rust."""
    create = part(f"{_CACHE}.registry:create_unified_radix_cache")
    params = call(
        part(f"{_CACHE}.cache_init_params:CacheInitParams"),
        **parts,
        disable=False,
        tree_core_backend="python",
    )
    plain = dict.fromkeys(("is_hybrid_swa", "is_hybrid_ssm", "enable_hierarchical_cache"), False)
    return create(Fields(params=params, server_args=None, model_config=None, **plain))


def _new_cache(kind: str, rows: Any, allocator: Any) -> Any:
    parts = {"req_to_token_pool": rows, "token_to_kv_pool_allocator": allocator, "page_size": 1}
    if kind == "unified":
        return _unified_cache(parts)
    cache = part(f"{_CACHE}.radix_cache:RadixCache")
    if not takes(cache, "params"):
        return cache(**parts, disable=kind == "off")
    return cache(part(f"{_CACHE}.cache_init_params:CacheInitParams")(**parts, disable=kind == "off"))


class Scheduler:
    """A subclass supplies `forward`, in the place of the model and the sampler."""

    longest = MAX_LENGTH
    """A request ends at this length, and its member sends it again."""

    def __init__(self, cache: str = "off") -> None:
        publish_server_arguments()
        self.rows = call(
            part(f"{_CACHE}.memory_pool:ReqToTokenPool"),
            size=SLOTS,
            max_context_len=MAX_LENGTH,
            row_width=MAX_LENGTH,
            device="cpu",
            enable_memory_saver=False,
        )
        allocator = part(
            *(f"{_CACHE}.{name}:TokenToKVPoolAllocator" for name in ("allocator", "memory_pool"))
        )
        size = SLOTS * (self.longest + 1)
        self.allocator = call(allocator, size, torch.float32, "cpu", kvcache=None, need_sort=False)
        self.cache = _new_cache(cache, self.rows, self.allocator)
        self.requests: dict[Member, Any] = {}
        self._waiting: list[Member] = []
        self._running: Any = None
        self._serials = count()

    def forward(self, batch: Any, members: list[Member]) -> tuple[list[Any], list[int]]:
        """A view and the next token of each request in the batch."""
        raise NotImplementedError

    def request_options(self, member: Member) -> tuple[dict[str, Any], dict[str, Any]]:
        """The keywords of its `SamplingParams`, and further ones of its `Req`."""
        return {}, {}

    def admitted(self, batch: Any) -> None:
        pass

    def released(self, request: Any) -> None:
        pass

    def join(self, member: Member) -> None:
        if member not in self.requests:
            sampling, others = self.request_options(member)
            params = part("sglang.srt.sampling.sampling_params:SamplingParams")(
                max_new_tokens=MAX_LENGTH, **sampling
            )
            params.normalize(_TOKENIZER)
            request_type = part("sglang.srt.managers.req:Req", f"{_BATCHES}:Req")
            prompt: Any = list(member.options["prompt"])
            if "array" in str(request_type.__init__.__annotations__["origin_input_ids"]):
                prompt = array("q", prompt)
            request = call(request_type, str(next(self._serials)), "", prompt, params, **others)
            request.tokenizer = _TOKENIZER
            self.requests[member] = request
        self._waiting.append(member)

    def leave(self, member: Member) -> None:
        """A request that has ended stays in the running batch until that is next filtered."""
        request = self.requests.pop(member)
        if member in self._waiting:
            self._waiting.remove(member)
            return
        request.finished_reason = part("sglang.srt.managers.req:FINISH_LENGTH", f"{_BATCHES}:FINISH_LENGTH")(
            0
        )
        (_helper("release_kv_cache") or _finish)(request, self.cache, **_release_options(insert=True))
        self.released(request)

    def pause(self, member: Member) -> None:
        """As `retract_decode` does."""
        request = self.requests[member]
        if member in self._waiting:
            self._waiting.remove(member)
            return
        self._running.filter_batch()
        (_helper("release_kv_cache") or _retract)(request, self.cache, **_release_options(insert=False))
        request.reset_for_retract()
        self.released(request)
        others = [index for index, other in enumerate(self._running.reqs) if other is not request]
        self._running.filter_batch(keep_indices=others)

    def step(self, members: list[Member]) -> list[Any]:
        views: dict[Member, list[Any]] = {member: [] for member in members}
        if self._waiting:
            batch = self._prefill(views)
            if self._running is None or self._running.is_empty():
                self._running = batch
            else:
                self._running.merge_batch(batch)
        self._running.filter_batch()
        if hasattr(self._running, "check_decode_mem"):
            self._running.check_decode_mem()  # Evicts. The pool has room for every member at its longest.
        self._running.prepare_for_decode()
        self._run(self._running, views)
        for member in members:
            if len(tokens_of(self.requests[member])) >= self.longest:
                self.leave(member)
                self.join(member)
        return list(views.values())

    def _prefill(self, views: dict[Member, list[Any]]) -> Any:
        requests = [self.requests[member] for member in self._waiting]
        self._waiting.clear()
        for request in requests:
            self._admit(request)
        batch = call(
            part(f"{_BATCHES}:ScheduleBatch").init_new,
            requests,
            self.rows,
            self.allocator,
            self.cache,
            _MODEL,
            enable_overlap=False,
            spec_algorithm=part("sglang.srt.speculative.spec_info:SpeculativeAlgorithm").NONE,
            enable_custom_logit_processor=True,
        )
        batch.prepare_for_extend()
        self.admitted(batch)
        self._run(batch, views)
        for request in requests:
            if checkpoint := _helper("checkpoint_kv_cache") or _helper("maybe_cache_unfinished_req"):
                checkpoint(request, self.cache)
            else:
                self.cache.cache_unfinished_req(request)
        return batch

    def _admit(self, request: Any) -> None:
        """As `PrefillAdder.add_one_req` does for a request that fits whole."""
        request.init_next_round_input(self.cache)
        if hasattr(request, "set_extend_range"):
            request.set_extend_range(len(request.prefix_indices), len(tokens_of(request)))
        elif hasattr(request, "extend_end"):
            request.extend_end = len(tokens_of(request))
        if hasattr(self.cache, "lock"):
            request.lock = self.cache.lock(request.last_node)
        else:
            self.cache.inc_lock_ref(request.last_node)

    def _run(self, batch: Any, views: dict[Member, list[Any]]) -> None:
        member_of = {request.rid: member for member, request in self.requests.items()}
        members = [member_of[request.rid] for request in batch.reqs]
        seen, tokens = self.forward(batch, members)
        batch.output_ids = torch.tensor(tokens)
        for member, view, token in zip(members, seen, tokens, strict=True):
            views[member].append(view)
            self.requests[member].output_ids.append(token)


def tokens_of(request: Any) -> list[int]:
    return [*request.origin_input_ids, *request.output_ids]


def _release_options(*, insert: bool) -> dict[str, bool]:
    release = _helper("release_kv_cache")
    return {name: insert for name in ("checkpoint", "is_insert") if release and takes(release, name)}


def _finish(request: Any, cache: Any) -> None:
    cache.cache_finished_req(request)


def _retract(request: Any, cache: Any) -> None:
    """The oldest releases have these steps inside `retract_decode`, which picks its own victim."""
    held = slice(len(request.prefix_indices), len(tokens_of(request)) - 1)
    cache.token_to_kv_pool_allocator.free(cache.req_to_token_pool.req_to_token[request.req_pool_idx, held])
    cache.req_to_token_pool.free(request.req_pool_idx)
    cache.dec_lock_ref(request.last_node)
