"""The terminal and JSON reports of `control --tests`."""

from collections.abc import Sequence
from typing import Any

from ..commands.control_tests import Trial, Trials
from ..regression.endings import Ending
from ..regression.staging import StagedSource
from . import wording
from .console import say, table

_MAX_LISTED_FILES = 4
_MAX_DETAIL_CHARACTERS = 100


def _some(files: Sequence[object]) -> str:
    listed = ", ".join(map(str, files[:_MAX_LISTED_FILES])) or "nothing"
    more = len(files) - _MAX_LISTED_FILES
    return f"{listed} and {more} more" if more > 0 else listed


def _reason(trial: Trial) -> str:
    """Why the verdict is not what the two outcomes alone suggest."""
    if trial.again and trial.unstable:
        old, new = trial.again
        return (
            f"unstable: on the old source {trial.old.outcome}, then {old.outcome}; "
            f"on the new {trial.new.outcome}, then {new.outcome}"
        )
    if trial.verdict == "error":
        return "it cannot run on either source"
    if trial.verdict != "regressed" or trial.old.outcome == "passed":
        return ""
    if trial.old.ran and trial.first.is_worse:
        return "it now fails at a point that the old source got past"
    return "it fails, and did not itself run and fail on the old source"


def _detail(trial: Trial) -> str:
    again = trial.again[::-1] if trial.again else ()
    return next((ending.detail for ending in (trial.new, trial.old, *again) if ending.detail), "")


def _warnings(trials: Trials) -> list[str]:
    warnings = []
    if trials.old.files == trials.new.files and any(trial.verdict == "fixed" for trial in trials.trials):
        warnings.append(
            "The imported files are the same on both sides: the change is in data, or a test is flaky."
        )
    if trials.unbuilt:
        warnings.append(
            f"Nothing was built, so these changes may be untested (see --build): {_some(trials.unbuilt)}"
        )
    return warnings


def _show_apart(heading: str, trials: Sequence[Trial], style: str) -> None:
    if trials:
        say(heading, style=style)
    for trial in trials:
        said = (trial.test or "all tests", _reason(trial), _detail(trial).partition("\n")[0])
        say(": ".join(filter(None, said)), indent=2)


def show_trials(trials: Trials) -> None:
    for label, side in (("old", trials.old), ("new", trials.new)):
        say(f"{label} source: {side.name}", style="bold")
        imported = f"imported from it: {_some(sorted(side.files))}"
        say(*filter(None, [wording.provenance(side.tree), imported]), indent=2)
    say(f"the sides differ in: {_some(trials.differences)}")
    rows = [
        (
            t.test,
            t.old.outcome,
            t.new.outcome,
            t.verdict,
            _detail(t).partition("\n")[0][:_MAX_DETAIL_CHARACTERS],
        )
        for t in trials.trials
        if t.verdict not in ("held", "no proof", "error")
    ]
    if rows:
        table(("test", "old", "new", "verdict", "detail"), rows)
    _show_apart(
        "Counted as regressed:", [t for t in trials.trials if t.verdict == "regressed" and _reason(t)], "red"
    )
    _show_apart(
        "No proof: these did not show a fault of the old source, or did not show it twice.",
        [trial for trial in trials.trials if trial.verdict == "no proof"],
        "yellow",
    )
    _show_apart(
        f"Not checked under {trials.python}. Install what these need, or leave them out.",
        [trial for trial in trials.trials if trial.verdict == "error"],
        "bold red",
    )
    say(*_warnings(trials), style="yellow")
    say(trials.summary())


def _side(side: StagedSource) -> dict[str, Any]:
    tree = side.tree
    return {
        "name": side.name,
        "version": tree.version,
        "commit": tree.commit,
        "sha256": tree.sha256,
        "files": dict(sorted(side.files.items())),
    }


def _endings(old: Ending, new: Ending) -> dict[str, Any]:
    return {
        "old": {"outcome": old.outcome, "detail": old.detail},
        "new": {"outcome": new.outcome, "detail": new.detail},
    }


def trials_json(trials: Trials) -> dict[str, Any]:
    """The fields that tests add to the JSON report of `control`."""
    return {
        "old": _side(trials.old),
        "new": _side(trials.new),
        "summary": trials.summary(),
        "python": trials.python,
        "build": trials.build,
        "differences": [str(file) for file in trials.differences],
        "deselected": trials.deselected,
        "warnings": _warnings(trials),
        "tests": [
            {
                "test": trial.test,
                "verdict": trial.verdict,
                **_endings(trial.old, trial.new),
                "again": _endings(*trial.again) if trial.again else None,
                "unstable": trial.unstable,
                "reason": _reason(trial),
            }
            for trial in trials.trials
        ],
    }
