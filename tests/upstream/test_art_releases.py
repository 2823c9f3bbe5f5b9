"""Negative controls on the real ART wheels."""

import json
import shutil
from dataclasses import replace

import pytest

from benchmarks import upstream
from bystander import accelerated
from bystander.harness.core.engine.codec import decode
from bystander.harness.core.sources.releases import fetch_release
from bystander.harness.gates.own.adapters import OurPlanner
from bystander.properties import LAWS, Refused, Setup, Violation
from bystander.reference import Price, Row

from .masked_helpers import edited_copy

pytestmark = pytest.mark.download

WORK = Row(tuple(range(8)), hidden_states=True)
ALWAYS_BROKEN = {
    "inactive-presence-free",
    "inactive-split-free",
    "inactive-wave-free",
    "order-free",
    "estimate-monotone",
}
BROKEN = {
    "0.5.20": {
        *ALWAYS_BROKEN,
        "inactive-length-free",
        "inactive-calibration-free",
        "lower-bound-sound",
        "wave-runs-as-priced",
    },
    "0.5.21": {*ALWAYS_BROKEN, "all-active-identical"},
    "0.5.23": {*ALWAYS_BROKEN, "all-active-identical"},
}
UNSUPPORTED = {
    "entropy-counted",
    "temperature-free",
    "ranks-agree",
    "trust-follows-observation",
    "trusted-price-tight",
    "wave-is-widest",
}


def idle(length):
    return Row((1,) * length)


@pytest.fixture
def subject(cleanup):
    def load(version):
        if version == "ours":
            return OurPlanner(accelerated, "art")
        return cleanup.enter_context(upstream.loaded(f"openpipe-art=={version}")).ArtPlanner()

    return load


@pytest.mark.parametrize(("version", "faulty"), [("0.5.20", True), ("0.5.21", False), ("ours", False)])
def test_the_inflated_estimate_the_needless_split_and_the_discount(subject, version, faulty):
    new_planner = subject(version).new_planner
    planner, discounted = new_planner(Setup()), new_planner(Setup())
    planner.observe([WORK, idle(1)], 10_000, 1_000)
    assert planner.price([WORK, idle(1)]).required_bytes == 11_000
    assert planner.price([WORK, idle(8001)]).required_bytes == (9_663_622 if faulty else 11_000)
    assert len(planner.admit([WORK, idle(8001)], 20_000).chunks) == (2 if faulty else 1)

    discounted.observe([WORK, idle(8001)], 10_000, 1_000)
    copies = [*[WORK] * 8, idle(1)]
    prices = [p.price(copies).required_bytes for p in (planner, discounted)]
    assert prices == ([79_553, 11_985] if faulty else [88_000, 88_000])


@pytest.mark.parametrize("version", ["0.5.20", "0.5.23", "ours"])
def test_one_inactive_token_gets_a_refused_call_admitted(subject, version):
    planner = subject(version).new_planner(Setup())
    planner.observe([WORK], 10_000, 1_000)
    with pytest.raises(Refused):
        planner.admit([WORK], 5_000)
    if version == "ours":
        with pytest.raises(Refused):
            planner.admit([WORK, idle(1)], 5_000)
    else:
        assert planner.admit([WORK, idle(1)], 5_000).required_bytes == 844


class ThroughPublicCalls:
    """Reads prices off `dp_rank_forward`, not off private methods. Only observing stays private."""

    def __init__(self, subject):
        self.features = subject.features
        self._subject = subject

    def new_planner(self, setup):
        planner = self._subject.new_planner(setup)

        def predicted(rows, free_layout):
            planner.setup = replace(setup, free_layout=free_layout)
            with planner.calling():
                planner.rank.dp_rank_forward(planner.requests(rows))
            planner.setup = setup
            peak_bytes = planner.rank.last_forward_telemetry()["predicted_peak_bytes"]
            return Price(peak_bytes, 0, True)

        planner.price = lambda rows: predicted(rows, setup.free_layout)
        # ART's bound is its price under full sharing, which a public call shows too.
        planner.lower_bound = lambda rows: predicted(rows, False)
        planner.learned = lambda: None
        return planner


