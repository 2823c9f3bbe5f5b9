"""The verdict on one case: the same outputs from two arrangements, or no gradient under the mask."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..kit.comparing import ROUNDS, Gap, Tolerance, Unlike, beyond_rounding, difference, leak_of
from ..kit.finding import Broken, Finding, Way
from ..kit.outputs import Array, as_array
from ..trace import trace
from . import diagnosis, display
from .arrangements import NOTHING, Arrangement
from .cases import Rows
from .declaration import gradient_name
from .diagnosis import Unsteady
from .protocol import MaskedSubject, RowList
from .refusals import judge_exception, judge_nan
from .running import ArrangementRun, Trial, whole_gradient

_REDRAWS_TO_WEIGH_A_LEAK = 4
_HASTY_ROUNDS = 2
# A case with a longer row, or with just this many rows, is compared in both precisions.
_LONG_TOKENS, _ROWS_FOR_BOTH = 1_024, 2
_DRAWS_BY_POSITION = (
    "draws random numbers by position, as dropout does, and those differ from layout to layout. Call .eval() "
    "on its module, or skip this law"
)

Pairs = dict[str, tuple[Any, Any]]
"""The expected and the actual value of each output."""
Pairing = Callable[[Trial, Sequence[ArrangementRun]], Pairs]


class Disagreement(Broken):
    """It keeps what was compared, so that the cause can be looked for."""

    def __init__(self, findings: Sequence[Finding], trial: Trial, sides: Sequence[Arrangement]) -> None:
        super().__init__(findings)
        self.trial, self.sides = trial, sides


def trial_in_a_precision_that_it_takes(
    subject: MaskedSubject, rows: Rows, sides: Sequence[Arrangement]
) -> Trial:
    """float32, unless the function takes only float64, as a layer with such weights does."""
    usual = Trial(subject, rows, "float32")
    if not subject.declaration.may_get_float64 or _takes_its_precision(usual, sides):
        return usual
    precise = Trial(subject, rows, "float64")
    return precise if _takes_its_precision(precise, sides) else usual


def _takes_its_precision(trial: Trial, sides: Sequence[Arrangement]) -> bool:
    raised = [trial.run(side).raised for side in sides]
    if any(each is None or each.failed_check for each in raised):
        return True
    others, shortest = trial.with_rows(trial.rows.redrawn(0)), trial.declaration.min_tokens
    return any(others.answers_unpadded(shortest + extra, count) for extra, count in ((3, 4), (0, 1), (15, 2)))


def _both_sides(trial: Trial, runs: Sequence[ArrangementRun]) -> Pairs:
    expected, actual = runs
    names = dict.fromkeys([*expected.outputs, *actual.outputs])
    if expected.misshapen or actual.misshapen:
        unread = {*expected.misshapen, *actual.misshapen, *map(gradient_name, trial.declaration.grad)}
        names = [name for name in names if name not in unread]
    return {name: (expected.outputs.get(name), actual.outputs.get(name)) for name in names}


def _idle_lines_without_a_number(trial: Trial, done: ArrangementRun) -> np.ndarray:
    """For each line of the one batch, whether it is an idle row whose own output is NaN or infinite."""
    (batch,), (answer,) = done.batches, done.answers
    found = np.zeros(len(batch.grid.rows), bool)
    if done.misshapen:
        return found
    for name, value in answer.outputs.items():
        kind = trial.declaration.kind_of(name)
        if not batch.frame.shape_of(kind) or (batch.frame.packed and kind != "row"):
            continue
        for line in np.flatnonzero(batch.grid.rows == NOTHING):
            array, index = (value[line], ()) if isinstance(value, RowList) else (as_array(value), line)
            if array is not None and not np.isfinite(array.values[index]).all():
                found[line] = True
    return found


def _gradients_with_zeros(
    trial: Trial, runs: Sequence[ArrangementRun], *, in_the_context: bool = False
) -> Pairs:
    """Each whole gradient as it should be, with zeros under the mask or in the context, and as it is."""
    (batch,), (answer,), pairs = runs[0].batches, runs[0].answers, {}
    # An idle row's own output may be NaN or infinite. That output is ignored, and so is what it sends back.
    ignored = _idle_lines_without_a_number(trial, runs[0])
    for name in trial.declaration.grad:
        # At a singular point, such as the deviation of equal values, NaN times the mask's 0 gets everywhere.
        active = runs[0].outputs.get(gradient_name(name))
        if active is not None and np.isfinite(active.values).all():
            gradient = whole_gradient(name, batch, answer)
            kind = trial.declaration.kinds[name]
            mask = batch.frame.grid_of(kind).mask
            if not in_the_context:
                masked = ~mask & ~ignored[:, None]
            elif name in trial.declaration.scored:
                masked = mask & ~batch.frame.loss_mask(kind)
            else:
                masked = np.zeros_like(mask)
            expected = gradient.values.copy()
            expected[batch.frame.shaped(kind, masked)] = 0
            pairs[gradient_name(name)] = (Array(expected, gradient.dtype), gradient)
    return pairs


class _Comparison:
    """Of runs that all gave an answer."""

    def __init__(self, trial: Trial, sides: Sequence[Arrangement], pairing: Pairing, exact: bool) -> None:
        self._trial, self._sides, self._pairing = trial, sides, pairing
        self._runs = [trial.run(side) for side in sides]
        self._tolerance = Tolerance(trial.declaration.rtol, exact)
        self._pairs = pairing(trial, self._runs)

    def findings(self) -> list[Finding]:
        trial, runs, settled = self._trial, self._runs, trace.brief.settled
        trace.outputs = set(self._pairs)
        diagnosis.require_named_outputs(trial, runs)
        grids = [grid for side in self._sides for grid in side.parts]
        trace.sizes = {"tokens": max(g.shape[1] for g in grids), "rows": max(g.shape[0] for g in grids)}
        differences = {
            name: found
            for name, pair in self._pairs.items()
            if name not in settled and (found := difference(*pair, self._tolerance))
        }
        unsteady = diagnosis.unsteady_outputs(trial, runs[0]) if differences else Unsteady(set(), set())
        findings = self._wrong_values({n: d for n, d in differences.items() if isinstance(d, Gap)}, unsteady)
        findings += self._wrong_forms({n: d for n, d in differences.items() if isinstance(d, Unlike)})
        for name in runs[0].outputs:
            if name not in {*settled, *(finding.output for finding in findings)} and runs[0].has_nan(name):
                findings += judge_nan(trial, runs, name)
        if findings and not trace.brief.hasty:
            # A gradient follows from every output.
            names, results = {finding.output for finding in findings}, runs[0].answers[0].outputs
            has_gradient = not names.isdisjoint(map(gradient_name, trial.declaration.grad))
            diagnosis.require_declared_outputs(trial, runs, [*names, *(results if has_gradient else ())])
        return findings

    def _wrong_forms(self, unlike: dict[str, Unlike]) -> list[Finding]:
        findings = {
            name: display.unlike(self._trial, self._runs, name, found) for name, found in unlike.items()
        }
        for done in self._runs:
            for name in done.misshapen.keys() - trace.brief.settled:
                findings[name] = display.misshapen(self._trial, self._runs, done, name)
        return list(findings.values())

    def _wrong_values(self, gaps: dict[str, Gap], unsteady: Unsteady) -> list[Finding]:
        # An output that moves by itself would pass for rounding that explains any gap.
        may_round = {name: gap for name, gap in gaps.items() if name not in unsteady.by_more}
        hasty = trace.brief.hasty
        if self._tolerance.exact:
            # Atomic sums move the last bits of one and the same batch.
            names = [] if self._trial.declaration.bitwise else self._moving_by_themselves(gaps, unsteady)
            may_round = {name: Gap(*self._pairs[name], Tolerance(self._tolerance.rtol)) for name in names}
        left = beyond_rounding(may_round, self._with_other_rounding, _HASTY_ROUNDS if hasty else ROUNDS)
        trace.mark("a gap that rounding explains", len(left) < len(may_round))
        gaps = {
            name: left.get(name, gap) for name, gap in gaps.items() if name in left or name not in may_round
        }
        if not gaps:
            return []
        has_two_layouts = not self._sides[0].is_laid_out_as(self._sides[-1])
        random = diagnosis.random_outputs(self._trial, self._runs) if has_two_layouts and not hasty else ()
        leaks = self._leaks(gaps) if trace.brief.weighs_leaks else {}
        return [
            replace(
                display.wrong_value(self._trial, self._runs, name, gap, self._tolerance.exact),
                leak=leaks.get(name, 0.0),
                marginal=gap.marginal,
                doubt=_DRAWS_BY_POSITION if name in random else "",
            )
            for name, gap in gaps.items()
        ]

    def _moving_by_themselves(self, gaps: dict[str, Gap], unsteady: Unsteady) -> list[str]:
        def moves(name: str) -> bool:
            is_doubtful = gaps[name].marginal and not trace.brief.hasty and name not in unsteady.by_more
            return is_doubtful and diagnosis.moves_now_and_then(self._trial, self._runs, name)

        return [name for name in gaps if name in unsteady.in_their_last_bits or moves(name)]

    def _with_other_rounding(self, round: int, names: Iterable[str]) -> Iterator[tuple[str, int, Any]]:
        for side, done in enumerate(self._trial.run_with_other_rounding(self._sides, round)):
            if done is None or done.raised:
                continue
            if len(self._sides) == 1:
                pairs = self._pairing(self._trial, [done])
                yield from ((name, 1, pairs[name][1]) for name in names if name in pairs)
            else:
                yield from ((name, side, done.outputs.get(name)) for name in names)

    def _leaks(self, names: Iterable[str]) -> dict[str, float]:
        """With other values too, since one case's result or gap may be near zero by chance."""
        samples = [self._pairs]
        for round in range(_REDRAWS_TO_WEIGH_A_LEAK):
            other = self._trial.with_rows(self._trial.rows.redrawn(round))
            runs = [done for side in self._sides if (done := other.run_again(side)) and not done.raised]
            if len(runs) == len(self._sides):
                samples.append(self._pairing(other, runs))
        tolerance = Tolerance(self._tolerance.rtol)
        found = {n: [difference(*pairs[n], tolerance) for pairs in samples if n in pairs] for n in names}
        return {name: leak_of(gap for gap in own if isinstance(gap, Gap)) for name, own in found.items()}


