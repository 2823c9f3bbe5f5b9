"""Case files and known lists, as people save and damage them."""

import json
import re

import pytest

from bystander.harness.core.cases import SavedCase, read_case
from bystander.harness.core.commands.known_entries import mark_known, stale_entries
from bystander.harness.core.commands.planning import Selection, plan_jobs, unloaded
from bystander.harness.core.engine.records import Counterexample, Declared, Result, Settings
from bystander.harness.core.known import read_known
from bystander.harness.core.subjects import Subject
from bystander.properties.kit.finding import Finding, Way

ADD = {"op": "add", "phrases": {"phrases": [[1, 2]]}}
CASE = {"format": 1, "law": "arena.has-models", "case": {"vocab_size": 5, "steps": [ADD]}}


def with_steps(*steps):
    return CASE | {"case": {"vocab_size": 5, "steps": steps}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings_and_line_ends(tmp_path, encoding):
    path = tmp_path / "file"
    path.write_text(json.dumps(CASE, indent=1), encoding, newline="\r\n")
    assert json.loads(read_case(path).case) == CASE["case"]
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
def test_a_damaged_case_names_the_cause(bystander, own_store, here, content, cause):
    (here / "case.json").write_text(json.dumps(content))
    output = bystander("replay", "case.json", own_store(), expect=2)
    assert "case.json" in output
    assert cause in output


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("arena.has-model", "there is no law"),
        ("arena.has-models because", "write only backend=NAME"),
        ("format 2", "this version reads format 1"),
        ("arena.has-models subject='a", "No closing quotation"),
    ],
)
def test_a_bad_known_line_is_named(bystander, own_store, here, line, cause):
    (here / "known").write_text(f"\n{line}\n")
    assert re.search(f"line 2: .*{cause}", bystander("check", own_store(), "--known", "known", expect=2))


@pytest.mark.parametrize("narrowing", ["backend=tpu", "subject=other*", "target=other"])
def test_an_entry_that_matches_nothing_is_a_warning_and_excuses_nothing(report, own_store, here, narrowing):
    (here / "known").write_text(f"arena.extents-in-bounds {narrowing}")
    broken = own_store("(s[0] - length, s[1])", "s")
    (warning,) = report("check", broken, "--law", "*extents*", "--known", "known", expect=1)["warnings"]
    assert warning.startswith("known, line 1: ")
    assert narrowing.partition("=")[2] in warning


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
    declared = Declared("arena", "arena.has-models", "", ("torch", "cuda"), "arena.has-models")
    examined = unloaded(Subject("mine", "gate", "."))
    examined.contents.laws.append(declared)
    jobs = plan_jobs(examined, Selection(), Settings(seed=0))
    results, entries = list(map(Result, jobs, statuses)), read_known(tmp_path / "known")
    for result in (result for result in results if result.status == "broken"):
        result.counterexamples = [Counterexample(Finding(Way.VALUE, "", "", ""), SavedCase(result.law, ""))]
    mark_known(entries, results)
    assert bool(stale_entries(entries, results, [examined])) == stale
    assert [result.known for result in results] == known


@pytest.mark.parametrize(
    ("line", "target"),
    [
        ("a.law target=a#b  # it's a comment", "a#b"),
        (r"a.law target=losses\dpo", r"losses\dpo"),
        (r"a.law target=two\ words", "two words"),
        (r"a.law target='a \ # b' # c", r"a \ # b"),
        ("a.law# target=b", "*"),
    ],
)
def test_a_hash_or_a_backslash_in_a_value_stands_for_itself(tmp_path, line, target):
    (tmp_path / "known.txt").write_text(line)
    (entry,) = read_known(tmp_path / "known.txt")
    assert (entry.law, entry.target) == ("a.law", target)
