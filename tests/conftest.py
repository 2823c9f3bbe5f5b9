"""Fixtures for tests that drive the command line as a user would."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def here(tmp_path):
    """An empty working folder, with a space in its name."""
    (folder := tmp_path / "my work").mkdir()
    return folder


@pytest.fixture
def bystander(here, request):
    """Runs the command in `here`, and insists on an exit code and on no traceback.

    The seed is fixed, and a GPU is hidden unless a test names that backend, so results are alike everywhere.
    """

    def run(*arguments, expect, **environment):
        if arguments[0] not in ("laws", "replay") and "--seed" not in arguments:
            arguments += ("--seed", 1)
        # Workers each load torch, which is most of a small run's time. Only the long searches gain by them.
        chosen = any(str(argument).startswith(("-n", "--tx")) for argument in arguments)
        if arguments[0] in ("check", "control", "faults") and not chosen:
            arguments += ("-n", "auto" if request.node.get_closest_marker("download") else 0)
        if "cuda" not in arguments:
            environment["CUDA_VISIBLE_DEVICES"] = ""
        command = [sys.executable, "-P", "-m", "bystander.harness", *map(str, arguments)]
        done = subprocess.run(
            command, cwd=here, env=os.environ | environment, capture_output=True, text=True, timeout=900
        )
        output = done.stdout + done.stderr
        assert done.returncode == expect, output
        assert "Traceback" not in output, output
        return output

    return run


@pytest.fixture
def report(bystander, here):
    """Runs the command with --json, and returns the report."""

    def run(*arguments, **options):
        bystander(*arguments, "--json", "report.json", **options)
        return json.loads((here / "report.json").read_text())

    return run


class Repository:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.git("init", "--quiet")

    def git(self, *arguments):
        identity = [
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            "-c",
            "commit.gpgsign=false",
        ]
        return subprocess.check_output(["git", *identity, *arguments], cwd=self.folder, text=True).strip()

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def copy_in(self, package):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(package, self.folder / Path(package).name, dirs_exist_ok=True, ignore=ignore)

    def commit(self, files=None):
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", "change")
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def repository(here):
    return Repository(here / "a repo")


@pytest.fixture
def own_store(here):
    """The worked adapter, copied into `here`. Called with a text edit, it returns the subject's name."""

    def copy(old="", new="", folder="."):
        target = shutil.copytree(ROOT / "examples/own_store", here / folder, dirs_exist_ok=True)
        text = (target / "dense_store.py").read_text()
        assert old in text
        (target / "dense_store.py").write_text(text.replace(old, new, 1))
        return f"{folder}/store_adapter.py:Subject"

    return copy
