"""The pytest plugin. pytest loads it into every session, so at import it loads nothing more."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import pytest

from .core.errors import CannotRun

if TYPE_CHECKING:
    from .core.engine.records import Job

File = str | os.PathLike[str]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("bystander")
    group.addoption("--bystander-seed", type=int, help="seed for the laws, in place of the one in the test")
    group.addoption(
        "--bystander-profile", choices=("quick", "ci", "deep"), help="how many examples a law gets"
    )


def law_tests(
    subject: str = "builtin",
    *,
    laws: Sequence[str] = (),
    profile: str = "ci",
    seed: int | None = None,
    known: File | None = None,
    corpus: File | None = None,
    gate: File | Sequence[File] = (),
    targets: Sequence[str] = (),
    base: str | None = None,
) -> Callable[..., None]:
    """A test for each law and backend: `test_laws = law_tests(gate="gate.py")`.

    The arguments are those of `bystander check`. With `gate`, the subject is the current folder unless you
    name another. A known or inherited broken law is an expected failure, and an unsupported one is skipped.
    Without `seed`, each run draws one, which a failure reports.
    """
    from .core.law_tests import LawTests

    gates = [os.fspath(file) for file in ([gate] if isinstance(gate, str | os.PathLike) else gate)]
    name = "." if gates and subject == "builtin" else subject
    try:
        tests = LawTests(name, gates, base, laws, targets, profile, seed, known, corpus)
    except CannotRun as error:
        raise error.with_traceback(None) from None  # The harness's own frames would bury the cause.

    @pytest.mark.parametrize("job", tests.jobs, ids=lambda job: f"{job.declared.label}-{job.side.backend}")
    def test_law(job: "Job", pytestconfig: pytest.Config) -> None:
        tests.run(
            job, **{name: pytestconfig.getoption(f"bystander_{name}", None) for name in ("seed", "profile")}
        )

    return test_law
