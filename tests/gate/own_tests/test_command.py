"""The options, reports and interrupts of `control --tests`."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
import venv
from pathlib import Path

import psutil
import pytest

from bystander.harness import CannotRun

OLD = "def double(x):\n    return x + 2\n"
NEW = "def double(x):\n    return x * 2\n"
TESTS = """
import calc
def test_two(): assert calc.double(2) == 4
def test_three(): assert calc.double(3) == 6
"""


def test_uncommitted_fix_and_tests_from_the_command_line(bystander, repository):
    repository.commit({"calc/__init__.py": OLD})
    repository.write(
        {
            "calc/__init__.py": NEW,
            "calc/extra.py": "",
            "tests/test_calc.py": TESTS,
            "tests/test_extra.py": "import calc.extra\ndef test_extra(): pass",
            "pytest.ini": "[pytest]\naddopts = -x -n 2 --ff",
        }
    )
    status = repository.git("status", "--porcelain", "--untracked-files=all")
    output = bystander(
        "control", "--old", "a repo@HEAD", "--new", "a repo", "--tests", "a repo/tests", expect=0
    )
    assert "old: 1 failed, 1 passed, 1 not importable; new: 3 passed" in output
    assert "tests/test_extra.py::test_extra: ModuleNotFoundError" in output.partition("No proof")[2]
    assert repository.git("status", "--porcelain", "--untracked-files=all") == status


@pytest.fixture
def own_python(repository):
    """An environment in the checkout, with pytest and one dependency, but no bystander, torch or xdist."""
    venv.create(repository.folder / "env", symlinks=True)
    (packages,) = repository.folder.glob("env/lib/*/site-packages")
    for name in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py"):
        spec = importlib.util.find_spec(name)
        path = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        (packages / path.name).symlink_to(path)
    (packages / "dependency.py").touch()
    return "a repo/env/bin/python"


def test_the_projects_own_python_and_options_for_pytest(bystander, repository, here, own_python):
    tests = """
import dependency, importlib.util, subprocess
def test_alone(): assert not any(map(importlib.util.find_spec, ["torch", "xdist"]))
def test_path(): subprocess.run(["python", "-c", "import dependency"], check=True)
def test_left_out(): assert calc.double(3) == 5
"""
    repository.commit({"calc.py": OLD, ".gitignore": "env"})
    repository.write({"calc.py": NEW, "tests/test_calc.py": TESTS + tests})
    sources = ["--old", "a repo@HEAD", "--new", "a repo", "--tests", "a repo/tests", "--json", "report.json"]
    options = ["--python", own_python, "--seed", 1, "-n0", "--", "-x", "-k", "not left_out"]
    output = bystander("control", *sources, *options, expect=0)
    assert "old: 1 failed, 3 passed; new: 4 passed; 1 deselected" in output
    assert "the sides differ in: calc.py\n" in output
    report = json.loads((here / "report.json").read_text())
    assert report["deselected"] == ["tests/test_calc.py::test_left_out"]
    endings = {"old": {"outcome": "failed"}, "new": {"outcome": "passed", "detail": ""}}
    endings["old"]["detail"] = report["tests"][1]["old"]["detail"]
    assert "assert 5 == 6" in endings["old"]["detail"]
    assert report["tests"][1] == {
        "test": "tests/test_calc.py::test_three",
        "verdict": "fixed",
        **endings,
        "again": endings,
        "unstable": False,
        "reason": "",
    }


def test_a_named_test_runs_though_another_cannot_be_imported(verdicts, repository):
    repository.commit({"calc.py": OLD})
    added = "from calc import X\ndef test_added(): pass"
    repository.write({"calc.py": NEW + "X = 1", "tests/test_a.py": added, "tests/test_b.py": TESTS})
    found = verdicts(["a repo/tests/test_a.py::test_added", "a repo/tests/test_b.py::test_three"])
    assert found == {"test_added": "no proof", "test_three": "fixed"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"python": "a repo"}, "--python takes a program"),
        ({"python": "false"}, "false cannot import pytest"),
        ({"pytest_arguments": ["tests/test_more.py"]}, "Each path needs its own --tests"),
        ({"pytest_arguments": ["--no-such-option"]}, "unrecognized arguments: --no-such-option"),
        ({"pytest_arguments": ["--collect-only"]}, "and did not run it"),
        ({"pytest_arguments": ["-k", "nothing"]}, "all 2 tests were deselected"),
        (
            {"tests": ["a repo/tests", "a repo/tests/test_calc.py::test_typo"]},
            "no test in tests/test_calc.py::test_typo",
        ),
    ],
)
def test_what_was_asked_for_must_run(verdicts, repository, options, cause):
    repository.commit({"calc.py": OLD, "tests/test_calc.py": TESTS})
    with pytest.raises(CannotRun, match=cause):
        verdicts(**options)


@pytest.mark.parametrize(
    ("number", "options"), [(signal.SIGTERM, []), (signal.SIGTERM, ["--build", "python waits.py"])]
)
def test_a_terminated_run_leaves_no_process_and_no_folder(repository, here, tmp_path, number, options):
    waits = f"""
import subprocess, tempfile
tempfile.mkdtemp()
child = subprocess.Popen(["sleep", "100"], start_new_session=True)
open({str(here / "waiting")!r}, "w").close()
child.wait()
"""
    repository.commit({"waits.py": waits, "tests/test_calc.py": "def test(tmp_path): import waits"})
    (scratch := tmp_path / "scratch").mkdir()
    arguments = ["control", "--old", ".@HEAD", "--new", ".", "--tests", "tests", *options]
    process = psutil.Popen(
        [sys.executable, "-m", "bystander.harness", *arguments],
        cwd=repository.folder,
        env=os.environ | {"TMPDIR": str(scratch), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        stderr=subprocess.PIPE,
    )
    while not (here / "waiting").exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)
    family = process.children(recursive=True)
    assert len(family) >= 2
    process.send_signal(number)
    assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    _, alive = psutil.wait_procs(family, timeout=1)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert not list(scratch.iterdir())