@pytest.mark.parametrize("version", BROKEN)
def test_the_gate_finds_what_is_broken_and_clears_the_rest(report, subject, version, seed):
    found = report("check", f"openpipe-art=={version}", "--law", "planner.*", "--seed", seed, expect=1)
    results = {result["law"].removeprefix("planner."): result for result in found["results"]}
    assert {name for name, result in results.items() if result["status"] == "broken"} == BROKEN[version]
    assert {name for name, result in results.items() if result["status"] != "held"} == {
        *BROKEN[version],
        *UNSUPPORTED,
    }
    assert any("injected" in note for note in found["subjects"][0]["notes"])

    public = ThroughPublicCalls(subject(version))
    for name in BROKEN[version] - {"all-active-identical"}:
        law = LAWS[f"planner.{name}"]
        with pytest.raises(Violation):
            law.check(public, decode(law.case_type, json.dumps(results[name]["counterexample"])))


def test_diff_tells_releases_apart(bystander):
    assert "identical" in bystander("diff", "openpipe-art==0.5.22", "openpipe-art==0.5.23", expect=0)
    assert "identical" in bystander("diff", "openpipe-art==0.5.20", "builtin", expect=0)
    output = bystander("diff", "openpipe-art==0.5.20", "openpipe-art==0.5.21", expect=1)
    assert "first differing field: " in output


def test_bisect_and_control_find_the_fix(bystander):
    releases = [f"openpipe-art==0.5.{patch}" for patch in range(20, 24)]
    output = bystander("bisect", "--law", "planner.inactive-length-free", *releases, expect=0)
    assert "planner.inactive-length-free was fixed in openpipe-art==0.5.21" in output
    sides = ("control", "--old", releases[0], "--new", releases[1], "--profile", "quick")
    output = bystander(*sides, "--law", "*length-free", "--law", "*calibration-free", expect=0)
    assert "control passed: 2 fixed" in output


def test_control_sees_a_broken_law_break_on_new_cases(bystander):
    """From 0.5.21 on, a price past the trusted size no longer falls, so an inactive request moves it."""
    sides = ("--old", "openpipe-art==0.5.20", "--new", "openpipe-art==0.5.21")
    assert "1 regressed" in bystander("control", *sides, "--law", "*presence-free", expect=1)


def test_a_release_without_the_code_cannot_run(bystander):
    assert "art/trainer_rank/_impl.py" in bystander("check", "openpipe-art==0.5.18", expect=2)


def test_a_fork_that_renames_the_two_public_calls_is_still_checked(report, here):
    shutil.copytree(fetch_release("openpipe-art", "0.5.23") / "art", here / "fork/src/art")
    for file in (here / "fork/src/art/trainer_rank").rglob("*.py"):
        text = file.read_text().replace("dp_rank_forward", "forward")
        file.write_text(text.replace("forward_micro_batches", "forward_batches"))
    laws = ("--law", "*admitted-fits", "--law", "*inactive-wave-free")
    results = report("check", "fork", *laws, expect=1)["results"]
    assert [(result["status"], result["failure"] and result["failure"]["kind"]) for result in results] == [
        ("held", None),
        ("broken", "violation"),
    ]


@pytest.mark.findings
def test_a_layout_that_is_remembered_by_its_lengths_alone_is_caught(report, here):
    edit = ("trainer_rank/_micro_batch_planner.py", "hasher.update(row.numpy())", "pass")
    edited_copy("openpipe-art==0.5.23", "art", [edit], here / "fork")
    (result,) = report("check", "fork", "--law", "*accounting*", expect=1)["results"]
    assert "in a second plan" in result["failure"]["what"]
