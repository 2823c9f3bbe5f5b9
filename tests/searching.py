"""Searches on many seeds for the price of loading a subject once."""

from contextlib import ExitStack

from bystander.harness.core.cases import SavedCase
from bystander.harness.core.commands.known_entries import mark_known
from bystander.harness.core.commands.planning import Selection, examine, plan_jobs
from bystander.harness.core.engine.codec import encode
from bystander.harness.core.engine.jobs import run_job
from bystander.harness.core.engine.records import Settings
from bystander.harness.core.reports.findings import finding_lines
from bystander.harness.core.resolving import resolve
from bystander.harness.core.subjects import Wanted
from bystander.properties.pool.cases import PoolHistory
from bystander.reference.pool.projection import Operation


class Searcher(ExitStack):
    def __init__(self, subject, gates=(), family="pool", with_deps=False):
        super().__init__()
        self.family = family
        self.examined = examine(resolve(str(subject), self, [str(gate) for gate in gates], Wanted(with_deps)))

    def __call__(self, target, law="*", seeds=(0,), backends=("torch", "interpreter"), saved=(), **settings):
        """The results at the `ci` profile, and by default on the CPU."""
        selection = Selection([f"{self.family}.{law}"], [target], backends)
        jobs = [
            job
            for seed in seeds
            for job in plan_jobs(self.examined, selection, Settings(seed, **settings), saved)
        ]
        assert jobs
        results = [run_job(job) for job in jobs]
        mark_known([], results)
        return results

    def replay(self, target, law, options, history):
        """`history` is as "join 0, step 0", and `options` lists those of each member."""
        case = encode(PoolHistory(dict(enumerate(options)), operations(history)))
        selection, saved = Selection([f"pool.{law}"], [target]), SavedCase(f"pool.{law}", case)
        (job,) = plan_jobs(self.examined, selection, Settings(0, examples=0), [saved])
        return run_job(job)


def operations(text):
    return tuple(Operation(kind, tuple(map(int, ids))) for kind, *ids in map(str.split, text.split(",")))


def statuses(results):
    """An error shows as its message, so that a failed comparison says what went wrong."""
    return [result.note if result.status == "error" else result.status for result in results]


def explained(result):
    return "\n".join([result.label, result.note or "", *(finding_lines(result) if result.failure else ())])
