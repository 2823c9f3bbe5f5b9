"""Tells a wrong declaration from a finding, by trying the function on a few more batches."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from hypothesis.errors import UnsatisfiedAssumption

from ..kit.comparing import Tolerance, difference, repeats
from ..kit.finding import Misdeclared, Raised
from ..kit.outputs import as_array
from .arrangements import Arrangement, Grid, lay_out
from .batches import own_shape
from .declaration import MEANINGS, OUTPUTS
from .running import Run, Trial

_OTHER_SEEDS = range(1, 5)

Samples = list[tuple[tuple[int, ...], Grid]]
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
        elif done and (answered := answered + 1) > 1:
            return
    if len(errors) > 1:
        raise Misdeclared(
            f"raises even on batches that have no padding: {errors[0]}. Check each input's shape= and dtype="
        )


def _samples(runs: Sequence[Run], output: str) -> Samples:
    pairs = (pair for done in runs for pair in zip(done.answers, done.batches, strict=False))
    arrays = ((as_array(answer.outputs.get(output)), batch.grid) for answer, batch in pairs)
    return [(array.values.shape, grid) for array, grid in arrays if array is not None]


def _fits(kind: str, samples: Samples) -> bool:
    shapes = {own_shape(kind, shape, grid) for shape, grid in samples}
    return len(shapes) == 1 and None not in shapes


def _probes(trial: Trial, *extra_tokens: tuple[int, ...]) -> list[Run]:
    runs = []
    for extras in extra_tokens:
        lengths = [min(trial.declaration.min_tokens + n, trial.declaration.max_tokens) for n in extras]
        rows = replace(trial.rows.of_one_length(1, len(lengths)), lengths=lengths).redrawn(0)
        runs.append(trial.with_rows(rows).run_again(Arrangement("", [lay_out(lengths)])))
    return [done for done in runs if done and not done.raised]


def _remedy(kind: str, runs: Sequence[Run], output: str) -> str:
    names, samples = runs[0].answers[0].outputs.keys(), _samples(runs, output)
    if any(answer.outputs.keys() != names for done in runs for answer in done.answers):
        return "Return the same outputs for every batch: a list with an entry for each row must be stacked"
    for other in reversed(OUTPUTS):
        if all(_fits(other, own) for name in names if (own := _samples(runs, name))):
            return f'Declare output="{other}"'
    for axis in range(OUTPUTS.index(kind), min(len(shape) for shape, _ in samples)):
        for own, letter in enumerate("BT"):
            if all(shape[axis] == grid.shape[own] for shape, grid in samples):
                return f"Its dimension {axis} follows {letter}: move that to the front, or reduce over it"
    return "Pad or scatter it into that shape, and give outputs of another kind a target of their own"


def require_declared_outputs(trial: Trial, runs: Sequence[Run], outputs: Iterable[str]) -> None:
    """A wrong shape is a finding if rows alone, or else rows in company, give the declared one."""
    kind = trial.declaration.output
    alone, together = _probes(trial, (2,), (4,)), _probes(trial, (1, 4, 0), (5, 2, 6, 1))
    everything = [*together, *alone, *runs]
    for output in sorted(set(outputs)):
        if not (samples := _samples(everything, output)):
            continue
        if len(alone) < 2 and len(together) < 2:
            is_sound = any(_fits(kind, [sample]) for sample in _samples(runs, output))
        else:
            finer_kind_fits = any(_fits(other, samples) for other in OUTPUTS[OUTPUTS.index(kind) + 1 :])
            groups = (_samples(group, output) for group in (alone, together) if len(group) == 2)
            is_sound = not finer_kind_fits and any(_fits(kind, own) or not own for own in groups)
        if not is_sound:
            shape, grid = samples[0]
            raise Misdeclared(
                f"returned the shape {list(shape)} as its {output} for a mask of {list(grid.shape)}, but "
                f'output="{kind}" means {MEANINGS[kind]}. {_remedy(kind, everything, output)}'
            )


def unsteady_outputs(trial: Trial, first: Run) -> set[str]:
    """Those whose last bits change from one run to the next. It is an error if more than that does."""
    again, exactly = trial.run_again(first.arrangement), Tolerance(0.0, exact=True)
    outputs = again.outputs if again else {}
    for name in dict.fromkeys([*first.outputs, *outputs]):
        if not repeats(first.outputs.get(name), outputs.get(name), trial.declaration.rtol):
            raise Misdeclared(
                f"gave different results for the same batch, as its {name}, so no two batches can be "
                "compared. Build its state afresh in each call, and seed any generator of its own"
            )
    return {name for name, value in outputs.items() if difference(first.outputs[name], value, exactly)}


def _draws_by_position(trial: Trial, runs: Sequence[Run]) -> bool:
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


def random_outputs(trial: Trial, runs: Sequence[Run]) -> set[str]:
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
