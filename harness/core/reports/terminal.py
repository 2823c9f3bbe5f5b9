"""What each command prints."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..commands.bisect import Bisection
from ..commands.check import Report
from ..commands.control import Control
from ..commands.control_tests import Trials
from ..commands.diff import Diff
from ..commands.faults import Catch
from ..commands.planning import Examined
from ..engine.records import Counterexample, Declared, Result
from . import wording
from .causes import annotations
from .console import STYLES, say, table
from .findings import case_lines, finding_lines, fitted, repeated_lines, value_lines
from .trials import show_trials


def _show_subject(examined: Examined, label: str = "") -> None:
    say(f"{label}{examined.subject.name}", style="bold")
    say(*wording.subject_lines(examined), indent=2)


def _show_title(result: Result) -> None:
    say("", *fitted([wording.finding_title(result)]), style=STYLES[wording.status_of_finding(result)])


def _show_finding(result: Result) -> None:
    _show_title(result)
    say(*finding_lines(result), indent=2)


def _conclude(line: str, exit_code: int, problems: Sequence[str] = (), warnings: Sequence[str] = ()) -> None:
    say(*(f"warning: {warning}" for warning in warnings), style="yellow")
    say(*(f"error: {problem}" for problem in problems), style="bold red")
    say(line, style="bold red" if exit_code else "bold green")


class Findings:
    """Prints each output that breaks a law once, for the first backend that shows it.

    One exception often breaks every law of a target. Only the first of them gets its case printed.
    """

    def __init__(self) -> None:
        self._shown: set[tuple[str, str, str]] = set()
        self._first_to_raise: dict[tuple[str, ...], Result] = {}

    def _earlier_law(self, result: Result, found: Counterexample) -> Result | None:
        """One under which the same exception came from the same lines."""
        finding, is_saved_and_plain = found.finding, found.path and not (found.unstable or found.case.before)
        if not (finding.exception and finding.where and is_saved_and_plain):
            return None
        key = (result.subject, result.target, finding.exception, *finding.where)
        first = self._first_to_raise.setdefault(key, result)
        return first if first.label != result.label else None

    def show(self, result: Result) -> None:
        keys = [(result.subject, result.label, each.finding.output) for each in result.counterexamples]
        new = [each for each, key in zip(result.counterexamples, keys, strict=True) if key not in self._shown]
        unexcused = [each for each in new if not each.known and not each.inherited]
        self._shown |= {(result.subject, result.label, each.finding.output) for each in unexcused}
        if len(unexcused) == 1 and (first := self._earlier_law(result, unexcused[0])):
            _show_title(result)
            say(*repeated_lines(result, unexcused[0], first), indent=2)
        elif unexcused:
            _show_finding(replace(result, counterexamples=new))


def _with_its_target(result: Result) -> str:
    """A law whose id starts with its target needs no more."""
    is_named = result.label != result.law or result.law.startswith(f"{result.target}.")
    return result.label if is_named else f"{result.law} of {result.target}"


def show_laws_of_each_subject(report: Report) -> None:
    for examined in report.subjects:
        results = report.results_of(examined)
        say("")
        _show_subject(examined)
        rows, has_targets = [], len({result.target for result in results}) > 1
        for law, own in wording.by_law(results).items():
            backends = ", ".join(result.backend for result in own)
            totals = (sum(r.examples for r in own), f"{sum(r.seconds for r in own):.1f}")
            remarks = "; ".join(filter(None, [backends, *wording.caveats(own)]))
            rows.append(
                (_with_its_target(own[0]) if has_targets else law, wording.verdict_of(own), *totals, remarks)
            )
        table(("law", "result", "examples", "seconds", "backends and remarks"), rows)
        say(*filter(None, [wording.reached_line(results)]))


def show_check(
    report: Report, findings: Findings, show_table: Callable[[Report], None] = show_laws_of_each_subject
) -> None:
    for result in sorted(report.results, key=lambda result: not result.fails):
        findings.show(result)
    show_table(report)
    for annotation in annotations(report.results):
        print(annotation, flush=True)
    _conclude(wording.summary(report), report.exit_code, wording.problems(report), report.warnings)


def _show_comparisons(control: Control) -> None:
    shown = [pair.old for pair in control.comparisons if pair.verdict == "fixed"]
    shown += [pair.new for pair in control.comparisons if pair.verdict == "regressed"]
    for result in wording.findings(shown):
        _show_finding(result)
    say("")
    _show_subject(control.old, "old: ")
    _show_subject(control.new, "new: ")
    rows = []
    for pair in control.comparisons:
        old, new = pair.old, pair.new
        remarks = [f"old: {line}" for line in wording.caveats([old])]
        if old.obstacle == "lacking":
            remarks.append(f"old: {old.note}")
        remarks += [f"new: {line}" for line in wording.caveats([new])]
        if pair.verdict == "still broken" and (
            mended := sorted((set(old.outputs) & new.answered) - set(new.outputs))
        ):
            remarks.append(f"no longer broken: {', '.join(mended)}")
        statuses = (wording.status_of(old), "broken" if new.inherited else wording.status_of(new))
        rows.append((new.label, new.backend, *statuses, pair.verdict, "; ".join(remarks)))
    table(("law", "backend", "old", "new", "verdict", ""), rows)
    if "still broken" in control.verdicts:
        say("`bystander check` shows the cases of the laws that are still broken.")


def show_control(laws: Control | None, tests: Trials | None, exit_code: int, warnings: Sequence[str]) -> None:
    verdicts: list[str] = []
    problems: list[str] = []
    if laws:
        _show_comparisons(laws)
        verdicts += laws.verdicts
        failed = [pair for pair in laws.comparisons if pair.verdict == "error"]
        problems = [*wording.errors([result for p in failed for result in (p.old, p.new)]), *laws.not_run]
    if tests:
        show_trials(tests)
        verdicts += [trial.verdict for trial in tests.trials]
    reason = "something regressed" if "regressed" in verdicts else "nothing was fixed"
    outcome = ("control passed", f"control failed, {reason}", "could not run")[exit_code]
    seed = f" (seed {laws.settings.seed}, profile {laws.settings.profile})" if laws else ""
    _conclude(f"{outcome}: {wording.tally(verdicts)}{seed}", exit_code, problems, warnings)


def show_diff(diff: Diff) -> None:
    labels = (diff.first.subject.name, diff.second.subject.name)
    for result in diff.results:
        if found := result.gravest:
            say("", f"the {result.label} differs ({result.backend})", style="bold red")
            first, *values = value_lines(found.finding, labels)
            say(*fitted([*case_lines(found), f"first differing field: {first}", *values]), indent=2)
    say("")
    _show_subject(diff.first)
    _show_subject(diff.second)
    words = {"held": "identical", "broken": "differs"}
    rows = [
        (r.label, r.backend, words.get(r.status, r.status), r.examples, "; ".join(wording.caveats([r])))
        for r in diff.results
    ]
    table(("target", "backend", "result", "examples", ""), rows)
    verdict = ("identical", "different", "could not run")[diff.exit_code]
    line = f"{verdict} (seed {diff.settings.seed}, profile {diff.settings.profile})"
    _conclude(line, diff.exit_code, [*wording.errors(diff.results), *diff.not_run], diff.warnings)


def show_bisection(found: Bisection) -> None:
    _show_finding(found.broken)
    say("", f"last {'broken' if found.fixed else 'held'}: {found.before}")
    if found.untested:
        say("these could not be checked, and the change may be in any of them:", style="yellow")
        say(*found.untested, indent=2)
    say(f"{found.broken.label} {'was fixed' if found.fixed else 'broke'} in {found.after}", style="bold")


def show_faults(catches: Sequence[Catch], seed: int) -> None:
    def row(catch: Catch) -> tuple[object, ...]:
        if catch.unavailable:
            return catch.fault.name, "not run", "", "", catch.unavailable
        laws = ", ".join(f"{law} ({len(seeds)})" for law, seeds in catch.seconds_by_law.items())
        median = "" if catch.median_seconds is None else f"{catch.median_seconds:.2f}"
        return (
            catch.fault.name,
            "missed" if catch.missed else "caught",
            f"{len(catch.seconds)}/{catch.seeds}",
            median,
            laws,
        )

    rows = [row(catch) for catch in catches]
    table(("fault", "result", "seeds", "median seconds", "caught by (seeds)"), rows)
    missed = any(catch.missed for catch in catches)
    _conclude(f"{wording.tally(str(row[1]) for row in rows)} (seeds from {seed})", missed)


def show_laws(laws: Sequence[Declared]) -> None:
    if any(law.target for law in laws):
        table(("law", "target", "holds that"), ((law.law, law.target, law.sentence) for law in laws))
    else:
        table(("law", "holds that"), ((law.law, law.sentence) for law in laws))
