"""Puts a finding into words: which output broke, where, and what the plain run gave."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from ..kit.comparing import Gap, Unlike, digits_that_differ, number_text
from ..kit.finding import Finding, Way
from .kinds import SCALARS, axes_of
from .pictures import Focus, side_by_side
from .reading_back import places_of
from .running import ArrangementRun, Trial


def _element(shape: tuple[int, ...], place: tuple[int, ...]) -> tuple[int, list[str]]:
    """Its flat index, and its name if it is not the only one."""
    if np.prod(shape) <= 1:
        return 0, []
    name = f"element {place[0] if len(place) == 1 else list(place)}"
    return int(np.ravel_multi_index(place, shape)), [name]


def _in_a_list(pieces: Sequence[tuple[int, ...]], index: int) -> tuple[int, tuple[int, ...]]:
    """Which tensor holds an element of them all, and where."""
    ends = np.cumsum([math.prod(shape) for shape in pieces])
    piece = int(np.searchsorted(ends, index, side="right"))
    within = index - ends[piece] + math.prod(pieces[piece])
    return piece, tuple(map(int, np.unravel_index(within, pieces[piece])))


def _locate(trial: Trial, done: ArrangementRun, output: str, place: tuple[int, ...]) -> tuple[Focus, str]:
    """For a place in an output as it was read back."""
    kind, array = trial.declaration.kind_of(output), done.outputs[output]
    shape, row, token, words = array.values.shape, None, None, []
    if kind not in SCALARS:
        first, shape, own = place[0], shape[1:], place[1:]
        if array.pieces:
            first, own = _in_a_list(array.pieces, first)
            shape = array.pieces[first]
        places, place = places_of(kind, done.frames, done.arrangement), own
        row, token = int(places.rows[first]), int(places.tokens[first]) if axes_of(kind) else None
        sizes = [trial.rows.lengths_along(axis)[row] for axis in axes_of(kind)]
        along = zip(axes_of(kind), np.unravel_index(token or 0, sizes), strict=True)
        words = [f"row {row}", *(f"active {axis} {index}" for axis, index in along)]
    elif done.arrangement.ranks == "same":
        words, shape, place = [f"rank {place[0]}"], shape[1:], place[1:]
    element, name = _element(shape, place)
    return Focus(output, row, token, element), f" at {', '.join(words + name)}" if words or name else ""


def _stray_gradient(trial: Trial, done: ArrangementRun, output: str, gap: Gap) -> Finding:
    kind, (frame,) = trial.declaration.kind_of(output), done.frames
    leading = frame.shape_of(kind)
    place, own = gap.place[: len(leading)], slice(len(leading), None)
    element, name = _element(gap.shape[own], gap.place[own])
    grid = frame.grid_of(kind)
    places = frame.shaped(kind, np.arange(grid.tokens.size).reshape(grid.shape))
    line, column = divmod(int(places[place]), grid.shape[1])
    titles = ["row", *("column" if axis == "token" else axis for axis in axes_of(kind))]
    indices = (line, column) if frame.packed else place
    words = [f"{title} {index}" for title, index in zip(titles, indices, strict=False)]
    focus = Focus(output, element=element, place=(line, column))
    why = "context" if grid.mask[line, column] else "masked"
    what = f"the {output} is not zero at {', '.join(words + name)}, which is {why}"
    picture = side_by_side(trial.declaration, [done], focus)
    return Finding(gap.way, what, "0", number_text(gap.values[1], 4), output, detail=picture)


def with_advice_on_defaults(trial: Trial, finding: Finding) -> Finding:
    advice = (
        f"{name} was not passed, because it has a default. If your caller passes it, remove the default."
        for name in trial.declaration.left_to_defaults
    )
    return replace(finding, detail=(*finding.detail, *advice))


def _advice_on_parts(trial: Trial, done: ArrangementRun) -> tuple[str, ...]:
    if trial.declaration.even_parts or not done.arrangement.has_uneven_parts:
        return ()
    return ("The parts differ in their number of rows. If yours never do, declare even_parts=True.",)


def _advice_on_a_value(trial: Trial, done: ArrangementRun, focus: Focus, gap: Gap) -> tuple[str, ...]:
    """For sound code whose declaration leaves out what its caller does."""
    declaration, arrangement, (expected, actual) = trial.declaration, done.arrangement, gap.values
    kind, is_a_gradient = declaration.kind_of(focus.output), focus.output not in done.answers[0].outputs
    is_multiplied = math.isclose(actual, expected * len(arrangement.parts), rel_tol=1e-3)
    if arrangement.ranks == "same" and is_a_gradient and is_multiplied:
        return ('That is once for each rank. If DDP will average this gradient, declare ranks="mean".',)
    if arrangement.redrawn and arrangement.redrawn.in_the_context and kind in declaration.scored_axes:
        (frame,) = done.frames
        if (
            not is_a_gradient
            and not frame.loss_mask(kind)[focus.row][frame.grid_of(kind).mask[focus.row]][focus.token]
        ):
            return ("That token is context. If your caller masks this output, apply loss_mask in the gate.",)
    return _advice_on_parts(trial, done)


def wrong_value(trial: Trial, runs: Sequence[ArrangementRun], output: str, gap: Gap, exact: bool) -> Finding:
    if len(runs) == 1:
        return _stray_gradient(trial, runs[0], output, gap)
    way = gap.way
    if trial.declaration.carries_state:  # All after the first token that differs follows from it.
        gap = copy(gap)
        gap.keep_the_first(places_of("token", runs[0].frames, runs[0].arrangement).tokens)
    (expected, actual), (plain, other) = gap.values, (done.arrangement for done in runs)
    focus, where = _locate(trial, runs[0], output, gap.place)
    digits = digits_that_differ(expected, actual)
    detail = side_by_side(trial.declaration, runs, focus._replace(digits=digits))
    if exact and gap.marginal and not (trial.declaration.bitwise or trial.declaration.carries_state):
        detail += ("The gap is tiny. If rounding may depend on masked values here, declare exact=False.",)
    detail += _advice_on_a_value(trial, runs[1], focus, gap)
    is_combined = trial.declaration.kind_of(output) in SCALARS and len(other.parts) > 1
    summed = {"same": "", "mean": ", averaged"}.get(other.ranks or "", ", added up") if is_combined else ""
    return Finding(
        way,
        f"the {output} differs{where}",
        f"{number_text(expected, digits)} ({plain.title})",
        f"{number_text(actual, digits)} ({other.title}{summed})",
        output,
        detail=detail,
    )


def unlike(trial: Trial, runs: Sequence[ArrangementRun], output: str, found: Unlike) -> Finding:
    plain, other = (done.arrangement.title for done in runs)
    what = f"the {output} differs" + (" in shape" if found.way is Way.SHAPE else "")
    picture = side_by_side(trial.declaration, runs, Focus(output))
    return Finding(
        found.way, what, f"{found.expected} ({plain})", f"{found.actual} ({other})", output, detail=picture
    )


def misshapen(trial: Trial, runs: Sequence[ArrangementRun], done: ArrangementRun, output: str) -> Finding:
    return Finding(
        Way.SHAPE,
        f"the {output} has the wrong shape",
        f"{trial.declaration.meaning_of(trial.declaration.kind_of(output))}, as other batches give",
        f"{done.misshapen[output]} ({done.arrangement.title})",
        output,
        detail=side_by_side(trial.declaration, runs, Focus(output)),
    )


def _unpadded(trial: Trial) -> str:
    return "rows of equal length" if trial.declaration.packed else "as many rows with no padding"


def nan_from_padding(trial: Trial, done: ArrangementRun, output: str) -> Finding:
    values = done.outputs[output].values
    place = tuple(map(int, np.unravel_index(np.isnan(values).argmax(), values.shape)))
    focus, where = _locate(trial, done, output, place)
    return Finding(
        Way.NAN,
        f"the {output} is no number{where}",
        f"a number ({_unpadded(trial)})",
        f"{values[place]} ({done.arrangement.title})",
        output,
        detail=side_by_side(trial.declaration, [done], focus),
    )


def exception(
    trial: Trial, runs: Sequence[ArrangementRun], failed: ArrangementRun, finding: Finding
) -> Finding:
    """Adds the batches to the finding of an exception, or of a failed check in the gate."""
    answered = [done for done in runs if not done.raised]
    detail = (*side_by_side(trial.declaration, runs if answered else [failed], Focus()), *finding.detail)
    detail += _advice_on_parts(trial, failed)
    if finding.way is not Way.EXCEPTION:
        return replace(finding, detail=detail)
    passing = answered[0].arrangement.title if answered else _unpadded(trial)
    return replace(
        finding,
        what=f"the call raises ({failed.arrangement.title})",
        expected=f"a result ({passing})",
        output="result",
        detail=detail,
    )
