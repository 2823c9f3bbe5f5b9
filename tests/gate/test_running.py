"""Findings as they come, runs that are stopped, `--examples` and `--budget`."""

import json
import os
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

GATE = """
import time
import steps

@gate.law("a.broken", {"number": st.integers(0, 999)})
def broken(number):
    assert {"first": steps.first(number), "second": steps.second(number)} == {"first": 0, "second": 0}

@gate.law("b.waits", {"number": st.integers(0, 999)})
def waits(number):
    assert number >= 0
"""
# The first output breaks at once. The search then goes on for the second, and never ends.
STEPS = """
import os, time
def first(number): return 1
def second(number):
    while os.path.isdir({cases!r}): time.sleep(1)
    return 0
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("workers", [["-n", "1"], ["--tx", "popen"]], ids=["here", "remote"])
def test_a_finding_is_printed_and_saved_at_once_and_a_stopped_run_reports_it(write, here, number, workers):
    write(gate=GATE, steps=STEPS.format(cases=str(here / ".bystander/cases")))
    options = ["--gate", "gate.py", "--profile", "deep"]
    reports = ["--json", "report.json", "--junit", "report.xml", "--markdown", "report.md"]
    process = subprocess.Popen(
        [sys.executable, "-m", "bystander.harness", "check", *options, *workers, *reports],
        cwd=here,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    assert any("replay: bystander replay" in line for line in process.stdout)
    (case,) = here.glob(".bystander/cases/*/*.json")
    os.kill(process.pid, number)
    rest = process.stdout.read()
    assert process.wait(timeout=60) == 130
    assert "could not run: 1 broken, 1 not run" in rest
    assert "a.broken was not searched to its end" in rest
    assert "the run was stopped before it had a verdict (b.waits)" in rest
    assert "replay:" not in rest

    report = json.loads((here / "report.json").read_text())
    assert report["exit_code"] == 2
    assert [(each["status"], each["case"]) for each in report["results"]] == [
        ("broken", str(case)),
        ("error", None),
    ]
    assert ElementTree.parse(here / "report.xml").getroot().get("failures") == "1"
    assert "**not run**" in (here / "report.md").read_text()


def test_a_run_that_is_stopped_while_it_loads_reports_that(write, here):
    stop = "import psutil\nnext(p for p in psutil.Process().parents() if 'check' in p.cmdline()).terminate()"
    write(gate=f"{stop}\nimport time; time.sleep(60)")
    reports = ["--json", "report.json", "--junit", "report.xml", "--markdown", "report.md"]
    command = [sys.executable, "-m", "bystander.harness", "check", "--gate", "gate.py", *reports]
    assert subprocess.run(command, cwd=here, capture_output=True, check=False).returncode == 130
    assert json.loads((here / "report.json").read_text())["exit_code"] == 2
    for name in ("report.json", "report.xml", "report.md"):
        assert "stopped before its subjects had loaded" in (here / name).read_text()


SLOW_LAWS = """
import time
def slow(number):
    time.sleep({seconds})
    assert number == number
for name in "abc":
    gate.law(f"slow.{{name}}", {{"number": st.integers()}}, name=name)(slow)
"""


def test_examples_takes_the_place_of_the_profiles_number(write, report, bystander):
    write(gate=SLOW_LAWS.format(seconds=0))
    found = report("check", "--gate", "gate.py", "--examples", 7, expect=0)
    assert [found["examples"], *(each["examples"] for each in found["results"])] == [7] * 4
    assert "--examples" in bystander("check", "--gate", "gate.py", "--examples", 0, expect=2)


def test_a_budget_is_shared_among_the_laws_and_each_says_that_it_was_cut_short(write, check):
    write(gate=SLOW_LAWS.format(seconds=0.01))
    for result in check("--examples", 100_000, "--budget", 8, "-n", 1, expect=0):
        assert (result["status"], result["note"]) == ("held", "--budget cut its search short")
        assert 0 < result["examples"] < 800


def test_a_law_that_got_no_case_within_the_budget_is_exit_2(write, check):
    write(gate=SLOW_LAWS.format(seconds=1))
    *_, last = check("--budget", 0.5, "-n", 1, expect=2)
    assert (last["status"], last["note"]) == ("error", "it got no case, since --budget was used up")


def test_control_gives_each_side_its_share_of_the_budget(write, report):
    write({"old/code_.py": "LIMIT = -1", "new/code_.py": "LIMIT = 10**9"})
    write(
        gate="""
        import time, code_

        @gate.law("under.limit", {"number": st.integers(0, 10**9)})
        def under_limit(number):
            assert number <= code_.LIMIT

        @gate.law("slow.holds", {"number": st.integers()})
        def holds(number):
            assert time.sleep(0.01) is None
        """
    )
    options = ("--gate", "gate.py", "--examples", 100_000, "--budget", 8)
    results = report("control", "--old", "old", "--new", "new", *options, expect=0)["results"]
    assert [each["verdict"] for each in results] == ["fixed", "held"]


def test_an_exception_that_breaks_several_laws_is_shown_in_full_once(write, bystander):
    write(
        mine="""
        def work(n):
            if n > 5:
                raise ValueError("too large")
            return 1 // n
        """,
        gate="""
        import mine
        for name, low, high in [("a", 6, 9), ("b", 7, 9), ("c", 0, 0)]:
            @gate.law(f"{name}.works", {"n": st.integers(low, high)}, name="work")
            def works(n):
                assert mine.work(n) >= 0
        """,
    )
    output = bystander("check", "--gate", "gate.py", "-n", 1, expect=1)
    first, again, other = output.split(" is broken on ")[1:]
    assert "n = 6" in first
    assert "ValueError: too large\n  It is raised at the same line as under a.works.\n  replay: " in again
    assert "n = 7" not in again
    assert "n = 0" in other


def test_two_lines_of_a_fallback_are_two_faults(write, bystander):
    write(
        mine="""
        def fast(items):
            raise NotImplementedError
        def total(items):
            try:
                return fast(items)
            except NotImplementedError:
                first = items[0]
                return first + items[1]
        """,
        gate="""
        import mine
        for size in (0, 1):
            @gate.law(f"total.of-{size}", {"items": st.just([1] * size)}, name="total")
            def sums(items):
                assert mine.total(items) == sum(items)
        """,
    )
    output = bystander("check", "--gate", "gate.py", expect=1)
    assert "mine.py:8, in total" in output
    assert "mine.py:9, in total" in output
