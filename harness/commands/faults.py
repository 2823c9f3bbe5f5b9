"""`faults`: plants each fault in a copy of our code, and sees which laws catch it."""

import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from ...properties import LAWS, Law
from ..engine.records import Job, Settings
from ..errors import CannotRun
from ..faults.fault import Fault
from ..sources.source import resolve
from .check import Runner, built_in_known, plan_jobs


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
    laws: Sequence[Law] | None,
    settings: Settings,
    seeds: int,
    run: Runner,
    cleanup: ExitStack,
) -> list[Catch]:
    """Without `laws`, a fault counts as caught only by the law that it is meant to break."""
    catches = {f"fault:{fault.name}": Catch(fault, seeds) for fault in faults}
    jobs: list[Job] = []
    for name, catch in catches.items():
        source = resolve(name, cleanup)
        known = {(entry.law, entry.backend) for entry in built_in_known(source)}
        for seed in range(settings.seed, settings.seed + seeds):
            planned = plan_jobs(
                source, laws or [LAWS[catch.fault.law]], replace(settings, seed=seed, shrink=False)
            )
            own = (job for job in planned if job.backend.name == catch.fault.backend)
            jobs += [job for job in own if (job.law, job.backend.name) not in known]
    for job, answer in zip(jobs, run(jobs), strict=True):
        catch, result = catches[job.source.name], answer.result
        if result.status == "error":
            raise CannotRun(f"{job.name}: {result.note}")
        if answer.unavailable:
            catch.unavailable = result.note
        elif result.status == "broken":
            catch.seconds_by_law.setdefault(job.law, {})[job.settings.seed] = result.seconds
    if all(catch.unavailable for catch in catches.values()):
        raise CannotRun(f"no selected fault can run here: {next(iter(catches.values())).unavailable}")
    return list(catches.values())
