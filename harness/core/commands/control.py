"""`control`: shows that a law is red on the old subject and green on the new one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from ....properties.kit.finding import Way
from ..cases import SavedCase
from ..engine.records import Job, Result, Settings, Side
from ..engine.workers import RunJobs
from ..errors import CannotRun, Lacking
from ..known import Known
from ..subjects import Subject
from .check import save_cases
from .known_entries import mark_known, review, stale_entries, unmute_if_worse
from .planning import Examined, Selection, examine, plan_jobs, unloaded

Verdict = Literal["fixed", "still broken", "regressed", "known", "held", "unsupported", "no proof", "error"]
_NOT_DECLARED = "the gate does not declare it for this subject"


@dataclass
class Comparison:
    old: Result
    new: Result
    fix_confirmed: bool = False
    """The new subject answered the old one's own cases, whole, and kept the law."""

    @property
    def verdict(self) -> Verdict:
        old, new = self.old, self.new
        if new.status == "error" or (old.status == "error" and old.obstacle != "lacking"):
            return "error"
        if new.status == "unsupported":
            return "regressed" if old.ran and new.obstacle != "machine" else "unsupported"
        if new.inherited:
            return "still broken"
        if new.status == "broken":
            return "known" if new.known else "regressed"
        if old.status == "unsupported":
            return "unsupported"
        if old.status == "held" and not old.unstable:
            return "held"
        return "fixed" if self.fix_confirmed and not old.unstable and not new.unstable else "no proof"


@dataclass
class Control:
    settings: Settings
    old: Examined
    new: Examined
    comparisons: list[Comparison] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def verdicts(self) -> list[Verdict]:
        return [pair.verdict for pair in self.comparisons]


def exit_code(verdicts: Iterable[Verdict]) -> int:
    seen = set(verdicts)
    if "error" in seen or seen <= {"unsupported"}:
        return 2
    return 0 if "fixed" in seen and "regressed" not in seen else 1


def _on_old(job: Job, old: Examined) -> Job:
    return replace(job, side=job.base or Side(old.subject, job.side.backend), base=None)


def _search_both(
    jobs: Sequence[Job], old: Examined, absent: Result | None, run: RunJobs, cases: Path
) -> list[Comparison]:
    """A search that finds nothing proves little, so what one side breaks on is put to the other."""

    def keep(so_far: Result) -> None:
        save_cases([so_far], cases)

    found = iter(run([_on_old(job, old) for job in jobs if job.base], keep))
    olds = []
    for job in jobs:
        missing = absent or Result(job, "unsupported", note=_NOT_DECLARED)
        olds.append(next(found) if job.base else replace(missing, job=_on_old(job, old)))
    with_old_cases = [
        replace(job, saved=(*_cases(before), *job.saved)) for job, before in zip(jobs, olds, strict=True)
    ]
    pairs = [Comparison(*pair) for pair in zip(olds, run(with_old_cases, keep), strict=True)]

    missed = [pair for pair in pairs if pair.new.inherited and pair.old.status == "held"]
    for pair, result in zip(missed, run([_replay(p.old.job, p.new) for p in missed]), strict=True):
        pair.old = replace(result, examples=pair.old.examples + result.examples)
    mended = [pair for pair in pairs if (pair.old.status, pair.new.status) == ("broken", "held")]
    for pair, result in zip(mended, run([_replay(p.new.job, p.old) for p in mended]), strict=True):
        pair.fix_confirmed = _proves_a_fix(pair.old, result)
    return pairs


def _proves_a_fix(old: Result, replayed: Result) -> bool:
    """To refuse a case, or to return a broken output no more, is no fix."""
    if replayed.status != "held" or replayed.left_out or replayed.unstable or replayed.discarded:
        return False
    wrong_values = {
        each.finding.output for each in old.counterexamples if each.finding.way in (Way.VALUE, Way.NAN)
    }
    is_still_given = not replayed.answered or wrong_values & old.answered <= replayed.answered
    return is_still_given and not any(each.finding.doubt for each in old.counterexamples)


def _cases(result: Result) -> tuple[SavedCase, ...]:
    return tuple(dict.fromkeys(each.case for each in result.counterexamples))


def _replay(job: Job, broken: Result) -> Job:
    return replace(job, saved=_cases(broken), base=None, settings=replace(job.settings, examples=0))


def _dropped(found: Control, selection: Selection, run: RunJobs) -> list[Comparison]:
    """Laws that one and the same gate declares for the old subject, and no longer for the new."""
    if found.old.subject.kind != found.new.subject.kind:
        return []
    jobs = plan_jobs(found.old, selection, found.settings.as_a_probe(), base=found.new)
    pairs = []
    for old in run([job for job in jobs if job.base is None]):
        on_new = replace(old.job, side=Side(found.new.subject, old.backend))
        pairs.append(Comparison(old, Result(on_new, "unsupported", note=_NOT_DECLARED)))
    return pairs


def _shown(pairs: Sequence[Comparison]) -> list[Comparison]:
    """Leave out the backends that ran a law on neither side, if another ran it."""
    ran = {pair.new.label for pair in pairs if pair.verdict != "unsupported"}
    shown: list[Comparison] = []
    for pair in pairs:
        repeated = pair.new.label in ran or any(other.new.label == pair.new.label for other in shown)
        if pair.verdict != "unsupported" or not repeated:
            shown.append(pair)
    return shown


def control(
    old: Subject,
    new: Subject,
    selection: Selection,
    settings: Settings,
    run: RunJobs,
    *,
    corpus: Sequence[SavedCase] = (),
    known: Sequence[Known] = (),
    cases: Path,
) -> Control:
    found, lacking = Control(settings, unloaded(old), examine(new)), None
    try:
        found.old = examine(old)
    except Lacking as error:
        lacking = str(error)
    selection.validate([*found.old.contents.laws, *found.new.contents.laws])
    found.warnings = review(known, corpus, [found.new])
    jobs = plan_jobs(found.new, selection, settings, corpus, found.old)
    absent = Result(jobs[0], "error", note=lacking, obstacle="lacking") if jobs and lacking else None
    pairs = [*_search_both(jobs, found.old, absent, run, cases), *_dropped(found, selection, run)]
    if not pairs:
        raise CannotRun(f"no selected law applies to both {old.name} and {new.name}")
    olds, news = [pair.old for pair in pairs], [pair.new for pair in pairs]
    mark_known([*known, *found.new.contents.known], news)
    for pair in pairs:
        unmute_if_worse(pair.new, pair.old)
    found.warnings += stale_entries(known, news, [found.new])
    found.not_run = selection.not_run(
        [pair.old if pair.old.ran and not pair.new.ran else pair.new for pair in pairs]
    )
    for examined, results in ((found.old, olds), (found.new, news)):
        examined.learn(results)
        if any(result.ran for result in results):
            found.not_run += examined.not_imported()
        save_cases(results, cases)
    found.comparisons = _shown(pairs)
    # Sides that differ prove something, whatever files they shared. Sides that agree may not.
    doubts = [*found.old.doubts(), *found.new.doubts()]
    if any(pair.verdict in ("fixed", "regressed") for pair in pairs):
        found.warnings += doubts
    else:
        found.not_run += doubts
    return found
