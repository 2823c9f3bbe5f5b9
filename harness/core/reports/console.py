"""Writes lines, tables and progress to a terminal or a CI log. Nothing from a subject is read as markup."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from .wording import defused, printable

STYLES = {
    **dict.fromkeys(("held", "held in part", "fixed", "passed", "identical"), "green"),
    **dict.fromkeys(("broken", "broken (unstable)", "regressed", "failed"), "bold red"),
    **dict.fromkeys(("error", "not run", "differs", "missed"), "bold red"),
    **dict.fromkeys(("broken (known)", "broken (inherited)", "unstable"), "yellow"),
    **dict.fromkeys(("known", "still broken", "no proof"), "yellow"),
    "unsupported": "dim",
}
# A log has no width, and a wrapped law id cannot be searched for.
_LOG_WIDTH = 240


def _console(*, stderr: bool = False) -> Console:
    file = sys.stderr if stderr else sys.stdout
    return Console(
        file=file, highlight=False, markup=False, emoji=False, width=None if file.isatty() else _LOG_WIDTH
    )


def say(*lines: str, style: str = "", indent: int = 0) -> None:
    for line in lines:
        text = printable(line).replace("\n", "\n    ")
        _console().print(Text(" " * indent + text, style), soft_wrap=True)


def notify(line: str, style: str = "yellow") -> None:
    """Beside the progress, since it cannot wait for the report."""
    _console(stderr=True).print(Text(printable(line), style), soft_wrap=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column, heading in enumerate(headings):
        grid.add_column(heading, no_wrap=column == 0, overflow="fold")
    for row in rows:
        cells = (printable(str(cell)).replace("\n", " ") for cell in row)
        grid.add_row(*(Text(cell, STYLES.get(cell, "")) for cell in cells))
    with (console := _console()).capture() as captured:
        console.print(grid)
    # Folding a cell starts new lines.
    print("", *(defused(line.rstrip()) for line in captured.get().splitlines()), "", sep="\n", flush=True)


class ProgressBar(Progress):
    """A bar on a terminal. In a log, a line for each tenth of the work."""

    def __init__(self, things: str, total: int | None = None) -> None:
        console = _console(stderr=True)
        super().__init__(
            *(*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn()),
            console=console,
            transient=True,
            disable=not console.is_terminal,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._things, self._task, self._tenths = things, self.add_task("starting", total=total), 0

    def show(self, done: int, total: int, news: str) -> None:
        self.update(self._task, completed=done, total=total, description=news)
        before, self._tenths = self._tenths, 10 * done // total
        if not self.console.is_terminal and total >= 10 and self._tenths > before:
            self.console.print(f"{done} of {total} {self._things} done, {news}")

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """So that other lines can be printed."""
        self.live.stop()
        yield
        self.start()
