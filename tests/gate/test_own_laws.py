"""`gate.law`: its cases, whose fault a failure is, and mistakes in the gate."""

import re
from pathlib import Path

import hypothesis
import pytest

from bystander.harness.core.engine.process import LOAD_SECONDS
from bystander.harness.core.engine.records import PROFILES


def law(body, strategies='{"n": st.integers(0, 50)}', parameters="n", head=""):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return f'{head}\n@gate.law("my.law", {strategies})\ndef my_law({parameters}):\n{lines}'


def test_a_case_comes_back_with_its_types(write, check, bystander):
    value = '(float("nan"), {1: b"x", (2,): {3}}, [-0.0, float("-inf"), None, "\\u00e9"], frozenset(), 2**70)'
    write(gate=law("assert repr(v) != repr(VALUE)", '{"v": st.just(VALUE)}', "v", f"VALUE = {value}"))
    (result,) = check(expect=1)
    assert "v = (nan, {1: b'x', (2,): {3}}, [-0.0, -inf, None, 'é']" in bystander(
        "replay", result["case"], "--gate", "gate.py", expect=1
    )


@pytest.mark.parametrize(("profile", "examples"), [("quick", 25), ("ci", 100)])
def test_a_law_gets_its_profiles_examples_and_discards_do_not_count(write, check, profile, examples):
    write(gate=law("hypothesis.assume(n % 3); assert n", '{"n": st.integers()}'))
    (result,) = check("--profile", profile, expect=0)
    assert result["examples"] == examples
    assert result["discarded"] > 0


def test_a_hang_is_found_and_shrunk(write, check):
    write(gate=law("work(n)", head="from mine import work"))
    write(mine="def work(n):\n    while n > 6:\n        pass")
    (result,) = check("--timeout", 0.5, expect=1)
    assert (result["failure"]["kind"], result["counterexample"]) == ("hang", {"n": 7})
    assert "mine.py" in result["failure"]["where"][0]


@pytest.mark.parametrize(
    ("body", "expected", "actual"),
    [
        ("assert mine.double(n) <= 9", "at most 9", "10"),
        ("assert n < 5 or mine.double(n) == 0, 'why'", "true", "false"),
        ("mine.divide(n)", "an answer", "ZeroDivisionError: division by zero"),
        (
            "raise __import__('bystander.properties').properties.Violation('x', expected='1', actual='2')",
            "1",
            "2",
        ),
    ],
)
def test_what_breaks_a_law(write, check, body, expected, actual):
    write(mine="def double(n): return 2 * n\ndef divide(n): return 1 / n", gate=law(body, head="import mine"))
    (result,) = check(expect=1)
    assert (result["failure"]["expected"], result["failure"]["actual"]) == (expected, actual)


def test_asserts_hold_under_optimisation(write, check):
    write(mine="def work(n): assert n < 3", gate=law("mine.work(n)", head="import mine"))
    assert check(expect=1, PYTHONOPTIMIZE="1")[0]["counterexample"] == {"n": 3}


@pytest.mark.parametrize(
    ("text", "cause", "line"),
    [
        (law("assert nn == 1"), "NameError: name 'nn' is not defined", 10),
        (law("assert n =="), "SyntaxError", 10),
        (law("pass", '{"n": st.integrs()}'), "no attribute 'integrs'", 8),
        (law("pass", head="import missing_package"), "No module named 'missing_package'", 7),
        (law("import mine; mine.work(n, 2)"), "takes 1 positional argument", 10),
        (law("import mine; mine.lazy()"), "No module named 'missing_package'", None),
        (law("while True: pass"), "a case gave no answer, outside the subject's code", 10),
        (law("assert (n == 1, 'why')"), "asserts a tuple", 10),
        (law("assert (n == each for each in [1])"), "asserts a generator", 10),
        (law("same = map(bool, [n]); assert n == n and same"), "asserts a map", 10),
        (law("assert [n == each for each in [1]]"), "only that there are comparisons", 10),
        (law("pass", '{"n": st.integers(5, 1)}'), "max_value=1 < min_value=5", 8),
        (law("pass", '{"n": 3}'), "no Hypothesis strategy", 8),
        (law("pass", parameters="n, m"), "has the parameter 'm': declare a strategy", 8),
        (law("pass", parameters=""), "has no such parameter", 8),
        (law("pass") * 2, "my.law is declared twice", 12),
        (law("return n == 1"), "returned a truth value", None),
        (law("yield"), "never ran", None),
        (law("hypothesis.assume(False)"), "no case was left to check", None),
        (law("pass", '{"n": st.fractions()}'), "the strategy for 'n' gave a Fraction.*inside the law", None),
        ("import http; gate.law('a', {}, name=http.HTTPMethod.GET)(lambda: None)", "must be plain text", 7),
        ("", "declares nothing", None),
        ("del gate", "has no module-level `gate", None),
    ],
)
def test_a_mistake_in_the_gate_is_an_error_with_its_line(write, bystander, text, cause, line):
    write(gate=text, mine="def work(n): pass\ndef lazy(): import missing_package")
    output = bystander("check", "--gate", "gate.py", "--timeout", 0.3, expect=2)
    assert re.search(cause, output), output
    assert line is None or f"gate.py:{line})" in output


