"""Every command on a user's own law, in a repository with a `src` layout."""

import json
import subprocess
import sys
import zipfile
from xml.etree import ElementTree

import pytest

from bystander.harness import cli
from bystander.harness.core.engine import remote
from bystander.harness.core.files import sha256_of
from tests.conftest import replay_command

LAW = "blocks.conserved"
GATE = '''
from hypothesis import strategies as st

from bystander.harness import Gate
from mycache import BlockPool

gate = Gate()


@gate.law("blocks.conserved", {"sizes": st.lists(st.integers(1, 9), max_size=6)})
def conserved(sizes):
    """Freeing every request frees every block."""
    pool = BlockPool(64)
    for blocks in [pool.take(size) for size in sizes]:
        pool.give(blocks)
    assert pool.free == 64
'''
SOUND = """
class BlockPool:
    def __init__(self, count):
        self.blocks = list(range(count))

    @property
    def free(self):
        return len(self.blocks)

    def take(self, size):
        return [self.blocks.pop() for _ in range(size)]

    def give(self, blocks):
        self.blocks += blocks
"""
LEAKY = SOUND.replace("+= blocks", "+= blocks[:7]")
POOL = "src/mycache/__init__.py"


@pytest.fixture
def here(tmp_path):
    return tmp_path / "a repo"


@pytest.fixture
def project(new_repository, here):
    """Its third commit, on `main`, brings a leak. The work tree is on a branch from there."""
    repository = new_repository(here)
    repository.git("checkout", "--quiet", "-b", "main")
    repository.commit({POOL: SOUND, "gate.py": GATE, ".gitignore": "*.json\n"})
    repository.git("tag", "v1")
    repository.commits = [repository.commit(), repository.commit({POOL: LEAKY}), repository.commit()]
    repository.git("checkout", "--quiet", "-b", "work")
    return repository


def test_check_shows_the_values_and_a_command_that_replays(project, bystander):
    output = bystander("check", "--gate", "gate.py", "-n", 2, expect=1, AS_A_PROCESS="1")
    assert (
        "  Freeing every request frees every block.\n    sizes = [8]\n"
        "  assert pool.free == 64\n    expected: 64\n    actual:   63\n"
    ) in output
    assert "arena" not in output
    command = replay_command(output)
    assert command[3:] == [".", "--gate", "gate.py"]
    assert "actual:   63" in bystander(*command[1:], expect=1)
    assert "1 held" in bystander("replay", command[2], ".@v1", "--gate", "gate.py", expect=0)
    assert "pass --gate" in bystander("replay", command[2], expect=2)
    assert project.git("status", "--porcelain", "--ignored") == "!! .bystander/"


def test_a_worker_on_another_machine_runs_the_gate(project, report):
    (result,) = report("check", "--gate", "gate.py", "--tx", "popen", expect=1)["results"]
    assert (result["worker"], result["counterexample"]) == ("popen", {"sizes": [8]})


def test_control_and_the_merge_base(project, bystander):
    project.git("checkout", "--quiet", "main")
    project.commit({POOL: SOUND + "# mended on main too\n"})
    project.git("checkout", "--quiet", "work")
    arguments = ("control", "--gate", "gate.py", "--new", ".", "--old")
    assert "nothing was fixed: 1 still broken" in bystander(*arguments, ".@main...", expect=1)
    project.write({POOL: SOUND})
    assert "control passed: 1 fixed" in bystander(*arguments, ".@main...", expect=0)
    assert "To compare with the merge base, write .@main..." in bystander(*arguments, ".@main", expect=1)


def test_bisect(project, bystander):
    output = bystander("bisect", "--gate", "gate.py", "--law", LAW, ".@v1..HEAD", "-n", 2, expect=0)
    assert f"{LAW} broke in .@{project.commits[1]}" in output


def test_diff_compares_what_the_asserts_see(project, bystander):
    assert "identical" in bystander("diff", "--gate", "gate.py", ".@HEAD", ".", "-n", 2, expect=0)
    assert "first differing field: pool.free" in bystander("diff", "--gate", "gate.py", ".@v1", ".", expect=1)


