"""What counts as fixed, as regressed and as no proof."""

import pytest

from bystander.harness.core.commands.control import exit_code

OLD = "def double(x):\n    return x + 2\n"
NEW = "def double(x):\n    return x * 2\n"
TESTS = """
import calc
def test_two(): assert calc.double(2) == 4
def test_three(): assert calc.double(3) == 6
"""


def test_missing_names_are_no_proof_and_hangs_and_crashes_are_failures(verdicts, repository):
    old = "import os\ndef spin():\n    while True: pass\ndef die(): os._exit(1)\nKEPT = 1"
    repository.commit({"calc.py": old})
    tests = """
import calc
def test_spin(): calc.spin()
def test_die(): calc.die()
def test_attribute(): calc.added()
def test_import(): from calc import added
def test_patch(monkeypatch): monkeypatch.setattr(calc, "added", None)
def test_mock():
    with __import__("unittest.mock").mock.patch("calc.added"): pass
def test_data(): open("data.txt").close()
def test_skipped(): calc.KEPT == 1 or __import__("pytest").skip()
def test_kept(): assert calc.KEPT == 1
def test_never(): assert calc.KEPT == 3
"""
    repository.write(
        {"calc.py": "spin = die = added = list\nKEPT = 2", "tests/test_calc.py": tests, "data.txt": ""}
    )
    assert verdicts(seconds=1) == {
        "test_spin": "fixed",
        "test_die": "fixed",
        "test_attribute": "no proof",
        "test_import": "no proof",
        "test_patch": "no proof",
        "test_mock": "no proof",
        "test_data": "no proof",
        "test_skipped": "regressed",
        "test_kept": "regressed",
        "test_never": "still broken",
    }


def test_hangs_in_a_teardown_and_in_an_import_hide_no_other_test(verdicts, repository):
    repository.commit({"calc.py": OLD + "close = list", "slow.py": "while True: pass"})
    teardown = "import calc\ndef test_close(request): request.addfinalizer(calc.close)"
    repository.write(
        {
            "calc.py": NEW + "def close():\n    while True: pass",
            "slow.py": "",
            "tests/test_a.py": teardown,
            "tests/test_b.py": "import slow\ndef test_slow(): pass",
            "tests/test_c.py": TESTS,
        }
    )
    expected = {"test_close": "regressed", "test_slow": "no proof", "test_two": "held", "test_three": "fixed"}
    assert verdicts(seconds=0.6) == expected


def test_a_failure_that_the_old_source_never_showed_has_regressed(verdicts, repository):
    repository.commit({"m.py": "def f(): return 0\ndef g(): return 1"})
    tests = """
import m, pytest
def test_f(): assert m.f() == 1
def test_imports_inside():
    from m import g, h
    assert g() == 1
@pytest.mark.skipif(not hasattr(m, "h"), reason="")
def test_was_skipped(): assert m.g() == 1
@pytest.mark.parametrize("name", sorted({"f", "h"} & set(dir(m))))
def test_each(name): assert getattr(m, name)() == m.f() and name == "f"
"""
    repository.write(
        {
            "m.py": "def f(): return 1\ndef g(): return 0\ndef h(): return 1",
            "tests/test_f.py": tests,
            "tests/test_g.py": "from m import g, h\ndef test_g(): assert g() == 1",
            "tests/test_neither.py": "from m import h\nfrom m import gone\ndef test_gone(): pass",
        }
    )
    found = verdicts()
    assert found == {
        "test_f": "fixed",
        "test_imports_inside": "regressed",
        "test_was_skipped": "regressed",
        "test_each[f]": "held",
        "test_each[h]": "regressed",
        "test_g": "regressed",
        "tests/test_neither.py": "regressed",
    }
    assert exit_code(found.values()) == 1


