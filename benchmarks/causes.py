"""How long a cause takes, and how often it has the line of a mistake planted in verl or OpenRLHF."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple
from unittest.mock import patch

from bystander.harness.core.commands.mutate import Fate, mutate
from bystander.harness.core.commands.planning import Selection, examine, plan_jobs
from bystander.harness.core.engine import search
from bystander.harness.core.engine.causes import with_causes
from bystander.harness.core.engine.records import Result, Settings
from bystander.harness.core.job_runner import JobRunner
from bystander.harness.core.resolving import resolve

from .frame import Row

RELEASES = ("verl==0.9.1", "openrlhf==0.11.2")
# Only the mistakes that are caught matter here, so none gets a long search.
SETTINGS = Settings(seed=0, examples=8, large=False)


class Answer(NamedTuple):
    is_on_the_stack: bool
    is_sure: bool


def _answer(result: Result) -> Answer:
    mutant, finding = result.job.side.mutant, result.failure
    assert mutant is not None
    if finding is None or finding.cause is None:
        return Answer(False, False)
    lines = {line.number for line in finding.cause.stack if line.file == mutant.file}
    return Answer(bool(lines & mutant.statement_lines), finding.cause.sure)


def findings(release: str) -> list[Result]:
    """For each mistake that is caught, what `check` would report."""
    with ExitStack() as cleanup:
        run = JobRunner("auto", None, cleanup)
        caught = mutate(resolve(release, cleanup), Selection(), SETTINGS, run).with_fate(Fate.CAUGHT)
        jobs = [each.caught_by.job for each in caught if each.caught_by]
        return run([replace(job, base=None, settings=SETTINGS) for job in jobs])


def _time_row(name: str, release: str, targets: list[str], max_seconds: float) -> Row:
    seconds: list[float] = []

    def timed(*arguments: Any) -> Any:
        start, explained = time.perf_counter(), with_causes(*arguments)
        seconds.append(time.perf_counter() - start)
        return explained

    with ExitStack() as cleanup, patch.object(search, "with_causes", timed):
        jobs = plan_jobs(examine(resolve(release, cleanup)), Selection(targets=targets), SETTINGS)
        JobRunner("auto", None, cleanup)(jobs)
    return Row(name, "s", max(seconds), max_value=max_seconds, note=f"the slowest of {len(seconds)}")


def time_rows() -> Iterator[Row]:
    yield _time_row("a cause in a function", RELEASES[0], ["agg_loss.*", "compute_*"], 2)
    models = ["jamba.packed", "jamba.cached", "wav2vec2.right"]
    yield _time_row("a cause in a tiny model", "transformers==5.27.1", models, 10)


def _share(name: str, flags: list[bool], max_value: float) -> Row:
    note = f"{sum(flags)} of {len(flags)}"
    return Row(name, "%", 100 * sum(flags) / len(flags), max_value=max_value, note=note)


def suite() -> Iterator[Row]:
    yield from time_rows()
    answers = [_answer(result) for release in RELEASES for result in findings(release)]
    missed = [not each.is_on_the_stack for each in answers]
    yield _share("the mistake is not on the stack", missed, max_value=20)
    sure = [not each.is_on_the_stack for each in answers if each.is_sure]
    yield _share("the same, of sure causes", sure, max_value=3)
