"""No subject's verdict rests on the code or data of another copy of the project."""

from typing import NamedTuple

import pytest

HEAD = """\
import json, os, runpy, subprocess, sys
from pathlib import Path
from bystander.harness import Gate
import util
gate = Gate()
HERE = Path(__file__).parent
"""
LAW = '\n@gate.law("one", {})\ndef one():\n    assert value() == 1\n'
GATE = ("--gate", "training/gate.py")


class Layout(NamedTuple):
    """`value()` is the number that stands for `{}` in `file`."""

    gate: str
    file: str = "training/loss.py"
    text: str = "import util\ndef value(): return {}"


def runs(command):
    return f"def value(): return int(subprocess.check_output({command}))"


OWN = {
    "a module of its package": Layout("from training.loss import value"),
    "data in the current folder": Layout("from util import value", "config.json", "{}"),
    "a program's data": Layout(runs("['cat', 'config.json']"), "config.json", "{}"),
    "a module of another Python": Layout(runs("[sys.executable, '-Sm', 'tool']"), "src/tool.py", "print({})"),
}
BORROWED = {
    "a module beside the gate": Layout("from loss import value"),
    "a Python with today's path": Layout(
        runs("[sys.executable, '-Sm', 'tool'], env={'PYTHONPATH': HERE}"), "training/tool.py", "print({})"
    ),
    "a script": Layout("value = runpy.run_path(str(HERE / 'loss.py'))['value']"),
    "a script, with the error caught": Layout(
        "def value():\n    try: return runpy.run_path(str(HERE / 'loss.py'))['value']()\n"
        "    except BaseException: return 2"
    ),
    "a folder put on the path": Layout("sys.path.insert(0, str(HERE)); from loss import value"),
    "data": Layout("def value(): return int((HERE.parent / 'config.json').read_text())", "config.json", "{}"),
    "data that native code reads": Layout(
        "import ctypes\nlibc = ctypes.CDLL(None)\n"
        "def value(): return int(os.read(libc.open(bytes(HERE.parent / 'n'), 0), 9))",
        "n",
        "{}",
    ),
    "a program": Layout(runs("['cat', HERE.parent / 'config.json']"), "config.json", "{}"),
    "a program's folder": Layout(runs("'cat config.json', shell=True, cwd=HERE.parent"), "config.json", "{}"),
}


@pytest.fixture
def here(tmp_path):
    return tmp_path / "a repo"


@pytest.fixture
def project(new_repository, here):
    """Commits the layout with each number in turn. None leaves its file out."""
    repository = new_repository(here)

    def commit(layout, *numbers, gate="training/gate.py"):
        util = "def value(): return int(open('config.json').read())"
        repository.write({"util.py": util, gate: HEAD + layout.gate + LAW, ".gitignore": "report.json"})
        for number in numbers:
            repository.commit({} if number is None else {layout.file: layout.text.format(number)})
        return repository

    return commit


@pytest.mark.parametrize("layout", OWN.values(), ids=OWN)
def test_a_base_runs_its_own_files(project, report, layout):
    project(layout, 1, 2)
    (result,) = report("check", *GATE, "--base", ".@HEAD~", expect=1)["results"]
    assert (result["inherited"], result["base_note"]) == (False, None)


@pytest.mark.parametrize("layout", BORROWED.values(), ids=BORROWED)
def test_a_base_that_reaches_for_todays_file_excuses_nothing(project, bystander, here, layout):
    project(layout, 1, 2)
    assert (
        f" {here}" in bystander("check", *GATE, "--base", ".@HEAD~", expect=1).partition("counts as new")[2]
    )


@pytest.mark.parametrize("layout", [BORROWED["a module beside the gate"], OWN["data in the current folder"]])
def test_a_file_that_the_base_lacks_excuses_nothing(project, bystander, layout):
    project(layout, None, 2)
    assert "counts as new" in bystander("check", *GATE, "--base", ".@HEAD~", expect=1)


def test_control_diff_and_bisect_run_each_sides_own_files(project, bystander):
    repository = project(OWN["data in the current folder"], 1, 1, 2, 2)
    assert "1 regressed" in bystander("control", *GATE, "--old", ".@HEAD~3", "--new", ".", expect=1)
    bystander("diff", ".@HEAD~3", ".", *GATE, expect=1)
    output = bystander("bisect", ".@HEAD~3..HEAD", *GATE, "--law", "one", expect=0)
    assert f"broke in .@{repository.git('rev-parse', 'HEAD~')}" in output


