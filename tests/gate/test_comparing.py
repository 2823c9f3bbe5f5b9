"""`control`, `diff` and `bisect`, on planted faults and on revisions of our own code."""

from dataclasses import replace
from pathlib import Path

import pytest

from bystander.harness import CannotRun
from bystander.harness.core.commands.bisect import Prober, bisect
from bystander.harness.core.commands.control import control, exit_code
from bystander.harness.core.commands.diff import diff
from bystander.harness.core.commands.planning import Selection
from bystander.harness.core.engine.records import Result, Settings
from bystander.harness.core.resolving import resolve, resolve_all
from bystander.harness.table import OWN_CODE

QUICK = Settings(seed=1, profile="quick")
HAS_MODELS = Selection(["*has-models"], backends=["torch"])


def test_control_gives_each_law_a_verdict(report):
    laws = ("--law", "*has-models", "--law", "*free-slots*", "--law", "*offsets*", "--law", "*monotone")
    sides = ("--old", "fault:has-models-sticks", "--new", "fault:stale-descriptor")
    results = report("control", *sides, *laws, "--profile", "quick", "--seed", 1, "-n0", expect=1)["results"]
    assert {(r["law"], r["backend"]): r["verdict"] for r in results} == {
        ("arena.has-models", "torch"): "fixed",
        ("arena.free-slots-empty", "torch"): "regressed",
        ("arena.offsets-non-negative", "torch"): "held",
        ("planner.estimate-monotone", "fitted"): "held",
        ("planner.estimate-monotone", "art"): "still broken",
    }


@pytest.mark.parametrize(
    ("verdicts", "code"),
    [
        (["fixed", "held", "still broken", "unsupported", "no proof"], 0),
        (["held", "still broken", "no proof"], 1),
        (["fixed", "regressed"], 1),
        (["fixed", "error"], 2),
        (["unsupported"], 2),
    ],
)
def test_a_control_passes_only_if_something_is_fixed_and_nothing_regresses(verdicts, code):
    assert exit_code(verdicts) == code


@pytest.mark.parametrize("blind", ["old", "new"])
def test_a_case_found_on_one_side_is_replayed_on_the_other(serially, cleanup, tmp_path, blind):
    old, new = resolve_all(["fault:has-models-sticks"] * 2, cleanup)

    def run(jobs, *on_finding):
        """One side's search finds nothing."""
        (job,) = jobs or [None]
        if job and job.side.subject == {"old": old, "new": new}[blind] and job.settings.examples is None:
            if not job.saved:
                return [Result(job, "held")]
            job = replace(job, settings=replace(QUICK, examples=0))
        return serially([job] if job else [])

    (pair,) = control(old, new, HAS_MODELS, QUICK, run, cases=tmp_path).comparisons
    assert (pair.old.status, pair.new.status) == ("broken", "broken")
    assert pair.verdict == "still broken"


@pytest.mark.parametrize(
    ("other", "part", "field"),
    [
        ("fault:weights-in-float32", "arena", "scores of the model from step"),
        ("fault:trust-ends-early", "planner", "warm "),
        ("fault:inactive-tokens-priced", None, None),
    ],
)
def test_diff_shows_the_first_differing_field(serially, cleanup, other, part, field):
    selection = Selection(targets=["arena", "planner"], backends=["torch", "art"])
    found = diff(*resolve_all(["builtin", other], cleanup), selection, QUICK, serially)
    differing = {result.target: result.failure.what for result in found.results if result.failure}
    assert (list(differing), found.exit_code) == (([part], 1) if part else ([], 0))
    assert all(field in what for what in differing.values())


@pytest.fixture
def commits(repository, cleanup):
    """Six commits of our code. The third cannot be imported, and the fifth brings a fault."""
    repository.copy_in(OWN_CODE)
    made = [repository.commit(), repository.commit(), repository.commit({"accelerated/__init__.py": "1 / 0"})]
    repository.copy_in(OWN_CODE)
    made.append(repository.commit())
    repository.copy_in(resolve("fault:has-models-sticks", cleanup).location)
    return [*made, repository.commit(), repository.commit()]


def test_bisect_finds_a_planted_commit(bystander, commits):
    output = bystander(
        "bisect", "--law", "arena.has-models", "a repo@HEAD~5..HEAD", "--profile", "quick", expect=0
    )
    assert f"last held: a repo@{commits[3]}\narena.has-models broke in a repo@{commits[4]}" in output


def test_bisect_finds_a_fix_and_owns_up_to_what_it_could_not_check(repository, commits, serially, tmp_path):
    names = [f"{repository.folder}@{commits[index]}" for index in (5, 4, 2, 1, 0)]
    found = bisect(Prober(HAS_MODELS, (), QUICK, serially, print), names, tmp_path)
    assert (found.fixed, found.before, found.untested, found.after) == (True, names[1], [names[2]], names[3])
    assert Path(found.broken.case_path).is_file()
    with pytest.raises(CannotRun, match="holds on both"):
        bisect(Prober(HAS_MODELS, (), QUICK, serially, print), names[3:], tmp_path)
