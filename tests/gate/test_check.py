"""`check`, `replay`, the corpus, known lists and the reports, from the command line."""

import json
import shlex
import shutil
from xml.etree import ElementTree

import pytest

from bystander.properties import LAWS
from tests.conftest import replay_command

OFFSETS = "arena.offsets-non-negative"
NO_SHIFT = ("(s[0] - length, s[1])", "s")


def test_a_broken_law_is_shrunk_shown_saved_and_replayed(bystander, here):
    output = bystander(
        "check", "fault:stale-descriptor", "--law", "*free-slots*", "--json", "r.json", expect=1
    )
    assert "1. add [0]\n    2. remove live model 0\n  at step 2, free slot 0\n    expected: " in output
    report = json.loads((here / "r.json").read_text())
    (result,) = report["results"]
    assert (report["format"], result["status"], result["subject"]) == (1, "broken", "fault:stale-descriptor")
    assert f"(seed {report['seed']}, profile ci)" in output
    assert "hard states reached" in output
    assert any(file.endswith("arena/store.py") for file in report["subjects"][0]["files"])
    command = replay_command(output)
    assert here / command[2] == here / result["case"]
    assert "at step 2, free slot 0" in bystander(*command[1:], expect=1)
    assert "replayed on builtin" in bystander("replay", result["case"], expect=0)


def test_one_seed_gives_the_same_cases_with_and_without_workers(report):
    arguments = ("check", "fault:negative-offsets", "--law", OFFSETS, "--law", "*has-models", "--seed", 5)
    serial = report(*arguments, "-n0", expect=1)["results"]
    spread = report(*arguments, "-n2", expect=1, CI="true")["results"]  # Hypothesis has its own ways in CI.
    assert [result["status"] for result in serial] == ["broken", "held"]
    assert [result | {"seconds": 0} for result in serial] == [result | {"seconds": 0} for result in spread]


def test_the_users_folder_and_settings_play_no_part(bystander, here):
    for name in ("conftest.py", "reference/__init__.py", "properties/__init__.py", "test_mine.py"):
        (here / name).parent.mkdir(exist_ok=True)
        (here / name).write_text("raise SystemExit('the gate loaded this')")
    (here / "pytest.ini").write_text("[pytest]\naddopts = --no-such-flag\n")
    before = set(here.rglob("*"))
    output = bystander(
        "check", "--law", "*sentinel*", "--profile", "quick", "-n2", expect=0, PYTEST_ADDOPTS="-k none"
    )
    assert "backends that ran: torch" in output
    assert "did not run: cuda (" in output
    assert set(here.rglob("*")) == before


def test_unsupported_is_not_held_and_a_run_of_no_law_fails(bystander, own_store):
    output = bystander("check", own_store(), "--law", "*reserve*", "--law", "*graph*", expect=2)
    assert "could not run: 2 unsupported" in output
    assert "needs the feature addresses, reserve" in output


def test_known_laws_are_shown_but_pass_and_stale_entries_fail(report, own_store, here):
    (here / "known.txt").write_text("format 1\narena.extents-in-bounds  # offsets are not shifted\n")
    arguments = ("--law", "*extents*", "--known", "known.txt", "--profile", "quick", "--seed", 1)
    (result,) = report("check", own_store(*NO_SHIFT), *arguments, expect=0)["results"]
    assert (result["status"], result["known"]) == ("broken", True)
    (stale,) = report("check", own_store(), *arguments, expect=1)["stale_known"]
    assert stale == "arena.extents-in-bounds is listed as known (known.txt, line 2), but it held"


def test_the_corpus_runs_first(report, own_store, here):
    arguments = ("check", own_store(*NO_SHIFT), "--law", "*extents*", "--seed", 1)
    (found,) = report(*arguments, expect=1)["results"]
    (here / "bystander-corpus").mkdir()
    shutil.copy(found["case"], here / "bystander-corpus")
    (again,) = report(*arguments, expect=1)["results"]
    assert (again["examples"], again["counterexample"]) == (1, found["counterexample"])


def test_a_subjects_text_stays_text_in_every_report(bystander, own_store, here):
    nasty = r"[red]<b>&|\x1b[2J\x00\n::error::x\n```\n</details>"
    subject = own_store(
        "        offset, length = slot\n", f"        raise ValueError('{nasty}')\n", "<i>@a|b"
    )
    flags = (
        "--junit",
        "out/r.xml",
        "--markdown",
        "out/r.md",
        "--law",
        "*has-models",
        "--law",
        OFFSETS,
        "-n0",
    )
    output = bystander("check", subject, *flags, expect=1)
    assert r"ValueError: [red]<b>&|\x1b[2J\x00 ::error::x" in output
    suite = ElementTree.parse(here / "out/r.xml").find("testsuite")
    assert (suite.get("name"), suite.get("tests"), suite.get("failures")) == (subject, "2", "2")
    assert "[red]<b>&|" in suite.find("testcase/failure").get("message")
    markdown = (here / "out/r.md").read_text()
    outside_blocks = "".join(markdown.split("````")[::2])
    assert "&#60;i&#62;&#64;a&#124;b" in outside_blocks
    assert not any(text in outside_blocks for text in ("<i>", "<b>", "@a", "\x1b"))
    assert f"| `{OFFSETS}` | **broken** |" in markdown


def test_a_case_that_cannot_be_saved_is_still_reported(report, here):
    (here / "a file").touch()
    arguments = ("fault:has-models-sticks", "--law", "*has-models", "--cases", "a file/cases")
    (result,) = report("check", *arguments, expect=1)["results"]
    assert (result["status"], result["case"]) == ("broken", None)
    assert result["note"].startswith("the case was not saved: cannot write")


def test_laws_lists_every_law(bystander):
    output = bystander("laws", expect=0)
    assert all(law.id in output and law.sentence in output for law in LAWS.values())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("check --law arena.offset-non-negative", f"Did you mean {OFFSETS}?"),
        ("check 'no such folder'", "there is no folder 'no such folder'"),
        ("check '~nobody-here/x'", "there is no folder"),
        ("control --old . --new builtin --tests .", "--tests needs a folder"),
        ("check .", ". does not hold code that a built-in gate knows"),
        ("check fault:negative-offset", "Did you mean negative-offsets?"),
        ("check nemo-toolkit==latest", "'latest' is not a release number"),
        ("check nemo-toolkit==0.0.0", "cannot fetch a wheel of nemo-toolkit==0.0.0"),
        ("check bad.whl", "bad.whl is not a readable wheel"),
        ("check .@HEAD", "is not a git checkout"),
        ("check nowhere:make --law '*has-models' -n0", "cannot load nowhere:make: ModuleNotFoundError"),
        ("check --known missing.txt", "cannot read the known list missing.txt"),
        ("check --json .", "cannot write .: it is a folder"),
        ("check -n many", "-n takes a number"),
        ("check --backend tpu", "there is no backend 'tpu'"),
        ("replay bad.whl", "bad.whl is not a usable case file: it is not JSON"),
        ("bisect --law 'arena.*' builtin builtin", "--law must name one law"),
    ],
)
def test_what_cannot_run_says_why(bystander, here, monkeypatch, arguments, cause):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    (here / "bad.whl").write_text("neither a wheel nor JSON")
    assert cause in bystander(*shlex.split(arguments), expect=2)
