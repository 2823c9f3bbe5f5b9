"""What SGLang's requests read: their sampling state, and their cached tokens."""

import inspect
import json
import pickle
from typing import Any

import torch

from bystander.harness import Unsupported
from bystander.harness.gates.any_release import has, part, takes
from bystander.properties import Member

from .sglang_scheduler import SLOTS, Scheduler, tokens_of
from .shared import VOCAB_SIZE, cached_value, model_logits

_POOL = "sglang.srt.sampling.sampling_params_pool"
_PIPELINE = "sglang.srt.sampling.sampling_pipeline"
MODULES = (_POOL, _PIPELINE, "sglang.srt.layers.sampler", "sglang.srt.managers.decode_rows")


class Raise:
    """A user's logit processor, which raises the token that each request names."""

    supports_uncommitted_output_ids = False
    by = 1.0

    def __call__(self, logits: torch.Tensor, params: list[dict[str, Any]]) -> torch.Tensor:
        for row, own in enumerate(params):
            logits[row, own["token"]] += self.by
        return logits


class Lower(Raise):
    by = -1.0


def _serialized(processor: type) -> str:
    """The oldest releases send an instance, and later ones the class."""
    to_str = part("sglang.srt.sampling.custom_logit_processor:CustomLogitProcessor").to_str
    return json.dumps(
        {"callable": pickle.dumps(processor if inspect.ismethod(to_str) else processor()).hex()}
    )


def _has_option(name: str) -> bool:
    return takes(part("sglang.srt.sampling.sampling_params:SamplingParams"), name)


class Sampling(Scheduler):
    """`SamplingBatchInfo` as it is filtered and merged, or in the newest design `SamplingParamsPool`.

    A view is the member's probabilities after penalties, biases and processors, and the settings that the
    sampler would then use for it, given the flags of the whole batch.
    """

    def __init__(self, needs: str | None = None) -> None:
        if needs and not _has_option(needs):
            raise Unsupported(f"this release has no {needs}")
        super().__init__()
        self._pool = part(f"{_POOL}:SamplingParamsPool")(SLOTS + 1, VOCAB_SIZE, "cpu") if has(_POOL) else None

    def request_options(self, member: Member) -> tuple[dict[str, Any], dict[str, Any]]:
        options = {name: value for name, value in member.options.items() if value is not None}
        del options["prompt"]
        others = {}
        options |= options.pop("penalties", {})
        if "min_new_tokens" in options:
            options["min_new_tokens"], options["stop_token_ids"] = options["min_new_tokens"]
        if "logit_processor" in options:
            name, token = options.pop("logit_processor")
            others["custom_logit_processor"] = _serialized({"raise": Raise, "lower": Lower}[name])
            options["custom_params"] = {"token": token}
        return {name: value for name, value in options.items() if _has_option(name)}, others

    def admitted(self, batch: Any) -> None:
        if self._pool:
            self._pool.admit(batch.reqs)

    def released(self, request: Any) -> None:
        if self._pool:
            self._pool.release(request)

    def forward(self, batch: Any, members: list[Member]) -> tuple[list[Any], list[int]]:
        logits = model_logits([(member.id, len(tokens_of(self.requests[member]))) for member in members])
        info = batch.sampling_info
        flags = self._adjust_newest(batch, logits) if self._pool else self._adjust_older(info, logits)
        probabilities = logits.softmax(-1)
        tokens = probabilities.argmax(-1)
        if self._pool and info.penalties is not None:
            info.penalties.commit(tokens)
        views = [
            {"probabilities": probabilities[i], **_settings(info, i, flags)} for i in range(len(members))
        ]
        return views, tokens.tolist()

    def _adjust_older(self, info: Any, logits: torch.Tensor) -> dict[str, bool]:
        info.apply_logits_bias(logits)
        if info.has_custom_logit_processor:
            sampler = part("sglang.srt.layers.sampler:Sampler")
            if hasattr(sampler, "_apply_custom_logit_processor"):
                sampler._apply_custom_logit_processor(None, logits, info)
            else:
                part("sglang.srt.layers.sampler:apply_custom_logit_processor")(logits, info)
        needs = {name: getattr(info, f"need_{name}_sampling", True) for name in ("top_k", "top_p", "min_p")}
        return {"greedy": info.is_all_greedy, **needs}

    def _adjust_newest(self, batch: Any, logits: torch.Tensor) -> dict[str, bool]:
        """As the scheduler's `_set_sampling_launch_state` does, and then `SamplingPipeline.sample`."""
        assert self._pool is not None
        if batch.forward_mode.is_decode():
            if batch.decode_rows is None or not batch.decode_rows.matches(batch):
                batch.decode_rows = part("sglang.srt.managers.decode_rows:DecodeRows").build(
                    batch, self._pool
                )
            rows = batch.decode_rows.sampling_rows.for_another_launch()
        else:
            rows = self._pool.gather(batch.req_pool_indices, batch.req_pool_indices_cpu)
        info = batch.sampling_info
        info.set_launch_state(batch.reqs, rows, num_prefill_rows=batch.num_prefill_rows())
        part(f"{_PIPELINE}:_adjust_before_watermark")(logits, info)
        part(f"{_PIPELINE}:_adjust_after_watermark")(logits, info)
        needs = {name: getattr(info.facts, f"need_{name}") for name in ("top_k", "top_p", "min_p")}
        return {"greedy": info.facts.all_greedy, **needs}


def _settings(info: Any, row: int, flags: dict[str, bool]) -> dict[str, Any]:
    if flags["greedy"] or info.top_ks[row] == 1:
        return {"greedy": True}
    return {
        "temperature": float(info.temperatures[row]),
        "top_k": min(int(info.top_ks[row]), VOCAB_SIZE) if flags["top_k"] else VOCAB_SIZE,
        "top_p": float(info.top_ps[row]) if flags["top_p"] else 1.0,
        "min_p": float(info.min_ps[row]) if flags["min_p"] else 0.0,
    }


class CachedTokens(Scheduler):
    """A view is what attention would read through the member's row of `ReqToTokenPool`."""

    longest = 10  # So the pool of tokens can be small, and the cache evicts.

    def __init__(self, cache: str) -> None:
        super().__init__(cache)
        self._memory: dict[int, str] = {}
        self._has_keys = takes(
            part("sglang.srt.managers.req:Req", "sglang.srt.managers.schedule_batch:Req"), "extra_key"
        )

    def request_options(self, member: Member) -> tuple[dict[str, Any], dict[str, Any]]:
        return {}, {"extra_key": member.options["key"]}

    def forward(self, batch: Any, members: list[Member]) -> tuple[list[Any], list[int]]:
        lengths = batch.seq_lens.tolist()
        starts = batch.prefix_lens if batch.forward_mode.is_extend() else [length - 1 for length in lengths]
        written = [
            cached_value(tokens_of(self.requests[member]), position, self._has_keys and member.options["key"])
            for member, start, length in zip(members, starts, lengths, strict=True)
            for position in range(start, length)
        ]
        self._memory.update(zip(batch.out_cache_loc.tolist(), written, strict=False))
        table = self.rows.req_to_token[batch.req_pool_indices].tolist()
        views = [
            [self._memory.get(place) for place in row[:n]] for row, n in zip(table, lengths, strict=True)
        ]
        return views, [member.options["output"] for member in members]

    def free(self) -> dict[str, int]:
        tokens = self.allocator.available_size() + self.cache.evictable_size()
        return {"rows": self.rows.available_size(), "tokens, free or evictable": tokens}
