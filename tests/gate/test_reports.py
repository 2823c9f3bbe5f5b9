"""Where reports go, and what their readers require."""

import re
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

import pytest

GATE = """
@gate.law("holds", {}, name="a")
def holds():
    assert 1 == 1

gate.law("errs", {}, name="b")(lambda: missing)

@gate.law("breaks", {})
def breaks():
    assert 1 == 2

@gate.law("skips", {})
def skips():
    raise Unsupported("not here")
"""


def test_markdown_is_added_to_a_jobs_summary_and_replaces_any_other_file(write, bystander, here, monkeypatch):
    write(gate=GATE)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(here / "summary"))
    for name, kept in (("summary", True), ("other", False)):
        (here / name).write_text("an earlier command")
        bystander("check", "--gate", "gate.py", "--law", "holds", "--markdown", name, expect=0)
        assert (
            (here / name)
            .read_text()
            .startswith("an earlier command\n## bystander" if kept else "## bystander")
        )


def test_junit_has_only_what_jenkins_allows(write, bystander, here):
    write(gate=GATE)
    bystander("check", "--gate", "gate.py", "--junit", "r.xml", expect=2)
    root = ElementTree.parse(here / "r.xml").getroot()
    assert root.attrib == {"name": "bystander", "tests": "4", "failures": "1", "errors": "1"}
    assert root.find("testsuite").get("skipped") == "1"
    assert "NameError" in root.findtext("testsuite/testcase/error")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_report_that_cannot_be_written_loses_no_finding(write, bystander, here):
    write(gate=GATE)
    flags = ("--law", "breaks", "--json", "/dev/full", "--markdown", "r.md")
    output = bystander("check", "--gate", "gate.py", *flags, expect=2)
    assert "assert 1 == 2" in output
    assert "cannot write /dev/full: No space left" in output
    assert "assert 1 == 2" in (here / "r.md").read_text()


def test_version_and_help(bystander):
    assert bystander("--version", expect=0) == f"bystander {version('bystander')}\n"
    assert "--base SUBJECT" in bystander("check", "--help", expect=0)


def test_the_built_in_gates_are_listed(bystander):
    assert "accelerated/__init__.py" in bystander("gates", expect=0)
    assert "Did you mean nemo?" in bystander("gates", "nemmo", expect=2)


def test_junits_class_name_survives_jenkins_cut_at_the_last_dot(write, bystander, here):
    write({"kit-0.9.1/mine.py": ""}, gate=GATE)
    bystander("check", "kit-0.9.1", "--gate", "gate.py", "--law", "holds", "--junit", "r.xml", expect=0)
    assert ElementTree.parse(here / "r.xml").find(".//testcase").get("classname") == "bystander.kit-0_9_1"


def test_no_line_is_a_command_to_a_ci_system(write, bystander):
    gate = r"""
    @gate.law("::error::id", {})
    def breaks():
        assert 1 == 2, "::error::a\n  ::stop-commands::b\n##[error]c and ##vso[task.complete]"
    """
    write(gate=gate)
    output = bystander("check", "--gate", "gate.py", expect=1)
    assert r":\:stop-commands::b" in output
    assert not re.search(r"^\s*::|##\w*\[", output, re.MULTILINE)


@pytest.mark.parametrize("text", ["tool = 3", "tool.bystander = 3"])
def test_a_project_file_of_the_wrong_shape_is_named(write, bystander, text):
    write({"pyproject.toml": text})
    assert re.search("in pyproject.toml .*, not 3", bystander("check", expect=2))
