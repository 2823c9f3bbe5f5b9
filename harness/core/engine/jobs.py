"""Runs one job, and turns whatever stops it into its result."""

import time
from contextlib import closing
from copy import deepcopy
from dataclasses import replace

from ..errors import CannotRun, Lacking, Unavailable, Unsupported
from .case_verdicts import DiffJudge, Judge, LawJudge
from .records import Job, Result
from .search import OnFinding, Search


def _search(job: Job, judge: Judge, on_finding: OnFinding) -> Result:
    if missing := judge.subject.opened.missing_features:
        return Result(
            job, "unsupported", note=f"needs the feature {', '.join(sorted(missing))}", obstacle="feature"
        )
    result, start = Result(job, "held"), time.monotonic()
    Search(job, judge, result, on_finding).run()
    result.seconds = round(time.monotonic() - start, 3)
    result.base_note, result.footprint = judge.base_note, judge.subject.footprint()
    result.base_footprint = judge.base_footprint()
    return result


def run_job(job: Job, on_finding: OnFinding = lambda result: None) -> Result:
    """An error takes nothing from the findings that were confirmed before it."""
    so_far = Result(job, "error")

    def keep(result: Result) -> None:
        nonlocal so_far
        so_far = deepcopy(result)
        on_finding(result)

    try:
        with closing(LawJudge(job) if job.declared.law else DiffJudge(job)) as judge:
            return _search(job, judge, keep)
    except Unavailable as reason:
        return Result(job, "unsupported", note=str(reason), obstacle="machine")
    except Unsupported as reason:
        return Result(job, "unsupported", note=str(reason))
    except CannotRun as error:
        obstacle = "lacking" if isinstance(error, Lacking) else None
        return replace(so_far, job=job, status="error", note=str(error), obstacle=obstacle)
