"""Tells a wrong declaration from a finding, by trying the function on a few more batches."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from hypothesis.errors import UnsatisfiedAssumption

from ..kit.comparing import EXACTLY, difference, repeats
from ..kit.finding import Misdeclared, Raised
from ..kit.outputs import as_array
from ..trace import trace
from .arrangements import Arrangement, lay_out
from .declaration import Declaration
from .kinds import SCALARS, as_declared
from .protocol import Batch
from .running import ArrangementRun, Trial, described

_OTHER_SEEDS = range(1, 5)
_MAX_LISTED_OUTPUTS = 8
_REPEATS_FOR_A_TINY_GAP = 8

Samples = list[tuple[tuple[int, ...], Batch]]
"""An output's shape in several batches. One alone could fit a kind by chance."""


def require_declared_inputs(trial: Trial) -> None:
    """With a dimension missing from its input, a layer runs only where the width happens to be that size.

    Only the width is changed. The function took this case's rows, and may well refuse others.
    """
    shortest, lengths = trial.declaration.min_tokens, trial.rows.lengths
    answered, errors = 0, list[Raised]()
    for width in sorted(
        {shortest, shortest + 1, shortest + 2, shortest + 4, *(max(lengths) + n for n in (0, 1, 3))}
    ):
        done = trial.run_unpadded(width, len(lengths)) if width <= trial.declaration.max_tokens else None
        if done and done.raised and not done.raised.failed_check:
            errors.append(done.raised)
        elif done:
            answered += 1
            if answered > 1:
                return
    if len(errors) > 1:
        raise Misdeclared(
            f"raises even on batches that have no padding: {errors[0]}. Check each input's shape= and dtype="
        )


def _samples(runs: Sequence[ArrangementRun], output: str) -> Samples:
    pairs = (pair for done in runs for pair in zip(done.answers, done.batches, strict=False))
    arrays = ((as_array(answer.outputs.get(output)), batch) for answer, batch in pairs)
    return [(array.values.shape, batch) for array, batch in arrays if array is not None]


def _fits(kind: str, samples: Samples) -> bool:
    shapes = {batch.frame.own_shape(kind, shape) for shape, batch in samples}
    return len(shapes) == 1 and None not in shapes


def _finer_kinds(declaration: Declaration, kind: str) -> list[str]:
    """Those that begin with more of the batch's dimensions, the coarsest first."""
    along_axes = list(dict.fromkeys([*declaration.axes, *declaration.kinds.values()]))
    along_axes = [each for each in along_axes if each != "row"]
    if kind in SCALARS:
        return ["row", *along_axes]
    return along_axes if kind == "row" else []


def _probes(trial: Trial, *extra_tokens: tuple[int, ...]) -> list[ArrangementRun]:
    """Each axis has another width, so that none is taken for another."""
    runs, declaration = [], trial.declaration
    for extras in extra_tokens:
        lengths = [min(declaration.min_tokens + n, declaration.max_tokens) for n in extras]
        others = {
            axis: min(max(lengths) + 1 + index, declaration.max_tokens)
            for index, axis in enumerate(trial.rows.other_lengths)
        }
        rows = trial.rows.with_lengths(
            [n for n in lengths for _ in range(trial.rows.group_size)], others
        ).redrawn(0)
        runs.append(trial.with_rows(rows).run_again(Arrangement("", [lay_out(rows.lengths)])))
    return [done for done in runs if done and not done.raised]


def _remedy(declaration: Declaration, kind: str, runs: Sequence[ArrangementRun], output: str) -> str:
    names, samples = runs[0].answers[0].outputs.keys(), _samples(runs, output)
    if any(answer.outputs.keys() != names for done in runs for answer in done.answers):
        return 'Return the same outputs for every batch. A list with an entry for each row is output="row"'
    for other in reversed(["scalar", *_finer_kinds(declaration, "scalar")]):
        if all(_fits(other, own) for name in names if (own := _samples(runs, name))):
            return f"Declare output={as_declared(other)}"
        if _fits(other, samples):
            return (
                f"Give output= as a dict or a tuple that mirrors the result, with {as_declared(other)} here"
            )
    for axis in range(len(samples[0][1].frame.shape_of(kind)), min(len(shape) for shape, _ in samples)):
        for own, letter in enumerate("BT"):
            if all(shape[axis] == batch.grid.shape[own] for shape, batch in samples):
                return f"Its dimension {axis} follows {letter}: move that to the front, or reduce over it"
    if declaration.packed and all(shape[:1] == (1,) for shape, _ in samples):
        return "Drop its first dimension, which is 1"
    return 'Pad or scatter it into that shape, or return a list with a tensor for each row as output="row"'