def _findings(trial: Trial, sides: Sequence[Arrangement], pairing: Pairing, exact: bool) -> list[Finding]:
    runs = [trial.run(side) for side in sides]
    if not any(done.raised for done in runs):
        return _Comparison(trial, sides, pairing, exact).findings()
    if not runs[0].raised:
        diagnosis.unsteady_outputs(trial, runs[0])
    return judge_exception(trial, runs)


def _judge(
    subject: MaskedSubject, rows: Rows, sides: Sequence[Arrangement], pairing: Pairing, exact: bool
) -> Trial:
    """Sums in another order are compared in float64, where that runs and gives no NaN.

    Some faults exist only in float32, such as an underflow in a long row. So some cases get both.
    """
    trace.mark("a row of over 16 tokens", max(rows.lengths) > 16)
    trace.mark("over 8 rows", len(rows.lengths) > 8)
    trial, findings = Trial(subject, rows, "float64"), None
    tries_float64 = not exact and subject.declaration.may_get_float64
    if tries_float64 and not any(trial.run(side).raised for side in sides):
        findings = _findings(trial, sides, pairing, exact)
    # Code that was written for float32 may fail in float64 on a path that only one batch takes.
    gets_both = not findings and (max(rows.lengths) > _LONG_TOKENS or len(rows.lengths) == _ROWS_FOR_BOTH)
    if findings is None or gets_both or any(finding.way is Way.NAN for finding in findings):
        trace.refusals.clear()
        trial = trial_in_a_precision_that_it_takes(subject, rows, sides)
        findings = _findings(trial, sides, pairing, exact)
    if findings:
        if not trace.brief.hasty:
            diagnosis.require_declared_inputs(trial)
        raise Disagreement([display.with_advice_on_defaults(trial, each) for each in findings], trial, sides)
    return trial


