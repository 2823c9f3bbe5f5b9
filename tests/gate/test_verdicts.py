"""A pass means that it was checked, and a finding is one that repeats."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest

GATE = """
import mine

@gate.law("same", {"n": st.integers(0, 1000)})
def same(n):
    assert mine.same(n) == n
"""


@pytest.fixture
def adapter(own_store, here):
    """The worked adapter, with an edit to its own text."""

    def edit(old, new):
        subject, file = own_store(), here / "store_adapter.py"
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new, 1))
        return subject

    return edit


def test_two_sides_that_raise_on_every_case_are_not_identical(write, bystander):
    write(
        {"a/mine.py": "def same(n): raise MemoryError", "b/mine.py": "def same(n): raise MemoryError"},
        gate=GATE,
    )
    output = bystander("diff", "a", "b", "--gate", "gate.py", "--profile", "quick", expect=2)
    assert "both subjects gave no answer (MemoryError" in output


def test_every_report_says_what_was_left_out(bystander, here):
    flags = ("--json", "r.json", "--junit", "r.xml", "--markdown", "r.md", "--profile", "quick")
    output = bystander("check", "fault:load-forgets-live-ids", "--law", "arena.slot-reuse", *flags, expect=0)
    for text in (output, (here / "r.xml").read_text(), (here / "r.md").read_text()):
        assert "save and load left out, since arena.state-dict-round-trip is broken" in text
    (result,) = json.loads((here / "r.json").read_text())["results"]
    assert result["left_out"] == {"save and load": "arena.state-dict-round-trip"}


def test_a_misspelt_feature_is_an_error(bystander, adapter):
    output = bystander("check", adapter('"layout"', '"Layout"'), "--law", "arena.*", expect=2)
    assert "there is no feature 'Layout'. Did you mean layout?" in output


@pytest.mark.parametrize("rewritten", ["type(phrases)(())", "type(phrases)(((0,),), context_score=7.0)"])
def test_an_adapter_that_rewrites_every_list_holds_no_law(report, adapter, rewritten):
    subject = adapter("return phrases", f"return {rewritten} or phrases")
    laws = ("--law", "*has-models", "--law", "*scores*", "--profile", "quick")
    for result in report("check", subject, *laws, expect=2)["results"]:
        assert result["status"] == "error"
        assert "no case was left to check" in result["note"]


def test_rewritten_cases_are_counted(report, bystander, adapter):
    subject = adapter("return phrases", "return type(phrases)(()) if len(phrases.phrases) > 3 else phrases")
    (result,) = report("check", subject, "--law", "*has-models", expect=0)["results"]
    assert 0 < result["rewritten"] < result["examples"]
    assert f"{result['rewritten']} cases rewritten" in bystander(
        "check", subject, "--law", "*has-models", expect=0
    )


def test_a_subject_on_which_no_law_ran_fails_the_run(write, bystander):
    lacking = "from bystander.harness import Unsupported\ndef same(n): raise Unsupported('none')"
    write({"a/mine.py": "def same(n): return n", "b/mine.py": lacking}, gate=GATE)
    assert "no law ran on b" in bystander("check", "a", "b", "--gate", "gate.py", expect=2)


def test_a_suite_whose_laws_are_all_unsupported_fails(own_store, write, here):
    own_store()
    write(
        test_laws="from bystander.harness import law_tests\n"
        "test = law_tests('store_adapter:Subject', laws='*reserve*')"
    )
    output = subprocess.run([sys.executable, "-m", "pytest"], cwd=here, capture_output=True, text=True).stdout
    assert "1 failed" in output
    assert "nothing ran: every law is unsupported" in output


def test_a_fault_that_needs_earlier_cases_is_saved_with_them(write, check, bystander):
    write(gate=GATE, mine="calls = []\ndef same(n):\n    calls.append(n)\n    return n + (len(calls) > 6)")
    (result,) = check(expect=1)
    assert (len(result["before"]), result["unstable"]) == (6, False)
    output = bystander("replay", result["case"], "--gate", "gate.py", expect=1)
    assert "It fails only after 6 earlier cases in the same process" in output


@pytest.mark.parametrize(("once", "status", "code"), [("return -1", "broken", 1), ("os._exit(1)", "held", 0)])
def test_a_failure_that_does_not_repeat_is_shown_as_unstable(
    write, report, bystander, here, once, status, code
):
    mine = f"""
    import os

    def same(n):
        if not os.path.exists("seen"):
            open("seen", "w")
            {once}
        return n
    """
    write({"flaky/mine.py": mine, "sound/mine.py": "def same(n): return n"}, gate=GATE)
    (result,) = report("check", "flaky", "--gate", "gate.py", expect=code)["results"]
    assert (result["status"], result["unstable"]) == (status, True)
    (here / "seen").unlink()
    output = bystander("control", "--gate", "gate.py", "--old", "flaky", "--new", "sound", expect=1)
    assert "1 no proof" in output


def test_a_subject_that_is_paused_most_of_the_time_does_not_hang(write, check, here):
    write(
        mine="""
        import os, time

        def same(n):
            with open("pid", "w") as file:
                file.write(str(os.getpid()))
            start = time.process_time()
            while time.process_time() < start + 0.15:
                pass
        """,
        gate="import mine\n@gate.law('same', {})\ndef same(): assert mine.same(0) is None",
    )
    done, pauses = threading.Event(), []

    def pause():
        while not done.is_set():
            with suppress(OSError, ValueError):
                pid = int((here / "pid").read_text())
                os.kill(pid, signal.SIGSTOP)
                time.sleep(0.3)
                os.kill(pid, signal.SIGCONT)
                pauses.append(pid)
            time.sleep(0.02)

    (thread := threading.Thread(target=pause)).start()
    try:
        (result,) = check("--timeout", 0.25, expect=0)
    finally:
        done.set()
        thread.join()
    assert (result["status"], result["unstable"], bool(pauses)) == ("held", False, True)


def test_diff_looks_into_tuples_of_arrays_and_says_what_it_cannot_compare(write, bystander):
    mine = "from array import array\ndef pair(n): return array('i', [n]), array('i', [{}])\nclass Box: pass"
    gate = """
    import mine

    @gate.law("pair", {"n": st.just(1)})
    def pair(n):
        assert mine.pair(n) is not None

    @gate.law("box", {})
    def box():
        assert mine.Box() is None
    """
    write({"old/mine.py": mine.format(0), "new/mine.py": mine.format(1) + "\nb = Box()"}, gate=gate)
    bystander("diff", "old", "new", "--gate", "gate.py", "--target", "pair", expect=1)
    output = bystander("diff", "old", "new", "--gate", "gate.py", "--target", "box", expect=0)
    assert "not compared: mine.Box() (Box)" in output