def test_a_test_that_already_failed_can_get_worse(verdicts, repository):
    repository.commit({"calc.py": "A, B, C = 1, 0, 0"})
    tests = """
import calc
def test_earlier():
    assert calc.A
    assert calc.B
def test_later():
    assert calc.C
    assert calc.B
def test_later_turn():
    for turn in (0, 1):
        assert turn == 0
        assert calc.C
"""
    repository.write({"calc.py": "A, B, C = 0, 0, 1", "tests/test_calc.py": tests})
    assert verdicts() == {
        "test_earlier": "regressed",
        "test_later": "still broken",
        "test_later_turn": "still broken",
    }


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="needs pytest's subtests")
def test_a_failing_subtest_hides_no_other(verdicts, repository):
    repository.commit({"calc.py": "A, B, C = 1, 0, 0"})
    tests = """
import calc, unittest
class Tests(unittest.TestCase):
    def check(self, names):
        for name in names:
            with self.subTest(name): assert getattr(calc, name)
    def test_worse(self): self.check("BA")
    def test_better(self): self.check("CB")
    def test_fixed(self): self.check("C")
"""
    repository.write({"calc.py": "A, B, C = 0, 0, 1", "tests/test_calc.py": tests})
    assert verdicts() == {"test_worse": "regressed", "test_better": "still broken", "test_fixed": "fixed"}


def test_a_finding_must_repeat(trials, repository, tmp_path):
    """Each test follows a script of its runs, which come in the order old, new, new, old."""
    scripts = {
        "F...": ("no proof", True),
        "F.F.": ("no proof", True),
        "F.FF": ("no proof", True),
        "K...": ("no proof", True),
        "I...": ("no proof", True),
        "K..F": ("no proof", True),
        ".K..": ("no proof", True),
        ".F..": ("regressed", True),
        "KFF.": ("regressed", True),
        ".FF.": ("regressed", False),
        "F..F": ("fixed", False),
    }
    tests = f"""
import calc, os, pathlib, pytest, signal, time
@pytest.mark.parametrize("script", {list(scripts)})
def test(script):
    runs = pathlib.Path({str(tmp_path)!r}, "runs " + script)
    with runs.open("a") as file: file.write("x")
    action = script[len(runs.read_text()) - 1]
    if action == "K": os.kill(os.getpid(), signal.SIGKILL)
    if action == "I": raise KeyboardInterrupt
    assert action == "."
"""
    repository.commit({"calc.py": OLD, "tests/test_calc.py": tests})
    repository.write({"calc.py": OLD + "# a comment"})
    found = {trial.test[-5:-1]: (trial.verdict, trial.unstable) for trial in trials().trials}
    assert found == scripts


def test_a_missing_dependency_is_no_proof(verdicts, repository):
    old = """
import ctypes, subprocess
def imports(): import no_such_dependency
def explains():
    try: import no_such_dependency
    except ImportError:
        raise RuntimeError("install it") from None
def runs(): subprocess.run(["no-such-program"])
def loads(): ctypes.CDLL("libnosuchlibrary.so")
def mishandles():
    try: import no_such_dependency
    except ImportError:
        return 1 / 0
"""
    refuses = "import importlib.util\nif not importlib.util.find_spec('no_such'):\n    raise RuntimeError"
    repository.commit({"calc.py": old, "needs.py": "import no_such_dependency", "refuses.py": refuses})
    tests = """
import calc, pytest, subprocess, sys
from calc import *
@pytest.mark.parametrize("name", ["imports", "explains", "runs", "loads", "mishandles"])
def test(name): getattr(calc, name)()
@pytest.mark.parametrize("name", ["needs", "added"])
def test_child(name): assert subprocess.run([sys.executable, "-m", name]).returncode == 0
def test_star(): extra()
def test_on_neither(): import no_such_dependency
"""
    repository.write(
        {
            "calc.py": "imports = explains = runs = loads = mishandles = extra = list",
            **dict.fromkeys(("needs.py", "refuses.py", "added.py"), ""),
            "tests/test_calc.py": tests,
            "tests/test_needs.py": "import needs\ndef test_needs(): pass",
            "tests/test_refuses.py": "import refuses\ndef test_refuses(): pass",
            "tests/test_absent.py": "import no_such_dependency\ndef test_absent(): pass",
            "tests/test_optional.py": "import pytest\npytest.importorskip('no_such_dependency')",
        }
    )
    found = verdicts()
    assert found.pop("test[mishandles]") == "fixed"
    assert (found.pop("test_on_neither"), found.pop("tests/test_absent.py")) == ("error", "error")
    assert found.pop("tests/test_optional.py") == "unsupported"
    assert list(found.values()) == ["no proof"] * 9


