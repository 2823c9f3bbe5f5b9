"""Which files are tests, and which source they import."""

import pytest

from bystander.harness import CannotRun

OLD = "def double(x):\n    return x + 2\n"
NEW = "def double(x):\n    return x * 2\n"
TESTS = """
import calc
def test_two(): assert calc.double(2) == 4
def test_three(): assert calc.double(3) == 6
"""


EDITABLE_HOOK = """
import importlib.util, sys
class Finder:
    def find_spec(self, name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {!r}) if name == "calc" else None
sys.meta_path.insert(0, Finder())
"""


@pytest.mark.parametrize(
    ("file", "install"),
    [
        ("calc.py", "none"),
        ("src/calc/__init__.py", "none"),
        ("src/calc/__init__.py", "copy"),
        ("src/calc/__init__.py", "path"),
        ("calc/__init__.py", "hook"),
        ("odd/place/__init__.py", "hook"),
    ],
)
def test_the_old_source_is_the_one_imported(verdicts, repository, tmp_path, monkeypatch, file, install):
    repository.commit({file: OLD})
    repository.commit({file: NEW, "tests/test_calc.py": TESTS})
    (site := tmp_path / "site").mkdir()
    if install == "copy":
        (site / "calc.py").write_text(NEW)
    if install == "hook":
        (site / "sitecustomize.py").write_text(EDITABLE_HOOK.format(str(repository.folder / file)))
    monkeypatch.setenv("PYTHONPATH", str(repository.folder / "src" if install == "path" else site))
    assert verdicts(old="a repo@HEAD~1") == {"test_two": "held", "test_three": "fixed"}


def test_subprocesses_helpers_and_generated_modules(verdicts, repository):
    repository.commit({"src/calc/__init__.py": "from . import _version\n" + OLD, ".gitignore": "_version.py"})
    test = (
        "import subprocess, sys, support\n"
        "def test_cli(): assert subprocess.check_output([sys.executable, '-c', support.CODE]) == b'6\\n'"
    )
    repository.write(
        {
            "src/calc/__init__.py": NEW,
            "src/calc/_version.py": "",
            "checks/support.py": "CODE = 'import calc; print(calc.double(3))'",
            "checks/cli.py": test,
        }
    )
    assert verdicts("a repo/checks/cli.py::test_cli") == {"test_cli": "fixed"}


@pytest.mark.parametrize(
    ("source", "tests"), [("acme/calc.py", "acme/test_calc.py"), ("acme/ab_test.py", "tests/test_calc.py")]
)
def test_source_beside_the_tests_or_named_like_them_is_source(verdicts, repository, source, tests):
    repository.commit({source: OLD})
    module = source.removesuffix(".py").replace("/", ".")
    repository.write({source: NEW, tests: TESTS.replace("import calc", f"import {module} as calc")})
    assert verdicts(f"a repo/{tests.partition('/')[0]}") == {"test_two": "held", "test_three": "fixed"}


def test_a_conftest_that_the_old_source_cannot_load_is_no_proof(verdicts, repository):
    repository.commit({"calc.py": OLD})
    repository.write(
        {"calc.py": NEW + "X = 1", "tests/conftest.py": "from calc import X", "tests/test_a.py": TESTS}
    )
    assert set(verdicts().values()) == {"no proof"}


def test_tests_outside_two_plain_folders(verdicts, here):
    for name, text in {"old/calc.py": OLD, "new/calc.py": NEW, "mine/test_calc.py": TESTS}.items():
        (here / name).parent.mkdir()
        (here / name).write_text(text)
    assert verdicts("mine", "old", "new") == {"test_two": "held", "test_three": "fixed"}


@pytest.mark.parametrize(
    ("test", "cause"),
    [
        ("def test_nothing(): pass", "the tests imported no file of a repo@HEAD"),
        ("", "pytest found no test"),
        ("import no_such_dependency", "no test can be imported on either source"),
        (
            "import importlib.util as u, sys\ns = u.spec_from_file_location('calc', {!r})\n"
            "sys.modules['calc'] = m = u.module_from_spec(s)\ndef test_it(): pass",
            "which is not from that source",
        ),
    ],
)
def test_a_control_that_would_prove_nothing_cannot_run(verdicts, repository, test, cause):
    repository.commit({"calc.py": OLD, "tests/test_calc.py": test.format(str(repository.folder / "calc.py"))})
    with pytest.raises(CannotRun, match=cause):
        verdicts()
