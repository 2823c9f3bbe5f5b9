"""`faults`: plants each fault in a copy of our code, and sees which laws catch it."""

import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from ...table import Fault
from ..engine.records import Job, Settings
from ..engine.workers import RunJobs
from ..errors import CannotRun
from ..resolving import resolve
from .planning import Selection, examine, plan_jobs


@dataclass
class Catch:
    fault: Fault
    seeds: int
    seconds_by_law: dict[str, dict[int, float]] = field(default_factory=dict)
    """For each law, the time that it took on each seed on which it caught the fault."""
    unavailable: str | None = None

    @property
    def seconds(self) -> list[float]:
        """The time of the fastest law, on each seed on which any caught the fault."""
        seeds = {seed for by_seed in self.seconds_by_law.values() for seed in by_seed}
        return [
            min(by_seed.get(seed, float("inf")) for by_seed in self.seconds_by_law.values()) for seed in seeds
        ]

    @property
    def median_seconds(self) -> float | None:
        return statistics.median(self.seconds) if self.seconds else None

    @property
    def missed(self) -> bool:
        return not self.unavailable and len(self.seconds) < self.seeds


def hunt(
    faults: Sequence[Fault],
    laws: Sequence[str],
    settings: Settings,
    seeds: int,
    run: RunJobs,
    cleanup: ExitStack,
) -> list[Catch]:
    """Without `laws`, which are globs, a fault counts as caught only by the law that it is meant to break."""
    sound = examine(resolve("builtin", cleanup))
    Selection(laws).validate(sound.contents.laws)
    catches = {f"fault:{fault.name}": Catch(fault, seeds) for fault in faults}
    jobs: list[Job] = []
    for name, catch in catches.items():
        planted = replace(sound, subject=resolve(name, cleanup))
        selection = Selection(laws or [catch.fault.law], backends=[catch.fault.backend])
        for seed in range(settings.seed, settings.seed + seeds):
            for job in plan_jobs(planted, selection, replace(settings, seed=seed, shrink=False)):
                place = (name, job.declared.target, job.declared.law, job.side.backend)
                if not any(entry.covers(*place) for entry in sound.contents.known):
                    jobs.append(job)
    results = run(jobs)
    for result in results:
        if result.status == "error":
            raise CannotRun(f"{result.label} on {result.subject} ({result.backend}): {result.note}")
        if result.status == "broken":
            seconds = catches[result.subject].seconds_by_law.setdefault(result.law, {})
            seconds[result.job.settings.seed] = result.seconds
    for name, catch in catches.items():
        own = [result for result in results if result.subject == name]
        if own and not any(result.ran for result in own):
            catch.unavailable = own[0].note
    if all(catch.unavailable for catch in catches.values()):
        raise CannotRun(f"no selected fault can run here: {next(iter(catches.values())).unavailable}")
    return list(catches.values())
