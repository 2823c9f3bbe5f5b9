"""What users stored with a release must open whole in every later one. The samples are never edited."""

import json
from pathlib import Path

import pytest
import torch

from bystander.accelerated import BiasingArena, ModelShape, Planner, Request
from bystander.harness.core.cases import read_case
from bystander.harness.core.engine.codec import decode, encode
from bystander.harness.core.known import read_known
from bystander.properties import LAWS
from bystander.reference import Tree, score_row

HERE = Path(__file__).parent


def within(stored, today):
    """Every stored field is still there, with the same value. New fields may have been added."""
    if isinstance(stored, dict):
        return all(key in today and within(value, today[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(today) and all(map(within, stored, today))
    return stored == today


@pytest.mark.parametrize("path", sorted(HERE.glob("case-*.json")), ids=lambda path: path.name)
def test_case_files(path):
    saved = read_case(path)
    again = encode(decode(LAWS[saved.law].case_type, saved.case))
    assert within(json.loads(saved.case), json.loads(again))


def test_a_report_keeps_its_fields(report):
    stored = json.loads((HERE / "report-1.json").read_text())
    (result,) = stored["results"]
    today = report("check", result["subject"], "--law", result["law"], "--seed", stored["seed"], expect=1)
    for old, new in ((stored, today), *((stored[key][0], today[key][0]) for key in ("subjects", "results"))):
        assert old.keys() <= new.keys()
    assert result["failure"].keys() <= today["results"][0]["failure"].keys()
    assert (today["format"], today["results"][0]["status"]) == (1, "broken")
    assert decode(LAWS[result["law"]].case_type, json.dumps(result["counterexample"])).lines()[1:] == [
        "1. add [0]"
    ]


def test_the_case_the_known_list_and_the_report_of_a_users_gate(bystander, report):
    gate = ("--gate", HERE / "sample_gate.py")
    assert "only after 1 earlier case" in bystander("replay", HERE / "gate-case-1.json", *gate, expect=1)
    assert "1 broken (known)" in bystander("check", *gate, "--known", HERE / "gate-known-1.txt", expect=0)
    stored, today = json.loads((HERE / "gate-report-1.json").read_text()), report("check", *gate, expect=1)
    for old, new in ((stored, today), *((stored[key][0], today[key][0]) for key in ("subjects", "results"))):
        assert old.keys() <= new.keys()
    assert stored["results"][0]["failure"].keys() <= today["results"][0]["failure"].keys()


def test_a_cause_and_a_report_of_mutate_keep_their_fields(report):
    options = ("--gate", HERE / "cause_gate.py", "--seed", 1, "--law")
    (stored,) = json.loads((HERE / "report-cause-1.json").read_text())["results"]
    (today,) = report("check", *options, "masked.padding-inert", expect=1)["results"]
    for old, new in ((stored, today), (stored["cause"], today["cause"])):
        assert old.keys() <= new.keys()
    assert stored["findings"][0].keys() <= today["findings"][0].keys()
    stored = json.loads((HERE / "report-mutate-1.json").read_text())
    today = report("mutate", *options, "masked.values-inert", expect=0)
    assert stored.keys() <= today.keys()
    del stored["mutants"][0]["file"]  # It is relative to the folder of the run.
    assert within(stored["mutants"], today["mutants"])


def test_known_list():
    assert [(entry.law, entry.backend, entry.subject) for entry in read_known(HERE / "known-1.txt")] == [
        ("arena.has-models", None, "*"),
        ("planner.order-free", "art", "my fork*"),
    ]


def test_arena_state_dict():
    arena = BiasingArena(5)
    arena.load_state_dict(torch.load(HERE / "arena-1.pt", weights_only=True))
    assert [slot.live for slot in arena.layout().slots][:3] == [False, True, True]
    trees = {1: (Tree([[2, 3], [3, 4]], 5), 0.5), 2: (Tree([[4, 2]], 5, scoring="nemo", unk_score=-1.0), 2.0)}
    for model_id, (tree, alpha) in trees.items():
        ids = torch.tensor([model_id])
        for node in tree.nodes:
            state = arena.step(arena.get_init_states(1), torch.tensor([node], dtype=torch.int64), ids)
            assert (
                arena.advance(state, ids, eos_id=0)[0][0].tolist() == score_row(tree, node, alpha, 0).tolist()
            )


@pytest.mark.parametrize("pricing", ["fitted", "art"])
def test_planner_state_dict(pricing):
    loaded, taught = (Planner(ModelShape(8, 4, 32, 2), pricing=pricing) for _ in range(2))
    loaded.load_state_dict(json.loads((HERE / f"planner-{pricing}-1.json").read_text()))
    plan = taught.plan([Request(torch.arange(8), hidden_states=True, no_grad=False)])
    taught.observe(plan, 10_000, 1_000)
    assert loaded.state_dict() == taught.state_dict()
    assert loaded.price(plan).required_bytes >= 10_000


def test_planner_state_dict_with_repeats():
    planner = Planner(ModelShape(8, 4, 32, 2))
    planner.load_state_dict(json.loads((HERE / "planner-fitted-repeats-1.json").read_text()))
    # 8 tokens took 90,000 bytes once and 10,000 three times.
    assert planner.lower_bound([Request(torch.arange(32), hidden_states=True)]).required_bytes == 90_000


@pytest.mark.parametrize(
    ("case", "gate"), [("masked-arranged", "masked/gates/arranged.py"), ("stream", "stream/gates/streams.py")]
)
def test_a_case_of_a_real_batch_and_of_a_stream(bystander, case, gate):
    bystander("replay", HERE / f"case-{case}-1.json", "--gate", HERE.parent / gate, expect=1)


def test_a_seeded_case_a_history_that_is_played_apart_and_a_known_output(bystander):
    gate = ("--gate", HERE / "sized_gate.py")
    output = bystander("replay", HERE / "case-masked-seeded-1.json", *gate, expect=1)
    assert "expected: -18513.2 (plain batch)" in output
    assert "expected: 2 (alone)" in bystander("replay", HERE / "case-pool-apart-1.json", *gate, expect=1)
    known = ("--law", "masked.padding-inert", "--known", HERE / "known-output-1.txt")
    assert "1 broken (known)" in bystander("check", *gate, *known, "--profile", "quick", expect=0)
