"""`pricing="art"` against figures recorded from ART 0.5.20."""

import json
from dataclasses import astuple
from pathlib import Path

import pytest
import torch

from bystander.accelerated import ModelShape, Planner, Request

CASES = json.loads((Path(__file__).parents[1] / "vectors" / "art-0.5.20-plans.json").read_text())["cases"]
PROFILE_FIELDS = (
    "bytes_per_token",
    "packed_tokens",
    "logical_per_packed",
    "retained_compute_bytes_per_token",
    "retained_fraction",
)


def to_request(entry):
    tokens = torch.tensor(entry["tokens"])
    labels = {0: None, 1: tokens}.get(entry["target"], tokens[:, None].expand(-1, entry["target"]))
    return Request(tokens, labels, entry["top_k"], entry["logits"], entry["hidden"], entry["no_grad"])


@pytest.mark.parametrize("idle_tokens", [0, 8001], ids=["all-active", "with-inactive"])
@pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])
def test_recorded_case_matches_exactly(case, idle_tokens):
    model, expected = case["model"], case["expected"]
    shape = ModelShape(model["hidden"], model["layers"], model["vocab"], model["dtype_bytes"])
    planner = Planner(shape, model["tp"], "art")

    def plan(entries):
        requests = [to_request(entry) for entry in entries]
        if idle_tokens:
            requests.insert(1, Request(torch.ones(idle_tokens - 1, dtype=torch.long), checkpoint="other"))
            requests.insert(0, Request([1], no_grad=True))
        return planner.plan(requests)

    def check(plan, recorded):
        assert astuple(planner.price(plan)) == (
            recorded["estimate"],
            recorded["retained"],
            recorded["trusted"],
        )
        assert plan.packed_tokens == recorded["packed_tokens"]
        assert plan.output_bytes == recorded["output_bytes"]
        assert plan.active_tokens == recorded["logical_tokens"]
        assert plan.logical_tokens == recorded["logical_tokens"] + idle_tokens
        assert sorted(group.grad_enabled for group in plan.groups) == recorded["grad_modes"]

    calibration = plan(case["calibration"])
    check(calibration, expected["cold"])
    for observation in case["observations"]:
        planner.observe(calibration, observation["peak"], observation["retained"])
    assert astuple(planner.profile(calibration)) == tuple(
        expected["profile"][name] for name in PROFILE_FIELDS
    )
    check(calibration, expected["warm"])
    check(plan(case["query"]), expected["query"])
