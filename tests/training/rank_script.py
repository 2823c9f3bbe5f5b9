"""One rank of test_ranks.py, which supplies RANK, SIZE and FOLDER. All scenarios share one process group."""

import os

import torch

from bystander.accelerated import MemoryMeter, ModelShape, Planner, Request, run_waves
from tests.training.in_a_rank import join_group, record

RANK, SIZE, FOLDER = (globals()[name] for name in ("RANK", "SIZE", "FOLDER"))
ODD = RANK == SIZE - 1
SHAPE = ModelShape(1, 1, 32, 2)
HUGE = Request([1] * 5000, logits=True)


def rows(count):
    return [Request([token], hidden_states=True) for token in range(count)]


def idle_forward(plan):
    return [None] * plan.request_count


def failing_forward(plan):
    raise torch.OutOfMemoryError("simulated")


def widths(odd_items, *, budget=10**5, forward=idle_forward, body=lambda: None, group=None):
    """The keywords other than `group` apply to the odd rank alone."""
    planner, seen = Planner(SHAPE, group=group), []
    meter = MemoryMeter("cpu", limit_bytes=budget if ODD else 10**5)
    for batch in run_waves(planner, odd_items if ODD else rows(12), forward if ODD else idle_forward, meter):
        planner.observe(batch.wave.admission.plans[0], 1000 * batch.wave.active_tokens)
        seen.append(len(batch.items))
        if ODD:
            body()
    return seen


def admit(odd_requests):
    return Planner(SHAPE).admit(odd_requests if ODD else rows(2), 10**5).chunks


SCENARIOS = {
    "fewer": lambda: widths(rows(2)),
    "only inactive": lambda: widths([Request([1] * 999)] * 4),
    "nothing": lambda: widths([]),
    "tight": lambda: widths(rows(5), budget=1500),
    "refused wave": lambda: widths([*rows(1), HUGE]),
    "refused call": lambda: admit([HUGE]),
    "bad item": lambda: widths([*rows(3), Request([], logits=True)]),
    "bad call": lambda: admit([Request([1], top_k=0)]),
    "forward runs out of memory": lambda: widths(rows(3), forward=failing_forward),
    "loop body raises": lambda: widths(rows(3), body=lambda: 1 / 0),
    "local": lambda: widths(rows(2), group="local") if ODD else None,
    "again": lambda: widths(rows(12)),
    "dies": lambda: widths(rows(3), body=lambda: os._exit(9)),
}

join_group(RANK, SIZE, FOLDER)
record(SCENARIOS, RANK, FOLDER)
