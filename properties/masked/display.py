"""Puts a finding into words: which output broke, where, and what the plain run gave."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..kit.comparing import Gap, Unlike, digits_that_differ, number_text
from ..kit.finding import Finding, Way
from .declaration import MEANINGS, OUTPUTS
from .pictures import Focus, side_by_side
from .running import Run, Trial


def _element(shape: tuple[int, ...], place: tuple[int, ...]) -> tuple[int, list[str]]:
    """Its flat index, and its name if it is not the only one."""
    if np.prod(shape) <= 1:
        return 0, []
    return int(np.ravel_multi_index(place, shape)), [
        f"element {place[0] if len(place) == 1 else list(place)}"
    ]


def _locate(trial: Trial, output: str, shape: tuple[int, ...], place: tuple[int, ...]) -> tuple[Focus, str]:
    """For a place in an output as it was read back."""
    kind, row, token, words = trial.declaration.kind_of(output), None, None, []
    if kind == "token":
        ends = np.cumsum(trial.rows.lengths)
        row = int(np.searchsorted(ends, place[0], side="right"))
        token = place[0] - int(ends[row]) + trial.rows.lengths[row]
        words = [f"row {row}", f"active token {token}"]
    elif kind == "row":
        row, words = place[0], [f"row {place[0]}"]
    own = slice(0 if kind == "scalar" else 1, None)
    element, name = _element(shape[own], place[own])
    return Focus(output, row, token, element), f" at {', '.join(words + name)}" if words or name else ""


def _stray_gradient(trial: Trial, done: Run, output: str, gap: Gap) -> Finding:
    count = OUTPUTS.index(trial.declaration.kind_of(output))
    element, name = _element(gap.shape[count:], gap.place[count:])
    words = [f"{axis} {index}" for axis, index in zip(("row", "column"), gap.place[:count], strict=False)]
    picture = side_by_side(trial.declaration, [done], Focus(output, element=element, place=gap.place[:count]))
    what = f"the {output} is not zero at {', '.join(words + name)}, which is masked"
    return Finding(gap.way, what, "0", number_text(gap.values[1], 4), output, detail=picture)


def wrong_value(trial: Trial, runs: Sequence[Run], output: str, gap: Gap, exact: bool) -> Finding:
    if len(runs) == 1:
        return _stray_gradient(trial, runs[0], output, gap)
    (expected, actual), (plain, other) = gap.values, (done.arrangement for done in runs)
    focus, where = _locate(trial, output, gap.shape, gap.place)
    digits = digits_that_differ(expected, actual)
    detail = side_by_side(trial.declaration, runs, focus._replace(digits=digits))
    if exact and gap.marginal and not trial.declaration.bitwise:
        detail += ("The gap is tiny. If rounding may depend on masked values here, declare exact=False.",)
    summed = ", added up" if trial.declaration.kind_of(output) == "scalar" and other.parts[1:] else ""
    return Finding(
        gap.way,
        f"the {output} differs{where}",
        f"{number_text(expected, digits)} ({plain.title})",
        f"{number_text(actual, digits)} ({other.title}{summed})",
        output,
        detail=detail,
    )


def unlike(trial: Trial, runs: Sequence[Run], output: str, found: Unlike) -> Finding:
    plain, other = (done.arrangement.title for done in runs)
    what = f"the {output} differs" + (" in shape" if found.way is Way.SHAPE else "")
    picture = side_by_side(trial.declaration, runs, Focus(output))
    return Finding(
        found.way, what, f"{found.expected} ({plain})", f"{found.actual} ({other})", output, detail=picture
    )


def misshapen(trial: Trial, runs: Sequence[Run], done: Run, output: str) -> Finding:
    return Finding(
        Way.SHAPE,
        f"the {output} has the wrong shape",
        f"{MEANINGS[trial.declaration.output]}, as other batches give",
        f"{done.misshapen[output]} ({done.arrangement.title})",
        output,
        detail=side_by_side(trial.declaration, runs, Focus(output)),
    )


def nan_from_padding(trial: Trial, done: Run, output: str) -> Finding:
    values = done.outputs[output].values
    place = tuple(map(int, np.unravel_index(np.isnan(values).argmax(), values.shape)))
    focus, where = _locate(trial, output, values.shape, place)
    return Finding(
        Way.NAN,
        f"the {output} is no number{where}",
        "a number (as many rows with no padding)",
        f"{values[place]} ({done.arrangement.title})",
        output,
        detail=side_by_side(trial.declaration, [done], focus),
    )


def exception(trial: Trial, runs: Sequence[Run], failed: Run, finding: Finding) -> Finding:
    """Adds the batches to the finding of an exception, or of a failed check in the gate."""
    answered = [done for done in runs if not done.raised]
    detail = (*side_by_side(trial.declaration, runs if answered else [failed], Focus()), *finding.detail)
    if finding.way is not Way.EXCEPTION:
        return replace(finding, detail=detail)
    passing = answered[0].arrangement.title if answered else "as many rows with no padding"
    return replace(
        finding,
        what=f"the call raises ({failed.arrangement.title})",
        expected=f"a result ({passing})",
        output="result",
        detail=detail,
    )