def test_control_diff_and_bisect_give_no_verdict_on_a_borrowed_file(project, bystander):
    project(BORROWED["a script"], 2, 1).git("worktree", "add", "--quiet", "../old", "HEAD~")
    for command in ("control --old ../old --new .", "diff ../old .", "bisect ../old . --law one"):
        assert "training/loss.py from another copy" in bystander(*command.split(), *GATE, expect=2)


@pytest.mark.parametrize("layout", [BORROWED["a module beside the gate"], BORROWED["a script"]])
def test_a_fault_in_an_unchanged_file_is_still_inherited(project, bystander, layout):
    project(layout, 2, 2)
    assert "inherited" in bystander("check", *GATE, "--base", ".@HEAD~", expect=0)


def test_a_gate_among_the_tests_brings_its_helpers_and_data(project, bystander):
    helper = "import pathlib\ndef value(): return int(pathlib.Path(__file__).with_name('data').read_text())"
    repository = project(Layout("from helpers import value"), None, gate="tests/gate.py")
    repository.write({"tests/helpers.py": helper, "tests/data": "1"})
    bystander("check", ".@HEAD", "--gate", "tests/gate.py", expect=0)


def test_revisions_share_ignored_data_and_no_ignored_code(project, bystander):
    repository = project(OWN["data in the current folder"], None)
    repository.write({".gitignore": "config.json\noutput", "config.json": "1"})
    bystander("check", ".@HEAD", *GATE, expect=0)
    gate = f"{HEAD}from output.made import value{LAW}"
    repository.write({"output/made.py": "def value(): return 1", "training/gate.py": gate})
    assert "output/made.py from another copy" in bystander("check", ".@HEAD", *GATE, expect=0)


def test_what_this_run_wrote_into_an_ignored_folder_excuses_nothing(project, bystander):
    cached = """import pathlib
def value():
    file = pathlib.Path("cache/value")
    if not file.exists():
        file.write_text("{}")
    return int(file.read_text())"""
    repository = project(Layout("from cached import value", "cached.py", cached), 1, 2)
    repository.write({".gitignore": "cache", "cache/other": ""})
    assert "cache/value from another copy" in bystander("check", *GATE, "--base", ".@HEAD~", expect=1)


def test_ignored_data_of_an_earlier_run_is_named_beside_what_is_inherited(project, bystander):
    repository = project(OWN["data in the current folder"], None)
    repository.write({".gitignore": "config.json", "config.json": "2"})
    output = bystander("check", *GATE, "--base", ".@HEAD", expect=0)
    assert "config.json. If your code made that data" in output


def test_a_generated_module_excuses_nothing_unless_it_holds_the_version(project, bystander):
    for name, exit_code in (("_made", 1), ("_version", 0)):
        repository = project(Layout(f"from package.{name} import value"))
        repository.commit({"package/__init__.py": "", ".gitignore": "_made.py\n_version.py"})
        repository.write({f"package/{name}.py": "def value(): return 2"})
        bystander("check", *GATE, "--base", ".@HEAD", expect=exit_code)


def test_a_file_that_is_gone_today_excuses_nothing(project, bystander, here):
    project(Layout("def value(): return 2 - os.path.exists(f'{HERE.parent}/flag')", "flag", "{}"), 1)
    (here / "flag").unlink()
    assert "flag from another copy" in bystander("check", *GATE, "--base", ".@HEAD", expect=1)


def test_a_script_among_the_tests_that_finds_todays_code_excuses_nothing(project, bystander):
    worker = "import os, sys\nsys.path.insert(0, os.path.dirname(__file__) + '/..')\nimport tool"
    layout = Layout(runs("[sys.executable, '-S', HERE / 'worker.py']"), "tool.py", "print({})")
    project(layout, 1, 2, gate="tests/gate.py").write({"tests/worker.py": worker})
    output = bystander("check", "--gate", "tests/gate.py", "--base", ".@HEAD~", expect=1)
    assert "worker.py from another copy" in output


def test_a_helper_beside_the_gate_is_todays_on_both_sides(project, bystander):
    """So a fix may bring its helper along, and a change to the helper alone proves nothing."""
    helper = "import util\ndef value(): return util.value() - {}"
    repository = project(Layout("from helpers import value", "config.json", "{}"), 2)
    repository.commit({"config.json": "1", "training/helpers.py": helper.format(0)})
    assert "1 fixed" in bystander("control", *GATE, "--old", ".@HEAD~", "--new", ".", expect=0)
    repository.commit({"training/helpers.py": helper.format(1)})
    repository.commit({"training/helpers.py": helper.format(0)})
    assert "1 held" in bystander("control", *GATE, "--old", ".@HEAD~", "--new", ".", expect=2)
