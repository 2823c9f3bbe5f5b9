"""`check` as pytest tests, one for each job. Each must reach its verdict alone, since xdist spreads them."""

import atexit
import os
import random
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from .cases import DEFAULT_CASES, read_corpus
from .commands.check import examine_base, save_cases, unmute_worsened
from .commands.known_entries import mark_known, review, stale_entries
from .commands.planning import Selection, examine, plan_jobs
from .engine.jobs import run_job
from .engine.records import PROFILES, Job, Result, Settings
from .errors import CannotRun
from .known import matches, read_known
from .reports import wording
from .reports.findings import finding_lines
from .resolving import resolve_all


def _globs(given: Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


def _fail(*lines: str) -> None:
    pytest.fail(wording.printable("\n".join(lines)), pytrace=False)


class LawTests:
    def __init__(
        self,
        subject: str,
        gates: Sequence[str],
        base: str | None,
        laws: Sequence[str],
        targets: Sequence[str],
        profile: str,
        seed: int | None,
        known: str | os.PathLike[str] | None,
        corpus: str | os.PathLike[str] | None,
    ) -> None:
        if profile not in PROFILES:
            raise CannotRun(f"profile must be one of {', '.join(PROFILES)}, not {profile!r}")
        cleanup = ExitStack()
        atexit.register(cleanup.close)
        subjects = resolve_all([subject] if base is None else [subject, base], cleanup, gates)
        self._examined = examine(subjects[0])
        self._selection = Selection(_globs(laws), _globs(targets))
        self._selection.validate(self._examined.contents.laws)
        self._known = read_known(None if known is None else Path(known))
        saved = read_corpus(None if corpus is None else Path(corpus))
        doubts = review(self._known, saved, [self._examined])
        old = None if base is None else examine_base(subjects[1], doubts)
        for doubt in doubts:
            warnings.warn(doubt, stacklevel=3)
        settings = Settings(random.randrange(10**6) if seed is None else seed, profile)
        self.jobs = plan_jobs(self._examined, self._selection, settings, saved, old)
        if not self.jobs:
            raise CannotRun(f"no selected law applies to {subject}")
        self._supported: dict[Job, bool] = {}

    def run(self, job: Job, seed: int | None, profile: str | None) -> None:
        settings = job.settings
        settings = replace(
            settings, seed=settings.seed if seed is None else seed, profile=profile or settings.profile
        )
        result = run_job(replace(job, settings=settings))
        if result.status == "unsupported":
            self._require_that_another_runs(result)
            pytest.skip(f"unsupported: {result.note}")
        mark_known([*self._known, *self._examined.contents.known], [result])
        if result.status == "error":
            save_cases([result], DEFAULT_CASES)
            _fail(f"could not run: {result.note}", *(finding_lines(result) if result.fails else ()))
        self._examined.learn([result])
        if problems := [
            *unmute_worsened([result], lambda jobs, *_: list(map(run_job, jobs))),
            *self._examined.not_imported(),
            *stale_entries(self._known, [result], [self._examined]),
        ]:
            _fail(*problems)
        self._conclude(result)

    def _conclude(self, result: Result) -> None:
        if result.known or result.inherited:
            pytest.xfail("the base breaks it too" if result.inherited else "known to be broken")
        lines = wording.caveats([result])
        if result.failure:
            save_cases([result], DEFAULT_CASES)
            status, seed = wording.status_of(result), result.job.settings.seed
            heading = f"{result.label} is {status} on {result.subject} ({result.backend}, seed {seed})"
            lines = [heading, *finding_lines(result), *lines]
        if result.fails:
            _fail(*lines)
        text = wording.printable("\n".join(lines))
        if result.unstable or result.left_out:
            warnings.warn(text, stacklevel=1)
        elif text:
            print(text)

    def _is_supported(self, job: Job) -> bool:
        if job not in self._supported:
            trial = replace(job, saved=(), base=None, settings=job.settings.as_a_probe())
            self._supported[job] = run_job(trial).status != "unsupported"
        return self._supported[job]

    def _require_that_another_runs(self, result: Result) -> None:
        """A suite in which all that was asked for is skipped has not passed."""
        groups = {"every law": self.jobs}
        for field, globs in (("law", self._selection.laws), ("target", self._selection.targets)):
            for glob in (glob for glob in globs if matches(getattr(result, field), glob)):
                groups[glob] = [job for job in self.jobs if matches(getattr(job.declared, field), glob)]
        for asked, jobs in groups.items():
            if not any(map(self._is_supported, jobs)):
                _fail(
                    f"nothing ran: {asked} is unsupported on {result.subject}. {result.label}: {result.note}"
                )
