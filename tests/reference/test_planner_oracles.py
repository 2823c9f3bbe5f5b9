"""The planner's oracles against ART's recorded figures, and our splits against brute force."""

import json
from pathlib import Path

import pytest

from bystander import accelerated
from bystander.harness.gates.own.adapters import OurPlanner
from bystander.properties import Refused
from bystander.properties.planner.run import calibrate, calibrated, call_budget
from bystander.reference import ArtPricing, Model, Price, Row, account, cheapest_split_bytes, split_bytes

VECTORS = json.loads((Path(__file__).parents[1] / "vectors/art-0.5.20-plans.json").read_text())["cases"]
PROFILE = (
    "bytes_per_token",
    "packed_tokens",
    "logical_per_packed",
    "retained_compute_bytes_per_token",
    "retained_fraction",
)


def rows_of(requests):
    return [
        Row(tuple(r["tokens"]), r["target"], r["top_k"], r["logits"], r["hidden"], r["no_grad"])
        for r in requests
    ]


@pytest.mark.parametrize(
    "idle", [[], [Row((1,) * 8001, checkpoint="other")]], ids=["all active", "with inactive"]
)
@pytest.mark.parametrize("case", VECTORS, ids=lambda case: case["id"])
def test_art_pricing_gives_arts_figures(case, idle):
    model = Model(*(case["model"][key] for key in ("hidden", "layers", "vocab", "dtype_bytes", "tp")))
    oracle, expected = ArtPricing(model), case["expected"]

    def figures(rows):
        plan, price = account(model, rows), oracle.price(rows)
        return {
            "packed_tokens": plan.packed_tokens,
            "logical_tokens": plan.active_tokens,
            "output_bytes": plan.output_bytes,
            "request_mix": sorted(plan.kinds),
            "grad_modes": sorted(group.grad_enabled for group in plan.groups),
            **dict(zip(("estimate", "retained", "trusted"), price, strict=True)),
        }

    calibration = idle + rows_of(case["calibration"])
    assert figures(calibration) == expected["cold"]
    for observation in case["observations"]:
        oracle.observe(calibration, observation["peak"], observation["retained"])
    assert oracle.profile(calibration) == tuple(expected["profile"][key] for key in PROFILE)
    assert figures(calibration) == expected["warm"]
    assert figures(rows_of(case["query"]) + idle) == expected["query"]


def test_brute_force_finds_a_split_that_no_ladder_has():
    rows = [Row((token,), logits=True) for token in range(3)]

    def price(chunk):
        required = 10 if {row.tokens[0] for row in chunk} in ({0, 2}, {1}) else 100
        return Price(required, 1, True)

    assert cheapest_split_bytes(rows, price) == 11
    assert split_bytes([Price(10, 4, True), Price(7, 5, True)]) == 15


def test_no_admission_is_cheaper_than_brute_force_allows(drawn):
    subject, splits = OurPlanner(accelerated, "art"), []

    def judge(mix):
        rows, planner, oracle = (
            mix.rows[:6],
            calibrated(subject, mix),
            calibrate(ArtPricing(mix.setup.model), mix),
        )
        cheapest_bytes = cheapest_split_bytes(rows, oracle.price)
        with pytest.raises(Refused):
            planner.admit(rows, cheapest_bytes - 1)
        try:
            admission = planner.admit(rows, call_budget(planner, mix, rows))
        except Refused:
            return
        chunks = [oracle.price([rows[index] for index in chunk]) for chunk in admission.chunks]
        assert cheapest_bytes <= admission.required_bytes == split_bytes(chunks)
        splits.append(len(chunks) > 1)

    for mix in drawn("planner.order-free", 40):
        judge(mix)
    assert sum(splits) >= 5
