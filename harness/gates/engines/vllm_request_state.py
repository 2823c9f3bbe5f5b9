"""vLLM's newest runner, `v1/worker/gpu`: rows that stay put, and kernels that gather them for each step.

The order is that of `GPUModelRunner.execute_model`: finish, add, apply the staged writes, prepare, update.
"""

import importlib
from itertools import accumulate, count
from typing import Any

import numpy as np
import torch

from bystander.harness.gates.any_release import Fields, call, part
from bystander.properties import Member

from .shared import MAX_LENGTH, VOCAB_SIZE, model_logits
from .vllm_loading import lora_request, sampled_view, sampling_params

SLOTS = 3
BLOCK_SIZES = (2, 4)
_GPU = "vllm.v1.worker.gpu"
MODULES = tuple(f"{_GPU}.{name}" for name in ("states", "input_batch", "block_table", "sample.sampler"))


class _Runner:
    def __init__(self, device: str) -> None:
        importlib.import_module("vllm.platforms").current_platform.device_type = device
        self.device = torch.device(device)
        self.states = call(
            part(f"{_GPU}.states:RequestState"),
            max_num_reqs=SLOTS,
            max_model_len=MAX_LENGTH,
            max_num_batched_tokens=SLOTS * MAX_LENGTH,
            num_speculative_steps=0,
            vocab_size=VOCAB_SIZE,
            device=self.device,
        )
        # What the scheduler knows of each request.
        self.tokens: dict[Member, list[int]] = {}
        self.computed: dict[Member, int] = {}

    def join(self, member: Member) -> None:
        """It waits until a step schedules it."""
        self.tokens.setdefault(member, list(member.options["prompt"]))
        self.computed[member] = 0

    def leave(self, member: Member) -> None:
        self.states.remove_request(str(member.id))

    def pause(self, member: Member) -> None:
        """This runner forgets a request that is pre-empted, and later gets it as a new one."""
        self.leave(member)

    def row(self, member: Member) -> int:
        return self.states.req_id_to_index[str(member.id)]

    def tensor(self, values: Any, dtype: torch.dtype = torch.int32) -> torch.Tensor:
        return torch.tensor(values, dtype=dtype, device=self.device)

    def add_requests(self, members: list[Member]) -> list[Member]:
        """Returns the new ones."""
        new = [member for member in members if not self.computed[member]]
        for member in new:
            call(
                self.states.add_request,
                req_id=str(member.id),
                prompt_len=len(member.options["prompt"]),
                all_token_ids=list(self.tokens[member]),
                num_computed_tokens=0,
                max_tokens=MAX_LENGTH,
            )
        return new

    def lay_out(self, members: list[Member]) -> tuple[torch.Tensor, list[int]]:
        """Each member's row, and where each one's tokens start in the batch."""
        lengths = (len(self.tokens[member]) - self.computed[member] for member in members)
        return self.tensor([self.row(member) for member in members], torch.int64), [0, *accumulate(lengths)]

    def post_update(self, members: list[Member], sampled: list[int], counts: torch.Tensor | None) -> None:
        rows, starts = self.lay_out(members)
        call(
            part(f"{_GPU}.input_batch:post_update"),
            idx_mapping=rows,
            num_computed_tokens=self.states.num_computed_tokens.gpu,
            last_sampled_tokens=self.states.last_sampled_tokens,
            output_bin_counts=counts,
            sampled_tokens=self.tensor(sampled, torch.int64)[:, None],
            num_sampled=self.tensor([1] * len(members)),
            num_rejected=self.tensor([0] * len(members)),
            query_start_loc=self.tensor(starts),
            all_token_ids=self.states.all_token_ids.gpu,
            total_len=self.states.total_len.gpu,
        )
        self.append(members, sampled)

    def append(self, members: list[Member], sampled: list[int]) -> None:
        for member, token in zip(members, sampled, strict=True):
            self.computed[member] = len(self.tokens[member])
            self.tokens[member].append(token)


class Sampling(_Runner):
    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._sampler = call(
            part(f"{_GPU}.sample.sampler:Sampler"),
            vllm_config=Fields(reasoning_config=None, speculative_config=None),
            max_num_reqs=SLOTS,
            vocab_size=VOCAB_SIZE,
            device=self.device,
            req_states=self.states,
        )
        self._params: dict[Member, Any] = {}

    def step(self, members: list[Member]) -> list[Any]:
        if new := self.add_requests(members):
            for member in new:
                params = self._params[member] = sampling_params(member)
                prompt_len = len(member.options["prompt"])
                call(
                    self._sampler.add_request, self.row(member), prompt_len=prompt_len, sampling_params=params
                )
            self.states.apply_staged_writes()
            self._sampler.apply_staged_writes()
        rows, _ = self.lay_out(members)
        lengths = [len(self.tokens[member]) for member in members]
        logits = model_logits([(m.id, n) for m, n in zip(members, lengths, strict=True)], self.device.type)
        batch = {
            "expanded_idx_mapping": rows,
            "idx_mapping": rows,
            "idx_mapping_np": rows.cpu().numpy(),
            "pos": self.tensor(lengths, torch.int64) - 1,
            "input_ids": self.tensor([self.tokens[member][-1] for member in members]),
            "expanded_local_pos": self.tensor([0] * len(members)),
            "seq_lens_upper_bound_np": np.array(lengths, dtype=np.int32),
        }
        # Drawing a token is the slowest kernel, and it reads only the temperature and the seed.
        if {"temperature", "seed"} & set(members[0].options):
            tokens, logits = call(self._sampler.sample, logits, **batch)
        else:
            logits = call(self._sampler.apply_sampling_params, logits, **batch)
            tokens = logits.argmax(-1)
        probabilities = logits.softmax(-1)
        counts = self._sampler.penalties_state.output_bin_counts
        self.post_update(members, probabilities.argmax(-1).tolist(), counts)
        return [sampled_view(self._params[m], probabilities[i], tokens[i]) for i, m in enumerate(members)]


