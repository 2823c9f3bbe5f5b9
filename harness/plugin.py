"""The pytest plugin. pytest loads it into every session, so at import it loads nothing more."""

import atexit
import os
import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest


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
    known: str | os.PathLike[str] | None = None,
    corpus: str | os.PathLike[str] | None = None,
) -> Callable[..., None]:
    """A test for each law and backend: `test_laws = law_tests("my.module:factory")`.

    The arguments are those of `bystander check`. A known broken law is an expected failure, and an
    unsupported one is skipped. Without `seed`, each run draws one, which a failure reports.
    """
    from .cases import DEFAULT_CASES, read_corpus, save_case
    from .commands.check import built_in_known, plan_jobs, select_laws
    from .engine.jobs import run_job
    from .engine.records import PROFILES, Settings
    from .errors import CannotRun
    from .known import apply_known, read_known
    from .reports.wording import finding_lines, printable
    from .sources.source import resolve

    if profile not in PROFILES:
        raise CannotRun(f"profile must be one of {', '.join(PROFILES)}, not {profile!r}")
    cleanup = ExitStack()
    atexit.register(cleanup.close)
    source = resolve(subject, cleanup)
    entries = [*read_known(None if known is None else Path(known)), *built_in_known(source)]
    settings = Settings(random.randrange(10**6) if seed is None else seed, profile)
    selected = select_laws([laws] if isinstance(laws, str) else laws)
    jobs = plan_jobs(source, selected, settings, read_corpus(None if corpus is None else Path(corpus)))
    if not jobs:
        raise CannotRun(f"no selected law applies to {subject}")

    @pytest.mark.parametrize("job", jobs, ids=lambda job: f"{job.law}-{job.backend.name}")
    def test_law(job: Any, pytestconfig: pytest.Config) -> None:
        options = {name: pytestconfig.getoption(f"bystander_{name}", None) for name in ("seed", "profile")}
        chosen = replace(
            job.settings, **{name: value for name, value in options.items() if value is not None}
        )
        result = run_job(replace(job, settings=chosen)).result
        # One test sees one backend, so it can call an entry stale only if the entry can mean no other.
        alone = sum(other.law == job.law for other in jobs) == 1
        stale = apply_known([entry for entry in entries if entry.backend or alone], [result])
        apply_known(entries, [result])
        if result.status == "unsupported":
            pytest.skip(f"unsupported: {result.note}")
        if result.known:
            pytest.xfail("known to be broken")
        if result.status == "broken":
            save_case(result, DEFAULT_CASES)
            heading = f"{job.law} is broken on {subject} ({job.backend.name}, seed {chosen.seed})"
            pytest.fail(printable("\n".join([heading, *finding_lines(result)])), pytrace=False)
        if result.status == "error" or stale:
            pytest.fail(printable(stale[0] if stale else f"could not run: {result.note}"), pytrace=False)

    return test_law
