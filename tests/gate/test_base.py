"""An old fault hides no new one: `check --base`, and `control` on laws that are still broken."""

import re

import pytest

GATE = """
import mine

@gate.law("absolute", {"n": st.integers(-20, 20)})
def absolute(n):
    assert mine.absolute(n) >= 0
    assert mine.absolute(n) == abs(n)

@gate.law("negated", {"n": st.integers(-20, 20)})
def negated(n):
    if not hasattr(mine, "negated"):
        raise Unsupported("no negated")
    assert mine.negated(n) == -n
"""
NEGATED = "def negated(n): return -n\n"
SOUND = NEGATED + "def absolute(n): return abs(n)"
BROKEN = NEGATED + "def absolute(n): return 0 if n < 0 else n"
SIDES = {
    "no change": (BROKEN, 0, "still broken"),
    "a fix": (SOUND, 0, "fixed"),
    "half a fix": (NEGATED + "def absolute(n): return 0 if n < -5 else abs(n)", 0, "still broken"),
    "one more case": (NEGATED + "def absolute(n): return 0 if n < 0 or n > 15 else n", 1, "regressed"),
    "an earlier assert": (NEGATED + "def absolute(n): return n", 1, "regressed"),
    "an exception": (NEGATED + "def absolute(n): return n if n >= 0 else 1 / 0", 1, "regressed"),
}


@pytest.fixture
def sides(write):
    return lambda old, new: write({"old/mine.py": old, "new/mine.py": new}, gate=GATE)


@pytest.fixture
def control(report):
    def run(*arguments, expect):
        found = report(
            "control", "--gate", "gate.py", "--old", "old", "--new", "new", *arguments, expect=expect
        )
        return [result["verdict"] for result in found["results"]]

    return run


@pytest.mark.parametrize(("new", "code", "verdict"), SIDES.values(), ids=SIDES)
def test_only_what_the_base_keeps_counts(sides, check, control, here, new, code, verdict):
    sides(BROKEN, new)
    result, _ = check("new", "--base", "old", expect=code)
    assert result["inherited"] == (verdict == "still broken")
    assert control(expect=int(verdict != "fixed")) == [verdict, "held"]
    if code:
        (here / "known").write_text("absolute")
        check("new", "--base", "old", "--known", "known", expect=1)
        assert control("--known", "known", expect=1)[0] == "regressed"


def test_a_known_entry_lets_a_fix_pass_that_breaks_another_law(sides, control, here):
    sides(BROKEN, SOUND.replace("-n", "n"))
    (here / "known").write_text("negated")
    assert control(expect=1) == ["fixed", "regressed"]
    assert control("--known", "known", expect=0) == ["fixed", "known"]


def test_every_finding_is_new_in_a_target_that_the_base_lacks(sides, check):
    sides(SOUND.replace(NEGATED, ""), SOUND.replace("-n", "n"))
    _, result = check("new", "--base", "old", expect=1)
    assert (result["inherited"], result["base_note"]) == (False, "no negated")


def test_a_law_that_stops_running_has_regressed(sides, control):
    sides(BROKEN, SOUND.replace(NEGATED, ""))
    assert control(expect=1) == ["fixed", "regressed"]


@pytest.mark.parametrize(
    "old",
    [
        "import missing_package\n" + SOUND,
        NEGATED + "def absolute(n): import missing_package",
        NEGATED + "import os\ndef absolute(n):\n"
        "    if not os.path.exists('killed'):\n        open('killed', 'w'); os.kill(os.getpid(), 9)\n"
        "    return abs(n)",
    ],
    ids=["lacks a package", "lacks one when called", "is killed once"],
)
def test_an_old_side_that_only_could_not_run_proves_no_fix(sides, control, old):
    sides(old, SOUND)
    assert control("--law", "absolute", expect=1) == ["no proof"]


def test_a_failure_at_an_earlier_step_is_new(report, own_store):
    adding = "    def add("
    late = own_store("(s[0] - length, s[1])", "s", "late")
    assert report("check", late, "--base", late, "--law", "*extents*", expect=0)["results"][0]["inherited"]
    early = own_store(adding, f"{adding}self, *_): raise KeyError\n    def unused(", "early")
    (result,) = report("check", early, "--base", late, "--law", "*extents*", expect=1)["results"]
    assert (result["inherited"], result["failure"]["step"]) == (False, 1)
    # The base stops before that step, so nothing says that it has the same fault.
    (result,) = report("check", late, "--base", early, "--law", "*extents*", expect=1)["results"]
    assert not result["inherited"]


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        pytest.param("n + (n > 1)", "n + 1", 1, id="an earlier round of a loop"),
        pytest.param("n // (n < 2)", "n // 0", 1, id="an earlier exception"),
        pytest.param("n // 0", "n // (n < 2)", 0, id="a later exception"),
        pytest.param("n + 1", "n // (n < 2)", 1, id="an exception in place of a wrong value"),
    ],
)
def test_each_run_of_an_assert_is_a_step(write, check, old, new, code):
    gate = """
    import mine

    @gate.law("same", {})
    def same():
        for n in range(3):
            assert mine.same(n) == n
    """
    write({"old/mine.py": f"same = lambda n: {old}", "new/mine.py": f"same = lambda n: {new}"}, gate=gate)
    check("new", "--base", "old", expect=code)


@pytest.mark.parametrize(
    ("head", "why"),
    [
        ("import sys; sys.path.append('new/deep'); import other", "old used"),
        ("import sys; sys.path.append('elsewhere')", "the gate imported no file of old"),
    ],
    ids=["the subject's", "a third copy"],
)
def test_a_base_that_runs_other_code_than_its_own_excuses_nothing(write, bystander, head, why):
    files = {"new/deep/mine.py": BROKEN, "elsewhere/mine.py": BROKEN, "old/deep/mine.py": SOUND}
    write({**files, "new/other.py": "", "old/other.py": ""}, gate=head + GATE)
    assert re.search(why, bystander("check", "new", "--gate", "gate.py", "--base", "old", expect=1))
    assert re.search(why, bystander("diff", "old", "new", "--gate", "gate.py", expect=2))


def test_a_law_that_only_the_base_has_gets_a_warning(write, report):
    gate = """
    import mine
    for name in mine.NAMES:
        @gate.law("holds", {}, name=name)
        def holds(): assert name
    """
    write({"old/mine.py": "NAMES = 'ab'", "new/mine.py": "NAMES = 'a'"}, gate=gate)
    found = report("check", "new", "--gate", "gate.py", "--base", "old", expect=0)
    assert found["warnings"] == ["holds of b is declared for the base, and no longer for new"]
