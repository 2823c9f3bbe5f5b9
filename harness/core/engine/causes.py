"""Gives findings their causes. That never changes a verdict: whatever goes wrong here, the finding stands."""

import linecache
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

from ....properties.kit.finding import Cause, Finding, Line, Way
from ..errors import CannotRun, Unavailable, Unsupported
from .records import Job
from .target_process import TargetProcess

_FRAME = re.compile(r"(.+):(\d+) in (.+)")
_MAX_OUTPUTS = 4


def _of_an_exception(finding: Finding) -> Cause | None:
    """A guess, since an exception often only reports a mistake that was made before it."""
    frames = filter(None, map(_FRAME.fullmatch, finding.where))
    stack = tuple(Line(frame[1], int(frame[2]), frame[3]) for frame in frames)
    if not stack:
        return None
    linecache.checkcache(stack[-1].file)
    source = linecache.getline(stack[-1].file, stack[-1].number).strip()
    return Cause(stack, f"{finding.exception} is raised", sure=False, source=source)


def with_causes(
    findings: Sequence[Finding], job: Job, case: str, subject: TargetProcess, limit_seconds: float
) -> list[Finding]:
    """In a process of its own, which the search never sees."""
    causes: dict[str, Cause] = {}
    outputs = [each.output for each in findings if not each.way.gives_no_answer and not each.refusal]
    if outputs and subject.opened.has_causes and limit_seconds > 0:
        with (
            suppress(CannotRun, Unsupported, Unavailable),
            closing(TargetProcess(job.side, job.declared)) as fresh,
        ):
            causes = fresh.target(limit_seconds).causes(case, outputs[:_MAX_OUTPUTS])
    return [
        replace(each, cause=_of_an_exception(each) if each.way is Way.EXCEPTION else causes.get(each.output))
        for each in findings
    ]
