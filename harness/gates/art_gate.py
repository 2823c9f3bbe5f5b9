"""The gate of OpenPipe's ART: its real `TrainerRank`, with no Megatron, no GPU and injected memory figures.

Admission and waves go through its public calls. Prices have none.
"""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import torch
import torch._dynamo  # ART's telemetry loads this at its first forward. Here, it is loaded once for all jobs.

from bystander.harness import Gate, stand_ins
from bystander.harness.tensors import grad_mode, placement, request_fields
from bystander.properties import CHECKPOINTS, Admission, Plan, Refused, Setup, Wave
from bystander.reference import Group, Model, Price, Profile, Row

RECOGNISED_BY = "art/trainer_rank/_impl.py"

with stand_ins(lazy="art"):
    from art.trainer_rank import ForwardInput, ForwardOutput, TrainerRank, TrainerRankMemoryError
    from art.trainer_rank._impl import _CheckpointSlot

logging.getLogger("art").setLevel(logging.ERROR)
# ART's main branch has renamed these two.
forward = getattr(TrainerRank, "dp_rank_forward", None) or TrainerRank.forward
forward_batches = getattr(TrainerRank, "forward_micro_batches", None) or TrainerRank.forward_batches

gate = Gate(
    "ART",
    [
        "Covers: TrainerRank's planning, pricing and admission.",
        "Leaves out: training itself. Memory observations are injected and the model has no Megatron blocks, "
        "so ART's floors for those are not exercised.",
    ],
)

_FULL_SHARING = {"ART_TRAINER_RANK_TEST_HOOKS": "1", "ART_TRAINER_RANK_TEST_ANCHOR": "full_sharing"}
_DTYPES = {2: torch.bfloat16, 4: torch.float32}
_PROFILE_FIELDS = (
    "bytes_per_token",
    "packed_tokens",
    "logical_per_packed",
    "retained_compute_bytes_per_token",
    "retained_fraction",
)


@contextmanager
def full_sharing() -> Iterator[None]:
    """Through ART's own test hook, share every prefix in place of searching for the fastest layout."""
    os.environ.update(_FULL_SHARING)
    try:
        yield
    finally:
        for name in _FULL_SHARING:
            os.environ.pop(name, None)


def _runtime(model: Model, one_layer_recompute: bool) -> SimpleNamespace:
    config = SimpleNamespace(
        hidden_size=model.hidden_size,
        num_layers=model.num_layers,
        padded_vocab_size=model.vocab_size,
        recompute_granularity="full",
        recompute_method="uniform" if one_layer_recompute else None,
        recompute_num_layers=1 if one_layer_recompute else None,
    )
    module = torch.nn.Module()
    module.weight = torch.nn.Parameter(torch.zeros(1, dtype=_DTYPES[model.dtype_bytes]))
    vars(module).update(config=config, decoder=None, _preprocess=None)
    return SimpleNamespace(model=[module], provider=config, model_support_handler=None, optimizer=None)


class Rank(TrainerRank):
    """Set its `available_bytes`. The plans that it would have run gather in `executed`.

    An output's `hidden_states` is the request that it answers, or None if nothing ran for it.
    """

    def __init__(
        self, model: Model, checkpoints: Sequence[str] = (), one_layer_recompute: bool = False
    ) -> None:
        self.available_bytes = 1 << 60
        self.executed: list[Any] = []
        self._ranks = SimpleNamespace(dp=1, tp=model.tp, cp=1, pp=1)
        super().__init__(_runtime(model, one_layer_recompute))
        self._checkpoint_slots.update({name: _CheckpointSlot() for name in checkpoints})

    def _topology(self) -> SimpleNamespace:
        return self._ranks

    def _available_memory_bytes(self, *_: object) -> int:
        return self.available_bytes

    def _execute_flat_plan(self, plan: Any) -> list[Any]:
        self.executed.append(plan)
        ran = {
            i: item.request for g in plan.groups for i, item in zip(g.request_indices, g.items, strict=True)
        }
        metadata = enumerate(plan.output_metadata)
        return [ForwardOutput(None, None, None, ran.get(i), *meta) for i, meta in metadata]


def _answers(row: Row, request: Any, output: Any) -> bool:
    """A request counts as held only if the output in its place is its own."""
    return output is not None and output.hidden_states is (request if row.active else None)


