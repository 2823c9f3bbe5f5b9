"""Fixtures for tests that drive the command line as a user would."""

import io
import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import pytest

from bystander.harness import cli
from bystander.harness.core.engine.codec import decode
from bystander.harness.core.engine.inside.draws import Draws
from bystander.harness.core.engine.jobs import run_job
from bystander.properties import LAWS, Scope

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


def run_in_this_process(arguments, folder):
    with chdir(folder), redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        return cli.run(arguments), out.getvalue() + err.getvalue()


def replay_command(output):
    """The words of the first one that a report gives. It may go on over several lines."""
    return shlex.split(output.partition("replay: ")[2].replace("\\\n", "").splitlines()[0])


def run_as_a_process(arguments, folder, environment):
    hidden = {} if "cuda" in arguments else {"CUDA_VISIBLE_DEVICES": ""}
    if "PYTHONPATH" in environment and "PYTHONPATH" in os.environ:  # bystander itself may be found there.
        environment["PYTHONPATH"] += os.pathsep + os.environ["PYTHONPATH"]
    command = [sys.executable, "-P", "-m", "bystander.harness", *arguments]
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | hidden | environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    return done.returncode, done.stdout + done.stderr


@pytest.fixture
def bystander(here):
    """Runs the command in `here`, and insists on an exit code and on no traceback.

    The seed is fixed, and a GPU is hidden unless a test names that backend, so results are alike everywhere.
    Loading torch is most of a small run's time. So the command runs in this process and shares its servers,
    unless there is a GPU to hide, or a test passes environment variables.
    """

    def run(*arguments, expect, **environment):
        arguments = list(map(str, arguments))
        if (
            arguments[0] in ("check", "control", "diff", "bisect", "faults", "model")
            and "--seed" not in arguments
        ):
            arguments[1:1] = ["--seed", "1"]
        if environment or shutil.which("nvidia-smi"):
            code, output = run_as_a_process(arguments, here, environment)
        else:
            code, output = run_in_this_process(arguments, here)
        assert code == expect, output
        assert "Traceback" not in output, output
        return output

    return run


@pytest.fixture
def serially():
    """Runs jobs, for tests that call a command's function."""
    return lambda jobs, *on_finding: [run_job(job, *on_finding) for job in jobs]


@pytest.fixture(scope="session")
def drawn():
    """The cases that a family's strategy gives, as the search draws them."""

    def draw(law, count=200, scope=Scope(), seed="0"):  # noqa: B008
        class Enough(BaseException):
            pass

        def take(round, text):
            cases.append(decode(LAWS[law].case_type, text))
            if len(cases) == count:
                raise Enough

        cases = []
        with suppress(Enough):
            Draws(LAWS[law].strategy(scope), seed, count, aimed=True).each(take)
        return cases

    return draw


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
def new_repository():
    return Repository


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