def test_a_name_that_the_source_itself_gets_wrong_is_a_fault(verdicts, repository):
    old = {
        "inside.py": "import collections\ndef run(): collections.Mapping",
        "at_import.py": "import collections\nrun = list\nclass Table(collections.Mapping): pass",
        "from_import.py": "from collections import Mapping\nrun = list",
        "syntax.py": "print 'hello'",
    }
    repository.commit(old)
    for file in old:
        name = file.removesuffix(".py")
        repository.write(
            {file: "run = list", f"tests/test_{file}": f"import {name}\ndef test_{name}(): {name}.run()"}
        )
    assert verdicts() == {f"test_{file.removesuffix('.py')}": "fixed" for file in old}


def test_expected_failures(verdicts, repository):
    repository.commit({"calc.py": OLD})
    tests = """
import calc, pytest, unittest
BROKEN = calc.double(3) != 6
@pytest.mark.xfail
def test_marked(): assert not BROKEN
@pytest.mark.xfail(strict=True)
def test_strict(): assert not BROKEN
def test_declared(): BROKEN and pytest.xfail()
@pytest.mark.xfail(BROKEN, run=False, reason="")
def test_not_run(): pass
@pytest.mark.xfail
def test_added(): calc.added
@pytest.mark.xfail
def test_open(): assert False
@pytest.mark.xfail
def test_lost(): assert BROKEN
class Tests(unittest.TestCase):
    @unittest.expectedFailure
    def test_unittest(self): assert not BROKEN
"""
    repository.write({"calc.py": NEW + "added = 1", "tests/test_calc.py": tests})
    assert verdicts() == {
        **dict.fromkeys(("test_marked", "test_strict", "test_declared", "test_unittest"), "fixed"),
        **dict.fromkeys(("test_not_run", "test_added"), "no proof"),
        "test_open": "still broken",
        "test_lost": "regressed",
    }


def documented(name, body, example):
    return f'def {name}(x):\n    """\n    >>> {name}(3)\n    {example}\n    """\n    return {body}\n'


@pytest.mark.parametrize("path", ["calc/__init__.py", "calc"])
def test_the_new_doctests_run_on_the_old_code(verdicts, repository, path):
    repository.commit(
        {"calc/__init__.py": OLD + documented("same", "x", 4) + documented("half", "x // 2", 1)}
    )
    new = [("double", "x * 2", 6), ("same", "x", 3), ("half", "x / 2", 1.5), ("added", "x", 3)]
    repository.write({"calc/__init__.py": "".join(documented(*function) for function in new)})
    assert verdicts(f"a repo/{path}", pytest_arguments=["--doctest-modules"]) == {
        "calc.double": "fixed",
        "calc.half": "fixed",
        "calc.same": "held",
        "calc.added": "no proof",
    }


def test_a_page_of_doctests_is_a_test(verdicts, repository):
    repository.commit({"calc.py": OLD, "docs/typo.rst": ">>> 1 + 1\n3"})
    repository.write(
        {
            "calc.py": NEW,
            "docs/typo.rst": ">>> 1 + 1\n2",
            "docs/use.rst": ">>> import calc\n>>> calc.double(3)\n6",
        }
    )
    found = verdicts("a repo/docs", pytest_arguments=["--doctest-glob=*.rst"])
    assert found == {"typo.rst": "held", "use.rst": "fixed"}
