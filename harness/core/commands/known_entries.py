"""Holds known entries and saved cases against what the gates declare, and against the results."""

from collections.abc import Sequence

from ..cases import SavedCase
from ..engine.records import Result
from ..errors import CannotRun, did_you_mean
from ..known import Known, matches
from .planning import Examined


def covers(entry: Known, result: Result) -> bool:
    return entry.covers(result.subject, result.target, result.law, result.backend)


def _why_unmatched(entry: Known, subjects: Sequence[Examined]) -> str | None:
    named = [each for each in subjects if matches(each.subject.name, entry.subject)]
    if not named:
        return f"subject={entry.subject} matches none of {', '.join(each.subject.name for each in subjects)}"
    declared = [law for each in named for law in each.contents.laws if law.law == entry.law]
    targets = [law for law in declared if matches(law.target, entry.target)]
    if declared and not targets:
        return f"target={entry.target} matches no target that has {entry.law}"
    if targets and entry.backend and not any(entry.backend in law.backends for law in targets):
        return f"{entry.law} has no backend {entry.backend!r} here"
    return None


def review(known: Sequence[Known], corpus: Sequence[SavedCase], subjects: Sequence[Examined]) -> list[str]:
    """Refuse a law that does not exist, and warn of each entry or case that applies to nothing."""
    declared = [law for each in subjects for law in each.contents.laws]
    ids = {law.law for law in declared} | {id for each in subjects for id in each.contents.family_laws}
    for entry in known:
        if entry.law not in ids:
            advice = did_you_mean(entry.law, ids, "Write one law id on each line")
            raise CannotRun(f"{entry.origin}: there is no law {entry.law!r}. {advice}")
    warnings = [f"{entry.origin}: {why}" for entry in known if (why := _why_unmatched(entry, subjects))]
    for case in corpus:
        if case.law not in ids:
            raise CannotRun(f"{case.path}: there is no law {case.law!r}. If a gate declares it, pass --gate")
        targets = [law.target for law in declared if law.law == case.law]
        if targets and not any(case.is_for(case.law, target) for target in targets):
            warnings.append(f"{case.path} was not run: no target {case.target!r} has {case.law}")
    return warnings


def mark_known(entries: Sequence[Known], results: Sequence[Result]) -> None:
    for result in results:
        own = sorted(
            (entry for entry in entries if covers(entry, result)), key=lambda entry: not entry.output
        )
        if result.status != "held":
            for each in result.counterexamples:
                each.known = next((entry for entry in own if entry.covers_output(each.finding.output)), None)
        _set_doubts_aside(result)


def _set_doubts_aside(result: Result) -> None:
    """A finding that may be the gate's mistake is an error, unless an entry says that it is meant.

    Where another output fails the run anyway, that finding stands, and the doubt becomes a note.
    """
    doubtful = [each for each in result.counterexamples if each.finding.doubt and not each.known]
    if not doubtful:
        return
    reason = f"{result.target} {doubtful[0].finding.doubt}"
    result.counterexamples = [each for each in result.counterexamples if each not in doubtful]
    if result.status == "error":
        return
    if result.fails:
        result.note = f"not judged: {', '.join(each.finding.output for each in doubtful)}. {reason}"
    else:
        result.status, result.note, result.counterexamples = "error", reason, []


def unmute_if_worse(result: Result, on_base: Result) -> None:
    """A known entry excuses what the base keeps. What the base breaks too may not get worse."""
    for each in result.counterexamples:
        if each.known and not each.inherited and on_base.counterexamples and on_base.status != "held":
            is_newly_listed = each.known.output and each.finding.output not in on_base.outputs
            if not is_newly_listed:
                each.known = None


def _held(entry: Known, result: Result) -> bool:
    findings = [each.finding for each in result.counterexamples]
    is_whole = result.ran and not result.cut_short and result.obstacle != "time"
    return is_whole and not any(entry.covers_output(f.output) or f.way.gives_no_answer for f in findings)


def stale_entries(
    entries: Sequence[Known], planned: Sequence[Result], subjects: Sequence[Examined]
) -> list[str]:
    """Each entry whose law held wherever it ran. One that also covers what was not run may be right.

    Pass only the entries of a known list. A gate serves many releases, so its own do not go stale.
    """
    stale = []
    selected = {(result.subject, result.target, result.law, result.backend) for result in planned}
    everything = [
        (each.subject.name, law.target, law.law, backend)
        for each in subjects
        for law in each.contents.laws
        for backend in law.backends
    ]
    for entry in entries:
        covered = [result for result in planned if covers(entry, result) and result.status != "unsupported"]
        held = bool(covered) and all(_held(entry, result) for result in covered)
        if held and all(job in selected for job in everything if entry.covers(*job)):
            listed = f"{entry.output} of {entry.law}" if entry.output else entry.law
            stale.append(f"{listed} is listed as known ({entry.origin}), but it held")
    return stale
