"""Runs one job, and turns whatever stops it into its result."""

import time
from contextlib import closing

from ..errors import CannotRun, Lacking, Unavailable, Unsupported
from .judges import DiffJudge, Judge, LawJudge
from .records import Job, Result
from .search import Search


def _search(job: Job, judge: Judge) -> Result:
    if missing := judge.bench.opened.missing_features:
        return Result(
            job, "unsupported", note=f"needs the feature {', '.join(sorted(missing))}", cause="feature"
        )
    result, start = Result(job, "held"), time.monotonic()
    Search(job, judge, result).run()
    result.seconds = round(time.monotonic() - start, 3)
    result.left_out, result.base_note = judge.left_out, judge.base_note
    result.footprint = judge.bench.footprint()
    if isinstance(judge, DiffJudge):
        result.base_footprint = judge.base.footprint()
    return result


def run_job(job: Job) -> Result:
    try:
        with closing(LawJudge(job) if job.declared.law else DiffJudge(job)) as judge:
            return _search(job, judge)
    except Unavailable as reason:
        return Result(job, "unsupported", note=str(reason), cause="machine")
    except Unsupported as reason:
        return Result(job, "unsupported", note=str(reason))
    except CannotRun as error:
        return Result(job, "error", note=str(error), cause="lacking" if isinstance(error, Lacking) else None)
