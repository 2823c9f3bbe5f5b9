"""Runs `check` in front of its user, and writes its reports even if it is stopped."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from .cases import read_corpus
from .commands.check import Report, check
from .commands.planning import Selection
from .engine.records import Job, Result, Settings
from .files import prepare, write_reports
from .job_runner import JobRunner
from .known import read_known
from .reports import terminal
from .reports.json_report import check_json
from .reports.junit import check_junit
from .reports.markdown import check_markdown
from .resolving import resolve_all
from .sources.trees import warn_if_behind
from .subjects import NO_PACKAGES, Wanted

INTERRUPTED = 130


@dataclass(frozen=True, kw_only=True)
class Check:
    """The options of `check`."""

    subjects: Sequence[str]
    gates: Sequence[str]
    selection: Selection
    settings: Settings
    workers: str
    budget_seconds: float | None
    known: Path | None
    corpus: Path | None
    cases: Path
    json: Path | None
    junit: Path | None
    markdown: Path | None
    wanted: Wanted = NO_PACKAGES
    base: str | None = None
    tx: Sequence[str] | None = None

    def run(
        self,
        show_table: Callable[[Report], None] = terminal.show_laws_of_each_subject,
        news_of: Callable[[Sequence[Job], Result], str | None] = lambda jobs, result: None,
        unchecked_in: Callable[[Report], list[str]] = lambda report: [],
    ) -> int:
        """The exit code."""
        entries, saved = read_known(self.known), read_corpus(self.corpus)
        names, base = self.subjects, self.base
        prepare(self.json, self.junit, self.markdown)
        findings, was_stopped = terminal.Findings(), True
        report = Report(self.settings, [], [], not_run=["the run was stopped before its subjects had loaded"])
        with suppress(KeyboardInterrupt), ExitStack() as cleanup:
            run = JobRunner(
                self.workers, self.tx, cleanup, budget_seconds=self.budget_seconds, reports_when_stopped=True
            )
            run.news_of = news_of
            found = resolve_all(
                [*names, base] if base is not None else names, cleanup, self.gates, self.wanted
            )
            report = check(
                found[: len(names)],
                self.selection,
                self.settings,
                run,
                base=None if base is None else found[-1],
                corpus=saved,
                known=entries,
                cases=self.cases,
                show=findings.show,
            )
            report.not_run += unchecked_in(report)
            was_stopped = run.was_stopped
        if base:
            report.warnings += [warning for name in names for warning in warn_if_behind(base, name)]
        renderers = ((self.json, check_json), (self.junit, check_junit), (self.markdown, check_markdown))
        try:
            terminal.show_check(report, findings, show_table)
        finally:  # The terminal may be gone, as after a hang-up.
            write_reports((path, render(report)) for path, render in renderers if path)
        return INTERRUPTED if was_stopped else report.exit_code
