"""Fixtures for `control --tests`, which runs a user's own tests on the old source and the new."""

import pytest

from bystander.harness.core.commands.control_tests import control_tests


@pytest.fixture
def trials(repository, here, cleanup, monkeypatch):
    monkeypatch.chdir(here)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(tests="a repo/tests", old="a repo@HEAD", new="a repo", seconds=60, **options):
        paths = [tests] if isinstance(tests, str) else tests
        return control_tests(old, new, paths, seconds, cleanup, **options)

    return run


@pytest.fixture
def verdicts(trials):
    """Each test's verdict, by the last part of its id."""

    def run(*arguments, **options):
        found = trials(*arguments, **options).trials
        return {trial.test.rpartition("::")[2]: trial.verdict for trial in found}

    return run
