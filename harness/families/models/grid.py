"""A table with a row for each model and a column for each way, from targets that are named MODEL.WAY."""

from collections import Counter
from collections.abc import Sequence

from ...core.commands.check import Report
from ...core.engine.records import Job, Result
from ...core.reports import wording
from ...core.reports.console import say, table
from .names import LEAKS_BY_POSITIONS, WAYS

# The gravest status of a way's laws stands for the way.
_ORDER = (
    "error",
    "not run",
    "broken",
    "broken (unstable)",
    "broken (inherited)",
    "broken (known)",
    "unstable",
    "held",
)


def _split(target: str) -> tuple[str, str]:
    model, _, way = target.rpartition(".")
    return model, way


def cell(results: Sequence[Result]) -> str:
    statuses = set(map(wording.status_of, results))
    gravest = next((status for status in _ORDER if status in statuses), "unsupported" if results else "")
    return "held in part" if gravest == "held" and "unsupported" in statuses else gravest


def _by_way(results: Sequence[Result]) -> dict[str, list[Result]]:
    return {way: [each for each in results if _split(each.target)[1] == way] for way in (*WAYS, "positions")}


def _remarks(results: Sequence[Result]) -> list[str]:
    """Why a way or a law did not run, and what would not show in a cell."""
    by_way, ways_by_reason = _by_way(results), dict[str, dict[str, None]]()
    for way in WAYS:
        for result in by_way[way]:
            if result.status == "unsupported":
                is_whole = cell(by_way[way]) == "unsupported"
                label = way if is_whole else f"{way} ({result.law})"
                ways_by_reason.setdefault(result.note or "", {})[label] = None
    remarks = [f"{', '.join(ways)}: {reason}" for reason, ways in ways_by_reason.items()]
    if any(each.status == "broken" for each in by_way["positions"]):
        remarks.append(LEAKS_BY_POSITIONS)
    return remarks


class FinishedRows:
    """Gives each model's row as soon as all of its laws have a result, if there are several models."""

    def __init__(self) -> None:
        self._results: dict[str, list[Result]] = {}

    def __call__(self, jobs: Sequence[Job], result: Result) -> str | None:
        model, wanted = _split(result.target)[0], Counter(_split(job.declared.target)[0] for job in jobs)
        own = self._results.setdefault(model, [])
        own.append(result)
        if len(own) != wanted[model] or len(wanted) == 1:
            return None
        cells = (f"{way} {cell(results)}" for way, results in _by_way(own).items() if way in WAYS and results)
        return f"{model}: {', '.join(cells)}"


def _by_model(report: Report) -> dict[str, list[Result]]:
    by_model: dict[str, list[Result]] = {}
    for result in report.results:
        by_model.setdefault(_split(result.target)[0], []).append(result)
    return by_model


def unchecked_models(report: Report) -> list[str]:
    """A line for each model on which no law ran, so that the laws of the others do not pass for its own."""
    by_model = _by_model(report)
    unchecked = [model for model, own in by_model.items() if cell(own) == "unsupported"]
    return [f"no law ran on {model}" for model in unchecked if len(unchecked) < len(by_model)]


def show_grid(report: Report) -> None:
    by_model = _by_model(report)
    rows = [
        (
            model,
            *(cell(_by_way(own)[way]) for way in WAYS),
            max(each.largest.get("tokens", 0) for each in own) or "",
        )
        for model, own in by_model.items()
    ]
    for examined in report.subjects:
        say("", examined.contents.title, style="bold")
        say(*examined.contents.notes, indent=2)
    table(("model", *WAYS, "tokens up to"), rows)
    for model, own in by_model.items():
        if remarks := _remarks(own):
            say(model, style="bold")
            say(*remarks, indent=2)
