"""ART's `TrainerRank`. Admission and waves go through its public calls; prices have none."""

import importlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from ...properties import Admission, Plan, Refused, Setup, Wave
from ...properties.planner.cases import CHECKPOINTS
from ...reference import Price, Profile, Row
from ...reference.planner.accounting import Group
from ..upstream.art_loader import Art, full_sharing, load_art
from .requests import grad_mode, placement, request_fields

_PROFILE_FIELDS = (
    "bytes_per_token",
    "packed_tokens",
    "logical_per_packed",
    "retained_compute_bytes_per_token",
    "retained_fraction",
)


def _answers(row: Row, request: Any, output: Any) -> bool:
    """A request counts as held only if the output in its place is its own."""
    return output is not None and output.hidden_states is (request if row.active else None)


class _Planner:
    def __init__(self, art: Art, setup: Setup) -> None:
        self.art = art
        self.setup = setup
        self.rank = art.rank(
            setup.model, checkpoints=CHECKPOINTS, one_layer_recompute=setup.one_layer_recompute
        )

    def requests(self, rows: Sequence[Row]) -> list[Any]:
        return [
            self.art.ForwardInput(**request_fields(row, self.setup), checkpoint=row.checkpoint)
            for row in rows
        ]

    @contextmanager
    def calling(self, available_bytes: int = 1 << 60) -> Iterator[None]:
        self.rank.available_bytes = available_bytes
        self.rank.executed.clear()
        try:
            with grad_mode(self.setup), nullcontext() if self.setup.free_layout else full_sharing():
                yield
        except self.art.TrainerRankMemoryError as error:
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
            outputs = self.rank.dp_rank_forward(requests)
        telemetry = self.rank.last_forward_telemetry()
        answered = {
            i for i, triple in enumerate(zip(rows, requests, outputs, strict=False)) if _answers(*triple)
        }
        chunks = [[i for i in chunk if i in answered] for chunk in telemetry["subforward_request_indices"]]
        return Admission(chunks, self._take_executed_prices(), telemetry["predicted_peak_bytes"])

    def waves(self, items: Sequence[Sequence[Row]], available_bytes: int) -> Iterator[Wave]:
        inputs = [self.requests(item) for item in items]
        with self.calling(available_bytes):
            for batch in self.rank.forward_micro_batches(inputs):
                stats, prices = batch.stats, self._take_executed_prices()
                answered = [
                    index
                    for index, outputs in zip(batch.indices, batch.outputs, strict=False)
                    if index >= len(items) or all(map(_answers, items[index], inputs[index], outputs))
                ]
                yield Wave(answered, prices, stats.estimated_required_bytes, stats.logical_tokens)


class ArtPlanner:
    features = frozenset({"waves", "lower-bound", "art-pricing"})

    def __init__(self, package: Path, backend: str) -> None:
        self.art = load_art(package.parent)
        # ART's telemetry loads this at the first forward, which would count towards that case's time.
        importlib.import_module("torch._dynamo")

    def new_planner(self, setup: Setup) -> _Planner:
        return _Planner(self.art, setup)
