"""`control`: shows that a law is red on the old source and green on the new one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ...properties import Law
from ..cases import SavedCase, save_case
from ..engine.records import Job, Result, Settings
from ..errors import CannotRun
from ..sources.source import Source
from ..subjects.kinds import Backend
from .check import Runner, Subject, describe, plan_jobs

Verdict = Literal["fixed", "still broken", "regressed", "held", "unsupported", "no proof", "error"]

_VERDICTS: dict[tuple[str, str], Verdict] = {
    ("broken", "held"): "fixed",
    ("broken", "broken"): "still broken",
    ("held", "broken"): "regressed",
    ("held", "held"): "held",
}


@dataclass
class Comparison:
    old: Result
    new: Result

    @property
    def verdict(self) -> Verdict:
        statuses = (self.old.status, self.new.status)
        return "error" if "error" in statuses else _VERDICTS.get(statuses, "unsupported")


@dataclass
class Control:
    settings: Settings
    old: Subject
    new: Subject
    comparisons: list[Comparison]


def exit_code(verdicts: Iterable[Verdict]) -> int:
    seen = set(verdicts)
    if "error" in seen or seen <= {"unsupported"}:
        return 2
    return 0 if "fixed" in seen and "regressed" not in seen else 1


def matching_backends(old: Source, new: Source, part: str) -> list[tuple[Backend, Backend]]:
    """Backends of the same name, or failing that the first of each."""
    olds, news = ([b for b in source.traits.backends if part in b.parts] for source in (old, new))
    return [(a, b) for a in olds for b in news if a.name == b.name] or list(
        zip(olds[:1], news[:1], strict=False)
    )


def _paired_jobs(
    old: Source, new: Source, laws: Sequence[Law], settings: Settings, corpus: Sequence[SavedCase]
) -> list[Job]:
    """Each job on the old source, followed by its counterpart on the new one."""
    jobs = []
    for law in laws:
        olds, news = ({job.backend: job for job in plan_jobs(s, [law], settings, corpus)} for s in (old, new))
        for a, b in matching_backends(old, new, law.part):
            jobs += [olds[a], news[b]] if a in olds and b in news else []
    return jobs


def control(
    old: Source,
    new: Source,
    laws: Sequence[Law],
    settings: Settings,
    run: Runner,
    corpus: Sequence[SavedCase],
    cases: Path,
) -> Control:
    jobs = _paired_jobs(old, new, laws, settings, corpus)
    if not jobs:
        raise CannotRun(f"no selected law applies to both {old.name} and {new.name}")
    answers = run(jobs)
    results = [answer.result for answer in answers]
    # A search that finds nothing proves little, so what one side broke on is put to the other.
    second_looks = {
        index: replace(
            job, settings=replace(settings, search=False), first=(results[index ^ 1].counterexample,)
        )
        for index, job in enumerate(jobs)
        if (results[index].status, results[index ^ 1].status) == ("held", "broken")
    }
    for index, answer in zip(second_looks, run(list(second_looks.values())), strict=True):
        examples = results[index].examples + answer.result.examples
        results[index] = replace(
            results[index] if answer.result.status == "held" else answer.result, examples=examples
        )
    for result in results:
        if result.status == "broken":
            save_case(result, cases)
    pairs = [Comparison(*results[index : index + 2]) for index in range(0, len(results), 2)]
    shown: list[Comparison] = []
    for law in laws:
        own = [pair for pair in pairs if pair.old.law == law.id]
        shown += [pair for pair in own if pair.verdict != "unsupported"] or own[:1]
    return Control(settings, describe(old, answers[::2]), describe(new, answers[1::2]), shown)