class _Planner:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.rank = Rank(setup.model, CHECKPOINTS, setup.one_layer_recompute)

    def requests(self, rows: Sequence[Row]) -> list[Any]:
        return [ForwardInput(**request_fields(row, self.setup), checkpoint=row.checkpoint) for row in rows]

    @contextmanager
    def calling(self, available_bytes: int = 1 << 60) -> Iterator[None]:
        self.rank.available_bytes = available_bytes
        self.rank.executed.clear()
        try:
            with grad_mode(self.setup), nullcontext() if self.setup.free_layout else full_sharing():
                yield
        except TrainerRankMemoryError as error:
            stated = re.search(r"logical_tokens=(\d+)", str(error))
            tokens = int(stated[1]) if stated else -1
            raise Refused(error.predicted_peak_bytes, error.usable_limit_bytes, tokens) from error

    def _plan(self, rows: Sequence[Row]) -> Any:
        with grad_mode(self.setup):
            return self.rank._plan_flat_forward(
                self.requests(rows), memory_minimal=not self.setup.free_layout
            )

    def _price(self, plan: Any) -> Price:
        rank = self.rank
        trusted = rank._all_ranks_have_memory_profile(
            packed_tokens=plan.packed_tokens, signature=plan.signature
        )
        return Price(
            rank._memory_check(plan).estimated_required_bytes, rank._plan_cost(plan).retained, trusted
        )

    def _take_executed_prices(self) -> list[Price]:
        prices = [self._price(plan) for plan in self.rank.executed]
        self.rank.executed.clear()
        return prices

    def plan(self, rows: Sequence[Row]) -> Plan:
        plan, groups, placements = self._plan(rows), set(), {}
        for group in plan.groups:
            packed = group.packed
            padded = self.rank._physical_tokens(packed.tokens.numel())
            groups.add(Group(group.slot_ref.name, group.grad_enabled, group.request_indices, padded))
            for index, at in zip(group.request_indices, packed.positions_by_sequence, strict=True):
                placements[index] = placement(at, packed.tokens, packed.position_ids)
        active = getattr(plan, "active_logical_tokens", None)
        return Plan(
            frozenset(groups), plan.packed_tokens, active, plan.logical_tokens, plan.output_bytes, placements
        )

    def price(self, rows: Sequence[Row]) -> Price:
        return self._price(self._plan(rows))

    def lower_bound(self, rows: Sequence[Row]) -> Price:
        requests = self.requests(rows)
        with grad_mode(self.setup):
            tokens = [request.input_tokens for request in requests]
            cost = self.rank._split_chunk_lower_cost(requests, tokens, checkpoint=None)
        return Price(cost.required, cost.retained, trusted=False)

    def observe(self, rows: Sequence[Row], peak_bytes: int, retained_bytes: int | None) -> None:
        self.rank._update_memory_profile(self._plan(rows), peak_bytes, retained_bytes=retained_bytes)

    def learned(self) -> object:
        return list(self.rank._memory_profiles.values())

    def profile(self, rows: Sequence[Row]) -> Profile | None:
        found = self.rank._memory_profiles.get(self._plan(rows).signature)
        return None if found is None else Profile(*(getattr(found, name) for name in _PROFILE_FIELDS))

    def admit(self, rows: Sequence[Row], available_bytes: int) -> Admission:
        requests = self.requests(rows)
        with self.calling(available_bytes):
            outputs = forward(self.rank, requests)
        telemetry = self.rank.last_forward_telemetry()
        answered = {
            i for i, triple in enumerate(zip(rows, requests, outputs, strict=False)) if _answers(*triple)
        }
        chunks = [[i for i in chunk if i in answered] for chunk in telemetry["subforward_request_indices"]]
        return Admission(chunks, self._take_executed_prices(), telemetry["predicted_peak_bytes"])

    def waves(self, items: Sequence[Sequence[Row]], available_bytes: int) -> Iterator[Wave]:
        inputs = [self.requests(item) for item in items]
        with self.calling(available_bytes):
            for batch in forward_batches(self.rank, inputs):
                stats, prices = batch.stats, self._take_executed_prices()
                answered = [
                    index
                    for index, outputs in zip(batch.indices, batch.outputs, strict=False)
                    if index >= len(items) or all(map(_answers, items[index], inputs[index], outputs))
                ]
                yield Wave(answered, prices, stats.estimated_required_bytes, stats.logical_tokens)


@gate.planner(backends=["art"], name="planner")
class ArtPlanner:
    features = frozenset({"waves", "lower-bound", "art-pricing"})

    def new_planner(self, setup: Setup) -> _Planner:
        return _Planner(setup)
