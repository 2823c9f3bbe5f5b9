"""Reports for a terminal or a CI log. Nothing from a subject is read as markup."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from ...properties import Law
from ..commands.bisect import Bisection
from ..commands.check import Report, Subject
from ..commands.control import Control
from ..commands.control_tests import Trials
from ..commands.diff import Diff
from ..commands.faults import Catch
from ..engine.records import Answer, Job, Result
from ..engine.session import Workers, run_jobs
from . import wording

_STYLES = {
    **dict.fromkeys(("held", "fixed", "passed", "identical"), "green"),
    **dict.fromkeys(("broken", "regressed", "failed", "error", "differs", "missed"), "bold red"),
    **dict.fromkeys(("broken (known)", "still broken", "no proof"), "yellow"),
    "unsupported": "dim",
}
# A log has no width, and a wrapped law id cannot be searched for.
_LOG_WIDTH = 240


def _console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    return Console(
        file=stream, highlight=False, markup=False, emoji=False, width=None if stream.isatty() else _LOG_WIDTH
    )


def say(*lines: str, style: str = "", indent: int = 0) -> None:
    for line in lines:
        # The indent also keeps a subject's text from starting a line, where CI systems look for commands.
        text = wording.printable(line).replace("\n", "\n    ")
        _console().print(Text(" " * indent + text, style), soft_wrap=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column, heading in enumerate(headings):
        grid.add_column(heading, no_wrap=column == 0, overflow="fold")
    for row in rows:
        grid.add_row(*(Text(wording.printable(str(cell)), _STYLES.get(str(cell), "")) for cell in row))
    with (console := _console()).capture() as captured:
        console.print(grid)
    print("", *(line.rstrip() for line in captured.get().splitlines()), "", sep="\n", flush=True)


def run_with_progress(jobs: Sequence[Job], workers: Workers) -> list[Answer]:
    """A bar on a terminal. In a log, a line for each tenth of the jobs."""
    console = _console(stderr=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    progress = Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task, results = progress.add_task("starting", total=len(jobs)), list[Result]()

    def on_answer(answer: Answer) -> None:
        results.append(answer.result)
        broken = sum(result.status == "broken" for result in results)
        progress.update(task, advance=1, description=f"{answer.result.law:<36} {broken} broken")
        if not console.is_terminal and len(jobs) >= 10 and len(results) * 10 % len(jobs) < 10:
            console.print(f"{len(results)} of {len(jobs)} jobs done, {broken} broken")

    with progress:
        return run_jobs(jobs, workers, on_answer)


def _show_subject(subject: Subject, label: str = "") -> None:
    say(f"{label}{subject.source.name}", style="bold")
    say(*wording.subject_lines(subject), indent=2)


def show_finding(result: Result, heading: str | None = None) -> None:
    status = wording.status_of(result)
    say(
        "",
        f"{result.law} is {heading or status} on {result.subject} ({result.backend})",
        style=_STYLES[status],
    )
    say(*wording.finding_lines(result), indent=2)


def _conclude(line: str, exit_code: int, problems: Sequence[str] = ()) -> None:
    say(*(f"error: {problem}" for problem in problems), style="bold red")
    say(line, style="bold red" if exit_code else "bold green")


def show_check(report: Report) -> None:
    for result in wording.findings(report.results):
        if not result.known:
            show_finding(result)
    for subject in report.subjects:
        results = [result for result in report.results if result.subject == subject.source.name]
        say("")
        _show_subject(subject)
        rows = []
        for law in dict.fromkeys(result.law for result in results):
            own = [result for result in results if result.law == law]
            backends = ", ".join(result.backend for result in own)
            notes = dict.fromkeys(r.note for r in own if r.note and r.status != "error")
            totals = (sum(r.examples for r in own), f"{sum(r.seconds for r in own):.1f}")
            rows.append((law, wording.verdict_of(own), *totals, "; ".join(filter(None, [backends, *notes]))))
        table(("law", "result", "examples", "seconds", "backends"), rows)
        say(*filter(None, [wording.reached_line(results)]))
    _conclude(wording.summary(report), report.exit_code, [*report.stale, *wording.errors(report.results)])


def show_control(laws: Control | None, tests: Trials | None, exit_code: int) -> None:
    verdicts: list[str] = []
    problems: list[str] = []
    if laws:
        for pair in laws.comparisons:
            if pair.verdict in ("fixed", "regressed"):
                show_finding(pair.old if pair.verdict == "fixed" else pair.new)
        say("")
        _show_subject(laws.old, "old: ")
        _show_subject(laws.new, "new: ")
        rows = [(p.new.law, p.new.backend, p.old.status, p.new.status, p.verdict) for p in laws.comparisons]
        table(("law", "backend", "old", "new", "verdict"), rows)
        verdicts += [pair.verdict for pair in laws.comparisons]
        problems = wording.errors([result for pair in laws.comparisons for result in (pair.old, pair.new)])
    if tests:
        verdicts += [trial.verdict for trial in tests.trials]
    reason = "something regressed" if "regressed" in verdicts else "nothing was fixed"
    outcome = ("control passed", f"control failed, {reason}", "could not run")[exit_code]
    seed = f" (seed {laws.settings.seed}, profile {laws.settings.profile})" if laws else ""
    _conclude(f"{outcome}: {wording.tally(verdicts)}{seed}", exit_code, problems)


def show_diff(diff: Diff) -> None:
    labels = (diff.first.source.name, diff.second.source.name)
    for difference in diff.differences:
        if finding := difference.finding:
            say("", f"the {difference.part} differs ({difference.backend})", style="bold red")
            say(*finding.case.lines(), indent=4)
            first, *values = wording.failure_lines(finding.failure, labels)
            say(f"first differing field: {first}", *values, indent=2)
    say("")
    _show_subject(diff.first)
    _show_subject(diff.second)
    rows = [
        (d.part, d.backend, "differs" if d.finding else "identical", d.examples) for d in diff.differences
    ]
    table(("part", "backend", "result", "examples"), rows)
    verdict = "different" if diff.exit_code else "identical"
    _conclude(f"{verdict} (seed {diff.settings.seed}, profile {diff.settings.profile})", diff.exit_code)


def show_bisection(found: Bisection) -> None:
    show_finding(found.broken)
    say("", f"last {'broken' if found.fixed else 'held'}: {found.before}")
    if found.untested:
        say("these could not be checked, and the change may be in any of them:", style="yellow")
        say(*found.untested, indent=2)
    say(f"{found.broken.law} {'was fixed' if found.fixed else 'broke'} in {found.after}", style="bold")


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


def show_laws(laws: Sequence[Law]) -> None:
    table(("law", "holds that"), ((law.id, law.sentence) for law in laws))