def test_the_project_file_names_the_gate(project, bystander):
    project.write({"pyproject.toml": '[tool.bystander]\ngates = ["gate.py"]\n'})
    assert f"{LAW}   conserved   Freeing every request frees every block." in bystander("laws", expect=0)
    assert f"{LAW} is broken on ." in bystander("check", expect=1)
    project.write({"pyproject.toml": '[tool.bystander]\ngate = "gate.py"\n'})
    assert "takes only gates = " in bystander("check", expect=2)


def test_a_known_list_and_all_three_reports(project, bystander, here):
    flags = ("check", "--gate", "gate.py", "--json", "r.json", "--junit", "r.xml", "--markdown", "r.md")
    bystander(*flags, expect=1)
    (result,) = json.loads((here / "r.json").read_text())["results"]
    assert (result["law"], result["target"], result["failure"]["actual"]) == (LAW, "conserved", "63")
    assert "sizes = [8]" in ElementTree.parse(here / "r.xml").findtext("testsuite/testcase/failure")
    assert f"| `{LAW}` | **broken** |" in (here / "r.md").read_text()
    project.write({"known": f"{LAW} target=conserved\n"})
    assert "1 broken (known)" in bystander(*flags, "--known", "known", expect=0)
    assert "but it held" in bystander(*flags, ".@v1", "--known", "known", expect=1)


def test_a_wheel_that_is_not_installed(project, bystander, here):
    with zipfile.ZipFile(here / "mycache-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("mycache-1.0.data/purelib/mycache/__init__.py", SOUND)
    assert "1 held" in bystander("check", "--gate", "gate.py", "mycache-1.0-py3-none-any.whl", expect=0)


def test_a_revision_borrows_nothing_from_the_work_tree(project, bystander):
    project.write({"src/later.py": "", "gate.py": f"import later\n{GATE}"})
    output = bystander("check", "--gate", "gate.py", ".@v1", expect=2, PYTHONPATH="src")
    assert ".@v1 has no module 'later'" in output


def test_a_revision_that_the_gate_does_not_import_was_not_checked(project, bystander):
    project.write({"gate.py": GATE.replace("from mycache import BlockPool", SOUND)})
    assert "1 held" in bystander("check", "--gate", "gate.py", expect=0)
    assert "the gate imported no file of .@v1" in bystander("check", "--gate", "gate.py", ".@v1", expect=2)


def test_law_tests(project, here):
    project.write(
        {
            "test_laws.py": "from bystander.harness import law_tests\n"
            "test_now = law_tests(gate='gate.py')\n"
            "test_then = law_tests('.@v1', gate='gate.py')\n"
            "test_since_main = law_tests(gate='gate.py', base='.@main...')\n"
        }
    )
    output = subprocess.run([sys.executable, "-m", "pytest"], cwd=here, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed, 1 xfailed" in output, output
    assert f"test_now[{LAW}-torch]" in output
    assert " . --gate gate.py" in output


def test_bisect_follows_a_law_that_the_gate_knows_to_be_broken(project, bystander):
    project.write({"gate.py": f"{GATE}gate.known({LAW!r}, 'it leaks')"})
    output = bystander("bisect", "--gate", "gate.py", "--law", LAW, ".@v1..HEAD", expect=0)
    assert f"broke in .@{project.commits[1]}" in output


@pytest.mark.parametrize("file", [POOL, "gate.py"])
def test_a_worker_with_other_files_gives_no_verdict(project, here, monkeypatch, file):
    """The worker shares this disk, so this side is made to see another content."""
    monkeypatch.chdir(here)
    monkeypatch.setattr(remote, "sha256_of", lambda path: "other" if path == here / file else sha256_of(path))
    assert cli.run(["check", "--gate", "gate.py", "--tx", "popen", "--json", "r.json"]) == 2
    (result,) = json.loads((here / "r.json").read_text())["results"]
    assert result["note"] == f"the worker popen has another {here / file}"
