"""Case files and known lists, as people save and damage them."""

import json

import pytest

from bystander.harness import CannotRun
from bystander.harness.cases import read_case
from bystander.harness.engine.records import Result
from bystander.harness.known import apply_known, read_known

ADD = {"op": "add", "phrases": {"phrases": [[1, 2]]}}
CASE = {"format": 1, "law": "arena.has-models", "case": {"vocab_size": 5, "steps": [ADD]}}


def with_steps(*steps):
    return CASE | {"case": {"vocab_size": 5, "steps": steps}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings_and_line_ends(tmp_path, encoding):
    path = tmp_path / "file"
    path.write_text(json.dumps(CASE, indent=1), encoding, newline="\r\n")
    assert read_case(path).case == CASE["case"]
    path.write_text("# it's open\n\n arena.has-models\u00a0backend=torch \n", encoding, newline="\r\n")
    assert [(entry.law, entry.backend) for entry in read_known(path)] == [("arena.has-models", "torch")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([], "must be an object"),
        (CASE | {"format": 2}, "it has format 2, and this version reads 1"),
        (CASE | {"law": "arena.gone"}, "there is no law 'arena.gone'"),
        (CASE | {"case": {"steps": []}}, "case.vocab_size: Field required"),
        (
            with_steps({"op": "remove", "index": "first"}),
            "case.steps.0.index: Input should be a valid integer",
        ),
        (with_steps({"op": "remove", "indx": 1}), "case.steps.0.indx"),
        (with_steps({"op": "explode"}), "case.steps.0.op"),
        (with_steps(ADD | {"phrases": {"phrases": [[5]]}}), "tokens must be in the vocabulary"),
        (with_steps(ADD | {"alpha": 1e39}), "alpha must be finite"),
    ],
)
def test_a_damaged_case_names_the_cause(tmp_path, content, cause):
    (tmp_path / "case.json").write_text(json.dumps(content))
    with pytest.raises(CannotRun, match=cause):
        read_case(tmp_path / "case.json")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("arena.has-model", "there is no law"),
        ("arena.has-models because", "write only backend=NAME"),
        ("arena.has-models backend=tpu", "there is no backend 'tpu'"),
        ("format 2", "this version reads format 1"),
        ("arena.has-models subject='a", "No closing quotation"),
    ],
)
def test_a_bad_known_line_is_named(tmp_path, line, cause):
    (tmp_path / "known").write_text(f"\n{line}\n")
    with pytest.raises(CannotRun, match=f"line 2: .*{cause}"):
        read_known(tmp_path / "known")


@pytest.mark.parametrize(
    ("entry", "statuses", "known", "stale"),
    [
        ("", ("broken", "held"), [True, False], False),
        ("", ("held", "held"), [False, False], True),
        ("", ("unsupported", "unsupported"), [False, False], False),
        ("backend=cuda", ("broken", "held"), [False, False], True),
        ("subject=other*", ("broken", "broken"), [False, False], False),
    ],
)
def test_what_an_entry_covers(tmp_path, entry, statuses, known, stale):
    (tmp_path / "known").write_text(f"arena.has-models {entry}")
    results = [
        Result("mine", "arena.has-models", *pair) for pair in zip(("torch", "cuda"), statuses, strict=True)
    ]
    assert bool(apply_known(read_known(tmp_path / "known"), results)) == stale
    assert [result.known for result in results] == known
