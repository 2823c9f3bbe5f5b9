"""vLLM's older runner: one `InputBatch` whose rows move, driven as `GPUModelRunner._update_states` does."""

from itertools import count
from typing import Any

import torch

from bystander.harness.gates.any_release import Fields, call, part
from bystander.properties import Member

from .shared import MAX_LENGTH, VOCAB_SIZE, model_logits
from .vllm_loading import lora_request, sampled_view, sampling_params

SLOTS = 4
BLOCK_SIZE = 4
MODULES = (
    "vllm.v1.worker.gpu_input_batch",
    "vllm.v1.sample.sampler",
    "vllm.v1.attention.backends.utils",
    "vllm._custom_ops",
)
_CPU = torch.device("cpu")


class _Runner:
    def __init__(self, reorder: bool = True) -> None:
        """With `reorder`, decodes go before prefills, as FlashInfer, MLA and Mamba back ends ask."""
        config = Fields(scheduler_config=Fields(max_num_seqs=SLOTS), speculative_config=None)
        processors = part("vllm.v1.sample.logits_processor:BUILTIN_LOGITS_PROCESSORS")
        self.batch = call(
            part("vllm.v1.worker.gpu_input_batch:InputBatch"),
            max_num_reqs=SLOTS,
            max_model_len=MAX_LENGTH,
            max_num_batched_tokens=SLOTS * MAX_LENGTH,
            device=_CPU,
            pin_memory=False,
            vocab_size=VOCAB_SIZE,
            # The second group's blocks are split in two for its kernel.
            block_sizes=[BLOCK_SIZE, BLOCK_SIZE],
            kernel_block_sizes=[BLOCK_SIZE, BLOCK_SIZE // 2],
            max_num_blocks_per_req=[MAX_LENGTH // BLOCK_SIZE] * 2,
            logitsprocs=part("vllm.v1.sample.logits_processor:LogitsProcessors")(
                processor(config, _CPU, False) for processor in processors
            ),
        )
        self.requests: dict[str, Any] = {}
        self._reorder = reorder
        self._block_ids: dict[str, count[int]] = {}
        self._preempted: set[str] = set()

    def join(self, member: Member) -> None:
        """It waits until a step schedules it."""
        id = str(member.id)
        if id in self.requests:
            return
        params = sampling_params(member)
        seed = params.seed if params.temperature else None
        self._block_ids[id] = count(1000 * member.id + 1)
        self.requests[id] = call(
            part("vllm.v1.worker.gpu_input_batch:CachedRequestState"),
            req_id=id,
            prompt_token_ids=member.options["prompt"],
            mm_features=[],
            sampling_params=params,
            pooling_params=None,
            generator=None if seed is None else torch.Generator().manual_seed(seed),
            block_ids=([], []),
            num_computed_tokens=0,
            output_token_ids=[],
            lora_request=lora_request(member.options.get("adapter")),
        )

    def leave(self, member: Member) -> None:
        del self.requests[str(member.id)]

    def pause(self, member: Member) -> None:
        request = self.requests[str(member.id)]
        request.block_ids, request.num_computed_tokens = ([], []), 0
        self._preempted.add(request.req_id)

    def update_states(self, members: list[Member]) -> list[Any]:
        """Remove, add, condense, reorder and refresh. Returns the requests in the order of their rows."""
        batch, scheduled = self.batch, [self.requests[str(member.id)] for member in members]
        staying = {request.req_id for request in scheduled} - self._preempted
        for id in sorted(set(batch.req_id_to_index) - staying):
            batch.remove_request(id)
        self._preempted.clear()
        to_add = []
        new_ones_first = sorted(scheduled, key=lambda request: bool(request.output_token_ids))
        for request in new_ones_first:
            new_blocks = self._allocate(request)
            row = batch.req_id_to_index.get(request.req_id)
            if row is None:
                to_add.append(request)
            else:
                batch.num_computed_tokens_cpu[row] = request.num_computed_tokens
                batch.block_table.append_row(new_blocks, row)
        for request in to_add:
            batch.add_request(request)
        batch.condense()
        if self._reorder:
            tokens = {r.req_id: r.num_tokens - r.num_computed_tokens for r in scheduled}
            reorder = part("vllm.v1.attention.backends.utils:reorder_batch_to_split_decodes_and_prefills")
            reorder(batch, Fields(num_scheduled_tokens=tokens))
        batch.refresh_metadata()
        return [self.requests[id] for id in batch.req_ids]

    def _allocate(self, request: Any) -> tuple[list[int], ...]:
        missing = -(-request.num_tokens // BLOCK_SIZE) - len(request.block_ids[0])
        new_blocks = tuple([next(self._block_ids[request.req_id]) for _ in range(missing)] for _ in range(2))
        for held, new in zip(request.block_ids, new_blocks, strict=True):
            held += new
        return new_blocks

    def append(self, request: Any, token: int) -> None:
        """As `_bookkeeping_sync` does."""
        row = self.batch.req_id_to_index[request.req_id]
        self.batch.token_ids_cpu[row, self.batch.num_tokens_no_spec[row]] = token
        self.batch.num_tokens_no_spec[row] += 1
        request.num_computed_tokens = request.num_tokens
        request.output_token_ids.append(token)


class Sampling(_Runner):
    def __init__(self, reorder: bool = True) -> None:
        super().__init__(reorder)
        self._sampler = part("vllm.v1.sample.sampler:Sampler")(logprobs_mode="processed_logprobs")

    def step(self, members: list[Member]) -> list[Any]:
        requests, views = self.update_states(members), {}
        metadata = self.batch.sampling_metadata
        logits = model_logits([(int(request.req_id), request.num_tokens) for request in requests])
        logits = self._sampler.apply_logits_processors(logits, metadata, False)
        tokens, logprobs = self._sampler.sample(logits, metadata)
        probabilities = (logits if logprobs is None else logprobs).softmax(-1)
        for row, request in enumerate(requests):
            params = request.sampling_params
            views[request.req_id] = sampled_view(params, probabilities[row], tokens[row])
            views[request.req_id]["greedy"] = metadata.all_greedy or params.temperature == 0
            self.append(request, int(probabilities[row].argmax()))
        return [views.get(str(member.id)) for member in members]


class Tokens(_Runner):
    def step(self, members: list[Member]) -> list[Any]:
        batch, views = self.batch, {}
        for row, request in enumerate(self.update_states(members)):
            views[request.req_id] = {
                "tokens": batch.token_ids_cpu[row, : batch.num_tokens_no_spec[row]].tolist(),
                "prompt length": int(batch.num_prompt_tokens[row]),
                "computed": int(batch.num_computed_tokens_cpu[row]),
                "adapter": int(batch.request_lora_mapping[row]),
            }
            self.append(request, (int(request.req_id) + request.num_tokens) % VOCAB_SIZE)
        return [views.get(str(member.id)) for member in members]


class Blocks(_Runner):
    def step(self, members: list[Member]) -> list[Any]:
        tables, views = self.batch.block_table.block_tables, {}
        for row, request in enumerate(self.update_states(members)):
            views[request.req_id] = [
                t.block_table.np[row, : t.num_blocks_per_row[row]].tolist() for t in tables
            ]
            self.append(request, 0)
        return [views.get(str(member.id)) for member in members]

    def vacant(self) -> list[Any]:
        """The blocks named in each row past the batch. A dummy run reads those rows."""
        tables = [table.block_table.np for table in self.batch.block_table.block_tables]
        return [row[row != 0].tolist() for table in tables for row in table[self.batch.num_reqs :]]
