"""`diff`: the same all-active mixes and arena histories on two sources, compared as bytes."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from ...properties import Scope
from ...properties.arena.strategies import histories
from ...properties.planner.strategies import boundary_mixes
from ..engine.jobs import hang_seconds, process_for
from ..engine.process import SubjectProcess
from ..engine.records import PROFILES, Failure, Outcome, Settings
from ..engine.search import Finding, search
from ..errors import CannotRun, Unavailable
from ..sources.source import Source
from .check import Subject
from .control import matching_backends

# A snapshot is cheap, and a difference of one byte in rounding is rare.
_EFFORT = {"arena": 1, "planner": 3}


@dataclass
class Difference:
    """For one part on one backend. In a finding's failure, `expected` is the first source's value."""

    part: str
    backend: str
    examples: int = 0
    finding: Finding | None = None


@dataclass
class Diff:
    settings: Settings
    first: Subject
    second: Subject
    differences: list[Difference]

    @property
    def exit_code(self) -> int:
        return int(any(difference.finding for difference in self.differences))


def _fields(outcome: Outcome) -> list[tuple[str, str]]:
    """A hang's duration is left out: two sources that both hang are alike."""
    failure = outcome.failure
    ending = "it ends" if failure is None else "it hangs" if failure.kind == "hang" else failure.actual
    return [*outcome.fields, ("how the case ends", ending)]


def _first_difference(first: Outcome, second: Outcome) -> Failure | None:
    ones, others = _fields(first), _fields(second)
    for one, other in zip_longest(ones, others, fillvalue=("", "")):
        if one[0] != other[0]:
            return Failure(
                "violation", ones[-1][0], f"{ones[-1][1]} ({one[0]})", f"{others[-1][1]} ({other[0]})"
            )
        if one != other:
            return Failure("violation", one[0], one[1], other[1])
    return None


def _compare(part: str, processes: tuple[SubjectProcess, SubjectProcess], settings: Settings) -> Difference:
    backend = processes[1].backend
    difference = Difference(part, backend.name)
    features = processes[0].features[part] & processes[1].features[part]
    if processes[0].source.kind != processes[1].source.kind:
        features -= {"layout"}  # Different projects store the same tree in different sizes.

    def judge(case: Any, shrinking: bool) -> Finding | None:
        difference.examples += not shrinking
        for process in processes if part == "arena" else ():
            case = process.call("comparable", case)
        outcomes = [
            p.call("snapshot", case, features, hang_seconds=hang_seconds(p.backend, settings))
            for p in processes
        ]
        failure = _first_difference(*outcomes)
        return failure and Finding(case, failure)

    scope, effort = Scope(backend.interpreted, settings.vocab_sizes), PROFILES[settings.profile]
    difference.finding = search(
        histories(scope, refusals=0, reloads=0) if part == "arena" else boundary_mixes(scope),
        judge,
        seed=f"{settings.seed} {part} {backend.name}",
        examples=effort.interpreted_examples // 2 if backend.interpreted else effort.examples * _EFFORT[part],
        shrink_seconds=effort.shrink_seconds,
    )
    return difference


def diff(first: Source, second: Source, settings: Settings) -> Diff:
    found = Diff(settings, Subject(first), Subject(second), [])
    for part in _EFFORT:
        for a, b in matching_backends(first, second, part):
            if not settings.allows(b):
                continue
            try:
                processes = (process_for(first, a), process_for(second, b))
            except Unavailable as reason:
                found.first.backends[a.name] = found.second.backends[b.name] = str(reason)
                continue
            if all(part in process.features for process in processes):
                found.differences.append(_compare(part, processes, settings))
                for subject, process in zip((found.first, found.second), processes, strict=True):
                    subject.backends[process.backend.name] = None
                    subject.files.update(process.call("files"))
    if not found.differences:
        raise CannotRun(f"{first.name} and {second.name} have no arena or planner in common to compare")
    return found
