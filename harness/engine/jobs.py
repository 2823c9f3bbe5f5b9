"""Runs one job: saved cases first, then the search."""

import atexit
import math
import time
from collections import Counter
from typing import Any

from ...properties import LAWS, Law, Scope
from ...properties.law import Deferral
from ..cases import decode, encode
from ..errors import CannotRun, Unavailable
from ..sources.source import Source
from ..subjects.kinds import Backend
from .process import SubjectProcess
from .records import PROFILES, Answer, Job, Outcome, Result, Settings
from .search import Finding, search

_MAX_PROCESSES = 6
# Every hanging candidate costs its whole time limit, so shrinking uses a part of it and confirms at the end.
_SHRINKING_SHARE = 1 / 12

_processes: dict[tuple[Source, Backend], SubjectProcess | CannotRun | Unavailable] = {}


def process_for(source: Source, backend: Backend) -> SubjectProcess:
    """Processes, and failures to start one, are kept for the next job. The longest unused makes way."""
    try:
        process = _processes.pop((source, backend), None) or SubjectProcess(source, backend)
    except (CannotRun, Unavailable) as error:
        process = error
    _processes[source, backend] = process
    if len(_processes) > _MAX_PROCESSES:
        oldest = _processes.pop(next(iter(_processes)))
        if isinstance(oldest, SubjectProcess):
            oldest.close()
    if isinstance(process, Exception):
        raise process
    return process


@atexit.register
def _close_processes() -> None:
    for process in _processes.values():
        if isinstance(process, SubjectProcess):
            process.close()


def hang_seconds(backend: Backend, settings: Settings) -> float:
    # A step at a real vocabulary size takes NeMo's Torch path seconds.
    scale = max(1, max(settings.vocab_sizes, default=0) // 10_000)
    return settings.hang_seconds or backend.hang_seconds * scale


def _hung(outcome: Outcome) -> bool:
    return outcome.failure is not None and outcome.failure.kind == "hang"


class _Judge:
    def __init__(self, job: Job, process: SubjectProcess, result: Result) -> None:
        self._law = LAWS[job.law]
        self._process = process
        self._result = result
        self._hang_seconds = hang_seconds(job.backend, job.settings)
        self._deferred: list[Deferral] = []
        self.reached: Counter[str] = Counter()
        self.first: Finding | None = None

    def _check(self, law: Law, case: Any, shrinking: bool) -> Outcome:
        limit = self._hang_seconds * (_SHRINKING_SHARE if shrinking else 1)
        outcome = self._process.call("check", law.id, case, hang_seconds=limit)
        if outcome.failure and outcome.failure.kind == "exception" and self._process.backend.name == "cuda":
            self._process.close()  # A CUDA error sticks to its process.
        if shrinking and self.first and self.first.failure.kind != "hang" and _hung(outcome):
            return Outcome()  # It may only be slow, and a wrong value is the clearer finding.
        return outcome

    def _owner_is_broken(self, deferral: Deferral, case: Any, shrinking: bool) -> bool:
        owner = LAWS[deferral.owner]
        if deferral.without(case) == case or owner.needs - self._process.features[owner.part]:
            return False
        return self._check(owner, deferral.alone(case), shrinking).failure is not None

    def __call__(self, case: Any, shrinking: bool) -> Finding | None:
        for deferral in self._deferred:
            case = deferral.without(case)
        outcome = self._check(self._law, case, shrinking)
        for deferral in self._law.deferrals:
            if outcome.failure and self._owner_is_broken(deferral, case, shrinking):
                self._deferred.append(deferral)
                case = deferral.without(case)
                outcome = self._check(self._law, case, shrinking)
        if not shrinking:
            self._result.examples += 1
            self.reached.update(outcome.marks)
        finding = outcome.failure and Finding(case, outcome.failure)
        self.first = self.first or finding
        return finding

    def confirmed(self, finding: Finding) -> Finding:
        """A hang seen under the shorter limit counts only if it outlasts the full one."""
        if finding.failure.kind != "hang" or self.first is None or finding is self.first:
            return finding
        failure = self._check(self._law, finding.case, shrinking=False).failure
        return Finding(finding.case, failure) if failure else self.first

    def note(self) -> str | None:
        return "; ".join(f"without {d.steps}, which break {d.owner}" for d in self._deferred) or None


def _find(job: Job, judge: _Judge) -> Finding | None:
    law, settings = LAWS[job.law], job.settings
    for data in job.first:
        if finding := judge(decode(law.case_type, data), False):
            return finding
    if not settings.search:
        return None
    effort, frugal = PROFILES[settings.profile], job.backend.interpreted
    examples = effort.interpreted_examples if frugal else effort.examples
    finding = search(
        law.strategy(Scope(frugal, settings.vocab_sizes)),
        judge,
        seed=f"{settings.seed} {law.id} {job.backend.name}",
        examples=math.ceil(examples * law.effort * job.backend.share),
        shrink_seconds=effort.shrink_seconds if settings.shrink else 0,
    )
    return finding and judge.confirmed(finding)


def run_job(job: Job) -> Answer:
    law, result = LAWS[job.law], Result(job.source.name, job.law, job.backend.name, "unsupported")
    try:
        process = process_for(job.source, job.backend)
        if law.part not in process.features:
            result.note = f"the subject has no {law.part}"
        elif missing := law.needs - process.features[law.part]:
            result.note = f"needs the feature {', '.join(sorted(missing))}"
        else:
            judge, start = _Judge(job, process, result), time.monotonic()
            finding = _find(job, judge)
            result.seconds, result.reached = round(time.monotonic() - start, 3), dict(judge.reached)
            result.status, result.note = "broken" if finding else "held", None if finding else judge.note()
            if finding:
                result.failure, result.counterexample = finding.failure, encode(finding.case)
        files = process.call("files")
        return Answer(result, files=files if isinstance(files, dict) else {})
    except Unavailable as reason:
        result.note = str(reason)
        return Answer(result, unavailable=True)
    except CannotRun as error:
        result.status, result.note = "error", str(error)
        return Answer(result)