def test_that_holds_with_hypothesis_in_a_folder_of_any_name(write, bystander, tmp_path):
    """As after `pip install --target`."""
    (tmp_path / "libraries").mkdir()
    for folder in Path(hypothesis.__file__).parents[1].glob("hypothesis*"):
        (tmp_path / "libraries" / folder.name).symlink_to(folder)
    write(gate=law("pass", '{"n": st.integers(5, 1)}'), mine="def work(n): pass\ndef lazy(): pass")
    output = bystander("check", "--gate", "gate.py", expect=2, PYTHONPATH=str(tmp_path / "libraries"))
    assert "gate.py:8)" in output


def test_a_projects_own_folder_is_no_library_whatever_its_name(write, here, bystander):
    files = {
        "triton/__init__.py": "def check(n):\n    assert n >= 0",
        "triton.egg-info/PKG-INFO": "Name: triton",
    }
    write(files, gate="import triton\ngate.law('a.b', {'n': st.integers(0, 9)})(lambda n: triton.check(n))")
    bystander("check", "--gate", "gate.py", expect=0, PYTHONPATH=str(here))


TARGETS = """
for factor in (1, 2, 3):
    def scales(n, factor=factor):
        if factor == 3:
            raise Unsupported("this release cannot triple")
        assert n * factor == n
    assert gate.law("scale.free", {"n": st.integers()}, name=f"times [{factor}]")(scales) is scales
"""


def test_targets_are_declared_in_a_loop_and_selected_by_name(write, check, bystander):
    write(gate=TARGETS)
    assert [(result["target"], result["status"], result["note"]) for result in check(expect=1)] == [
        ("times [1]", "held", None),
        ("times [2]", "broken", None),
        ("times [3]", "unsupported", "this release cannot triple"),
    ]
    assert len(check("--target", "times [1]", expect=0)) == 1
    case = check("--target", "*2*", expect=1)[0]["case"]
    assert "failed: 1 broken\n" in bystander("replay", case, "--gate", "gate.py", expect=1)
    output = bystander("check", "--gate", "gate.py", "--target", "*1*", "--target", "*3*", expect=2)
    assert "nothing ran for --target *3*: this release cannot triple" in output


def test_two_gates_run_together(write, check, here):
    write(gate=law("assert n >= 0"))
    (here / "other.py").write_text((here / "gate.py").read_text().replace("my.law", "other.law"))
    assert [result["law"] for result in check("--gate", "other.py", expect=0)] == ["my.law", "other.law"]


def test_a_gate_without_torch_does_not_load_it(write, check):
    write(gate=law("assert not {'torch', 'pytest', 'pydantic'} & set(sys.modules)", head="import sys"))
    assert check(expect=0, AS_A_PROCESS="1")[0]["status"] == "held"


def test_a_preloaded_module_is_imported_once_and_only_for_its_targets(write, check, here):
    write(
        slow="open('imports', 'a').write('.')",
        gate="""
        gate.preload("slow", "missing_package", target="slow*")
        for name in ("slow one", "slow two", "fast"):
            @gate.law("my.law", {}, name=name)
            def imports(name=name):
                assert name == "fast" or __import__("slow")
        """,
    )
    check("--target", "fast", expect=0)
    assert not (here / "imports").exists()
    check(expect=0)
    assert (here / "imports").read_text() == "."


def test_a_generator_that_the_law_imports_is_seeded_too(write, check):
    write(gate=law("import numpy\nassert numpy.random.randint(10**9) < 0", '{"n": st.just(1)}'))
    assert check(expect=1)[0]["failure"]["actual"] == "209652396"


def test_a_finding_outlasts_a_smaller_case_that_is_unsupported(write, check):
    body = "if 0 < n < 9:\n    raise Unsupported('small')\nassert n == 0"
    write(gate=law(body, '{"n": st.integers(0, 10**9)}'))
    assert check(expect=1)[0]["counterexample"] == {"n": 9}


def test_a_shrinker_that_stalls_is_stopped(write, check, monkeypatch):
    head = "def stall(n):\n    while n == 1: pass\n    return n"
    write(gate=law("assert n == 0", '{"n": st.integers(0, 10**9).map(stall)}', head=head))
    monkeypatch.setitem(PROFILES, "ci", PROFILES["ci"]._replace(shrink_seconds=0.2))
    assert check(expect=1)[0]["seconds"] < LOAD_SECONDS / 2


def test_one_note_is_not_taken_for_its_letters(write, report):
    write(gate=law("assert n >= 0", head="gate = Gate(notes='a note')"))
    assert report("check", "--gate", "gate.py", expect=0)["subjects"][0]["notes"] == ["a note"]


def test_a_loop_that_waits_for_the_subject_is_the_subjects_hang(write, check):
    write(
        mine="def done(n): return sum(range(3)) > n",
        gate=law("while not done(n): pass", head="from mine import done"),
    )
    (result,) = check("--timeout", 0.2, "--profile", "quick", expect=1)
    assert (result["failure"]["kind"], result["unstable"]) == ("hang", False)


def test_preload_is_for_every_target_unless_it_names_some(write, check, bystander):
    law = "@gate.law('a.law', {})\ndef law(): assert 'colorsys' in __import__('sys').modules\n"
    write(gate=f"gate.preload('colorsys')\n{law}")
    assert check(expect=0)[0]["status"] == "held"
    write(gate=f"gate.preload(['colorsys'])\n{law}")
    assert "preload takes names" in bystander("check", "--gate", "gate.py", expect=2)
