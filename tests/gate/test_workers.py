"""How jobs are shared among machines that cannot all serve them."""

import threading

import pytest

from bystander.harness.core.commands.planning import Selection, examine, plan_jobs
from bystander.harness.core.engine.records import Result, Settings
from bystander.harness.core.engine.workers import Workers
from bystander.harness.core.resolving import resolve


@pytest.fixture
def jobs(cleanup):
    selection = Selection(["tree.*"], ["arena"], ["torch", "cuda"])
    return plan_jobs(examine(resolve("builtin", cleanup)), selection, Settings(0))


def with_no_gpu(job, on_finding):
    if job.side.backend == "cuda":
        return Result(job, "unsupported", obstacle="machine")
    return Result(job, "held", worker="cpu")


def run(workers, jobs):
    results = Workers(workers).run(jobs, lambda result: None, lambda result: None)
    assert [result.job for result in results] == jobs
    return results


def test_a_job_that_no_machine_serves_is_unsupported(jobs):
    results = run([with_no_gpu, lambda *arguments: with_no_gpu(*arguments)], jobs)
    assert {(each.backend, each.status) for each in results} == {("torch", "held"), ("cuda", "unsupported")}


def test_a_machine_hands_on_what_it_cannot_serve_and_does_not_wait_for_it(jobs):
    tried, is_busy, has_tried_the_rest = [], threading.Event(), threading.Event()

    def cpu(job, on_finding):
        assert is_busy.wait(60)
        tried.append(job)
        if len(tried) == len(jobs) - 1:
            has_tried_the_rest.set()
        return with_no_gpu(job, on_finding)

    def gpu(job, on_finding):
        is_busy.set()
        assert has_tried_the_rest.wait(60)
        return Result(job, "held", worker="gpu")

    results = run([gpu, cpu], jobs)
    assert {each.status for each in results} == {"held"}
    assert [each.worker for each in results if each.backend == "cuda"] == ["gpu"] * 3