class Tokens(_Runner):
    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._buffers = part(f"{_GPU}.input_batch:InputBuffers")(SLOTS, SLOTS * MAX_LENGTH, self.device)
        self._adapters = part(f"{_GPU}.lora_utils:LoraState")(SLOTS)

    def leave(self, member: Member) -> None:
        super().leave(member)
        self._adapters.remove_request(str(member.id))

    def step(self, members: list[Member]) -> list[Any]:
        states, buffers = self.states, self._buffers
        if new := self.add_requests(members):
            for member in new:
                adapter = lora_request(member.options["adapter"])
                self._adapters.add_request(str(member.id), self.row(member), adapter)
            states.apply_staged_writes()
        rows, starts = self.lay_out(members)
        batch = {
            "input_ids": buffers.input_ids,
            "pos": buffers.positions,
            "seq_lens": buffers.seq_lens,
            "idx_mapping": rows,
            "query_start_loc": self.tensor(starts),
            "cu_num_logits": self.tensor(range(len(members) + 1)),
            "num_logits": len(members),
            "all_token_ids": states.all_token_ids.gpu,
            "prefill_len": states.prefill_len.gpu,
            "num_computed_tokens": states.num_computed_tokens.gpu,
            "next_prefill_tokens": states.next_prefill_tokens,
            "last_sampled_tokens": states.last_sampled_tokens,
            "draft_tokens": states.draft_tokens,
        }
        if new:
            call(part(f"{_GPU}.input_batch:prepare_prefill_inputs"), **batch)
        call(part(f"{_GPU}.input_batch:prepare_pos_seq_lens"), **batch)
        call(part(f"{_GPU}.input_batch:combine_sampled_and_draft_tokens"), **batch)
        views = [
            {
                "input": buffers.input_ids[starts[index] : starts[index + 1]].tolist(),
                "positions": buffers.positions[starts[index] : starts[index + 1]].tolist(),
                "length": int(buffers.seq_lens[index]),
                "adapter": int(self._adapters.lora_ids[self.row(member)]),
            }
            for index, member in enumerate(members)
        ]
        self.post_update(members, [(m.id + len(self.tokens[m])) % VOCAB_SIZE for m in members], None)
        return views

    def free(self) -> int:
        return len(self.states.free_indices)


class Blocks(_Runner):
    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._tables = call(
            part(f"{_GPU}.block_table:BlockTables"),
            block_sizes=list(BLOCK_SIZES),
            kernel_block_sizes=list(BLOCK_SIZES),
            max_num_reqs=SLOTS,
            max_num_batched_tokens=SLOTS * MAX_LENGTH,
            max_num_blocks_per_group=[MAX_LENGTH // size for size in BLOCK_SIZES],
            device=self.device,
        )
        self._block_ids: dict[Member, count[int]] = {}
        self._batch_size = 0

    def step(self, members: list[Member]) -> list[Any]:
        new, tables = self.add_requests(members), self._tables
        if new:
            self.states.apply_staged_writes()
        spans = [range(self.computed[member], len(self.tokens[member])) for member in members]
        for member, span in zip(members, spans, strict=True):
            ids = self._block_ids.setdefault(member, count(1000 * member.id + 1))
            blocks = tuple([next(ids) for position in span if position % size == 0] for size in BLOCK_SIZES)
            if any(blocks):
                tables.append_block_ids(self.row(member), blocks, overwrite=member in new)
        tables.apply_staged_writes()
        rows, starts = self.lay_out(members)
        positions = self.tensor([position for span in spans for position in span], torch.int64)
        gathered = tables.gather_block_tables(rows, num_reqs_padded=len(members))
        slots = tables.compute_slot_mappings(
            rows, self.tensor(starts), positions, num_tokens_padded=starts[-1]
        )
        self._batch_size = len(members)
        self.append(members, [0] * len(members))
        return [
            {
                "blocks": [
                    table[index, : -(-span.stop // size)].tolist()
                    for table, size in zip(gathered, BLOCK_SIZES, strict=True)
                ],
                "written at": slots[:, starts[index] : starts[index + 1]].tolist(),
            }
            for index, span in enumerate(spans)
        ]

    def vacant(self) -> list[Any]:
        """The blocks named in each gathered row past the batch. A padded CUDA graph reads those rows."""
        tables = self._tables.input_block_tables
        return [row[row != 0].tolist() for table in tables for row in table[self._batch_size :]]
