"""Planning and admission on one CPU thread, beside ART forced to full sharing."""

import random
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import torch

from bystander.accelerated import Admission, ModelShape, Plan, Planner, Request
from bystander.reference import Model

from . import upstream
from .frame import Row, cpu_seconds, require_same

PEER = "ART 0.5.23"
SIZES = (896, 24, 151_936, 2)
PEAK_RATE, RETAINED_RATE = 1_400_000, 50_000  # bytes a packed token; little is retained, so splits help


def grouped_rows(count: int, seed: int) -> list[torch.Tensor]:
    """Groups of 8 that share a 1,000-token prompt, with 200 to 1,000 more tokens each."""
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    draw = partial(torch.randint, SIZES[2], generator=generator)
    prompts = [draw((1000,)) for _ in range(-(-count // 8))]
    return [torch.cat([prompts[index // 8], draw((rng.randint(200, 1000),))]) for index in range(count)]


def taught_planner(requests: list[Any], pricing: Any) -> tuple[Planner, int]:
    """A planner that has observed these requests, and a budget that takes 8 chunks and not 4."""
    planner = Planner(ModelShape(*SIZES), pricing=pricing)
    plan = planner.plan(requests)
    planner.observe(plan, PEAK_RATE * plan.packed_tokens, RETAINED_RATE * plan.packed_tokens)
    return planner, int(0.23 * planner.price(plan).required_bytes)


class Peer:
    """Each call gets a new rank: ART caches layouts, and a trainer never plans the same tokens twice."""

    def __init__(self, art: Any, requests: list[Any]) -> None:
        self._art, self._requests = art, requests
        rank = self._rank()
        plan = rank._plan_flat_forward(requests, memory_minimal=True)
        tokens = plan.packed_tokens
        rank._update_memory_profile(plan, PEAK_RATE * tokens, retained_bytes=RETAINED_RATE * tokens)
        self._profiles = rank._memory_profiles

    def _rank(self) -> Any:
        return self._art.Rank(Model(*SIZES))

    def plan(self, indices: Iterable[int]) -> Any:
        return self._rank()._plan_flat_forward([self._requests[i] for i in indices], memory_minimal=True)

    def admit(self, available_bytes: int) -> Any:
        rank = self._rank()
        rank._memory_profiles.update(self._profiles)
        rank.available_bytes = available_bytes
        split, _ = rank._find_admissible_forward(self._requests, checkpoint=None, refusal_prefix="")
        return split


def require_same_packing(ours: Plan, peer: Any) -> None:
    """The same number of rows, and the same token and position at each place of each request."""
    (group,), (theirs,) = ours.groups, peer.groups
    if (ours.packed_tokens, ours.output_bytes) != (peer.packed_tokens, peer.output_bytes):
        raise AssertionError("plan: the packed tokens or output bytes differ from the peer's")
    rows, peer_rows = torch.cat(group.rows), torch.cat(list(theirs.packed.positions_by_sequence))
    require_same("tokens", group.tokens[rows], theirs.packed.tokens.reshape(-1)[peer_rows])
    require_same("positions", group.positions[rows], theirs.packed.position_ids.reshape(-1)[peer_rows])


def require_same_split(ours: Admission, peer: Peer, available_bytes: int) -> None:
    """ART cuts its chunks in input order and we in canonical order, so ART packs our chunks for the check."""
    counts = len(ours.chunks), len(peer.admit(available_bytes).request_indices)
    if counts != (8, 8):
        raise AssertionError(f"admit: both should take 8 chunks, but ours and the peer's take {counts}")
    for chunk, plan in zip(ours.chunks, ours.plans, strict=True):
        require_same_packing(plan, peer.plan(chunk))


def copying_seconds(plan: Plan) -> float:
    """The time to copy as many bytes as the plan's tensors hold, between buffers that are already mapped."""
    source, target = torch.ones(2, 3 * plan.packed_tokens + plan.active_tokens, dtype=torch.int64)
    return cpu_seconds(partial(target.copy_, source))


def suite() -> Iterator[Row]:
    art = upstream.load("openpipe-art==0.5.23")
    rows = grouped_rows(1024, seed=0)
    requests = [Request(row, row) for row in rows]
    with art.full_sharing():
        peer = Peer(
            art, [art.ForwardInput(input_tokens=row, target_tokens=row, checkpoint=None) for row in rows]
        )
        planner = Planner(ModelShape(*SIZES))
        require_same_packing(planner.plan(requests), peer.plan(range(1024)))
        ours_s, peer_s = (
            cpu_seconds(partial(planner.plan, requests)),
            cpu_seconds(partial(peer.plan, range(1024))),
        )
        floor_s = copying_seconds(planner.plan(requests))
        yield Row(
            "plan, 1,024 requests",
            "s",
            ours_s,
            peer_s,
            PEER,
            floor_s,
            min_speedup=7,
            note="floor: a bare copy",
        )

        for pricing in ("fitted", "art"):
            planner, available_bytes = taught_planner(requests, pricing)
            require_same_split(planner.admit(requests, available_bytes), peer, available_bytes)
            ours_s = cpu_seconds(partial(planner.admit, requests, available_bytes))
            peer_s = cpu_seconds(partial(peer.admit, available_bytes))
            yield Row(f"admit in 8 chunks, {pricing} pricing", "s", ours_s, peer_s, PEER, min_speedup=40)
