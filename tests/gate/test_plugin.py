"""The laws inside a user's own suite."""

import subprocess
import sys


def run_pytest(here, *arguments):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--bystander-profile=quick",
        "--bystander-seed=3",
        *arguments,
    ]
    return subprocess.run(command, cwd=here, capture_output=True, text=True)


def test_the_worked_adapter_keeps_the_laws(own_store, here):
    own_store()
    done = run_pytest(here)
    assert "11 passed, 8 skipped" in done.stdout, done.stdout


def test_a_fault_fails_the_suite_unless_it_is_known(own_store, here):
    own_store("(s[0] - length, s[1])", "s")
    (here / "known").write_text("arena.layout-matches-oracle\ntree.order-free")
    (here / "test_laws.py").write_text(
        "from bystander.harness import law_tests\n"
        "laws = ['*extents*', '*layout*', 'tree.order-free']\n"
        "test_laws = law_tests('store_adapter:Subject', laws=laws, known='known')"
    )
    output = run_pytest(here).stdout
    assert "2 failed, 1 xfailed" in output, output
    assert "arena.extents-in-bounds is broken on store_adapter:Subject (adapter, seed 3)" in output
    assert "replay: bystander replay .bystander/cases/" in output
    assert "tree.order-free is listed as known" in output