def expect_same(
    subject: MaskedSubject, rows: Rows, plain: Arrangement, other: Arrangement, *, exact: bool = False
) -> None:
    """Sums in another order round in another way, so unless told, only batches with one mask are exact."""
    declaration, same_mask = subject.declaration, plain.is_laid_out_as(other)
    if same_mask and not other.refill and not other.redrawn:
        trace.checked_nothing = "the case lays its rows out in only one way"
        return
    # Sound code may round a row's values by its neighbours', as a difference of running sums does.
    is_masked = not other.redrawn or other.redrawn.in_the_context
    if not is_masked and other.watched.is_everything_in(rows.lengths):
        trace.checked_nothing = "the case gives no token another value"
        return
    exact = exact or declaration.bitwise or (same_mask and is_masked and declaration.exact)
    done = _judge(subject, rows, (plain, other), _both_sides, exact).run(plain)
    if not done.raised and not any(
        isinstance(each, Array) and each.values.size for each in done.outputs.values()
    ):
        trace.checked_nothing = "the result held no number"


def expect_no_gradient_in_the_context(subject: MaskedSubject, rows: Rows, side: Arrangement) -> None:
    outputs = trace.outputs
    _judge(
        subject, rows, (side,), partial(_gradients_with_zeros, in_the_context=True), subject.declaration.exact
    )
    trace.outputs |= outputs


def expect_no_gradient(subject: MaskedSubject, rows: Rows, side: Arrangement) -> None:
    declaration = subject.declaration
    done = _judge(subject, rows, (side,), _gradients_with_zeros, declaration.exact).run(side)
    if done.raised:
        return
    for name in declaration.grad:
        if name not in done.answers[0].gradients:
            trace.checked_nothing = (
                f"no gradient reaches {name} at all. Take it out of grad=, or do not detach it"
            )
        elif gradient_name(name) not in trace.outputs:
            trace.not_compared("an active token's gradient was NaN or infinite")