def require_declared_outputs(trial: Trial, runs: Sequence[ArrangementRun], outputs: Iterable[str]) -> None:
    """A wrong shape is a finding if rows alone, or else rows in company, give the declared one."""
    declaration = trial.declaration
    alone, together = _probes(trial, (2,), (4,)), _probes(trial, (1, 4, 0), (5, 2, 6, 1))
    everything = [*together, *alone, *runs]
    for output in sorted(set(outputs)):
        if not (samples := _samples(everything, output)):
            continue
        kind = declaration.kind_of(output)
        if len(alone) < 2 and len(together) < 2:
            is_sound = any(_fits(kind, [sample]) for sample in _samples(runs, output))
        else:
            finer_kind_fits = any(_fits(other, samples) for other in _finer_kinds(declaration, kind))
            groups = (_samples(group, output) for group in (alone, together) if len(group) == 2)
            is_sound = not finer_kind_fits and any(_fits(kind, own) or not own for own in groups)
        if not is_sound:
            shape, batch = samples[0]
            if declaration.carries_state:
                raise Misdeclared(
                    f"returned the shape {list(shape)} as its {output} for a chunk of "
                    f"{list(batch.grid.shape)}. Return outputs for each token of the chunk, as [B, t, ...]"
                )
            raise Misdeclared(
                f"returned the shape {list(shape)} as its {output} for {described(batch)}, but "
                f"output={as_declared(kind)} means {declaration.meaning_of(kind)}. "
                f"{_remedy(declaration, kind, everything, output)}"
            )


def require_named_outputs(trial: Trial, runs: Sequence[ArrangementRun]) -> None:
    """A misspelt name would leave its output out. Those that are left out are listed in the report."""

    def outputs(runs: Sequence[ArrangementRun]) -> set[str]:
        return {name for done in runs for answer in done.answers for name in answer.outputs}

    left_out, named = runs[0].answers[0].left_out, trial.declaration.outputs
    if named.missing_from(outputs(runs)):
        found = outputs([*runs, *_probes(trial, (2,), (1, 4, 0))])
        if not found and not left_out:
            raise Misdeclared("gave None as its result. Return a tensor, or a tuple or dict of tensors")
        if missing := named.missing_from(found):
            has = ", ".join([*sorted(found), *left_out][:_MAX_LISTED_OUTPUTS])
            raise Misdeclared(f"has no {missing[0]}, which output= names. Its outputs are {has}")
    if left_out:
        more = len(left_out) - _MAX_LISTED_OUTPUTS
        names = ", ".join(left_out[:_MAX_LISTED_OUTPUTS]) + (f" and {more} more" if more > 0 else "")
        trace.mark(f"not compared: {names}, which output= leaves out")


class Unsteady(NamedTuple):
    """The outputs that change from one run to the next."""

    in_their_last_bits: set[str]
    by_more: set[str]
    """That is an error, except in a stream. There it is state that outlives a stream."""


def unsteady_outputs(trial: Trial, first: ArrangementRun) -> Unsteady:
    again = trial.run_again(first.arrangement)
    outputs = again.outputs if again else {}
    names = dict.fromkeys([*first.outputs, *outputs])
    changing = [n for n in names if not repeats(first.outputs.get(n), outputs.get(n), trial.declaration.rtol)]
    if changing and not trial.declaration.carries_state:
        raise Misdeclared(
            f"gave different results for the same batch, as its {changing[0]}, so no two batches can be "
            "compared. Build its state afresh in each call, and seed any generator of its own"
        )
    differing = {name for name in names if difference(first.outputs.get(name), outputs.get(name), EXACTLY)}
    return Unsteady(differing - set(changing), set(changing))


def moves_now_and_then(trial: Trial, runs: Sequence[ArrangementRun], output: str) -> bool:
    """Whether the output's last bits change in some repeat of a run.

    An atomic sum is the same in most runs, and the odd one may be on either side.
    """
    for done in list(runs) * _REPEATS_FOR_A_TINY_GAP:
        again = trial.run_again(done.arrangement)
        pair = (done.outputs.get(output), again.outputs.get(output) if again else None)
        if difference(*pair, EXACTLY):
            return repeats(*pair, trial.declaration.rtol)
    return False


def _draws_by_position(trial: Trial, runs: Sequence[ArrangementRun]) -> bool:
    """Weights that are drawn in each call are the same for every batch, and dropout is not."""
    draws = trial.subject.random_draws(runs[0].batches[0])
    if not draws:
        return False
    count, width = runs[0].batches[0].grid.shape
    larger = trial.run_unpadded(min(2 * width, trial.declaration.max_tokens), 2 * count)
    for batch in (*runs[1].batches[:1], *(larger.batches if larger else ())):
        with suppress(Raised, UnsatisfiedAssumption):
            if trial.subject.random_draws(batch) != draws:
                return True
    return False


def random_outputs(trial: Trial, runs: Sequence[ArrangementRun]) -> set[str]:
    """Those that depend on random numbers that are drawn by position, and so on the layout."""
    if not _draws_by_position(trial, runs):
        return set()
    pairs = [(done, trial.run_again(done.arrangement, seed)) for done in runs for seed in _OTHER_SEEDS]
    return {
        name
        for done, other in pairs
        for name, value in done.outputs.items()
        if other and not repeats(value, other.outputs.get(name), trial.declaration.rtol)
    }
