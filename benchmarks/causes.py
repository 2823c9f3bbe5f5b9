"""How often the cause has the line of a mistake that `mutate` planted in verl or OpenRLHF."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from bystander.harness.core.commands.mutate import Fate, mutate
from bystander.harness.core.commands.planning import Selection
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
    is_an_exception: bool


def _answer(result: Result) -> Answer:
    mutant, finding = result.job.side.mutant, result.failure
    assert mutant is not None
    if finding is None or finding.cause is None:
        return Answer(False, False, False)
    lines = {line.number for line in finding.cause.stack if line.file == mutant.file}
    return Answer(bool(lines & mutant.statement_lines), finding.cause.sure, bool(finding.exception))


def findings(release: str) -> list[Result]:
    """For each mistake that is caught, what `check` would report."""
    with ExitStack() as cleanup:
        run = JobRunner("auto", None, cleanup)
        caught = mutate(resolve(release, cleanup), Selection(), SETTINGS, run).with_fate(Fate.CAUGHT)
        jobs = [each.caught_by.job for each in caught if each.caught_by]
        return run([replace(job, base=None, settings=SETTINGS) for job in jobs])


def _share(name: str, flags: list[bool], **options: float | bool) -> Row:
    return Row(name, "%", 100 * sum(flags) / len(flags), note=f"{sum(flags)} of {len(flags)}", **options)  # pyright: ignore[reportArgumentType]


def suite() -> Iterator[Row]:
    answers = [_answer(result) for release in RELEASES for result in findings(release)]
    walked = [each for each in answers if each.is_sure and not each.is_an_exception]
    raised = [each for each in answers if each.is_an_exception]
    yield _share(
        "the mistake is not on the stack", [not each.is_on_the_stack for each in answers], max_value=20
    )
    yield _share("the same, of sure causes", [not each.is_on_the_stack for each in walked], max_value=3)
    yield _share("the same, of exceptions", [not each.is_on_the_stack for each in raised])
