"""The verdict on one case: the same results from two arrangements, or no gradient under the mask."""

import math
from collections.abc import Callable
from contextlib import suppress
from random import Random
from typing import NamedTuple

from hypothesis import reject

from ...reference.masked.layout import Layout, active_places
from ..expect import Violation
from ..trace import trace
from . import display
from .cases import Rows
from .comparing import Gap, Numbers, Pair, beyond_rounding, gaps_over
from .protocol import CannotCheck, MaskedSubject, Precision, Raised
from .running import Arrangement, Run, batches_of, gradient_name, gradient_of, precisions, run


class _Finding(NamedTuple):
    violation: Violation
    by_a_number: bool
    """As against an exception, a NaN or an infinity."""


def not_compared(reason: str) -> None:
    trace.hollow = reason
    trace.mark(f"not compared: {reason}")


def _numbers(done: Run) -> Numbers:
    return {name: quantity.numbers for name, quantity in done.quantities.items()}


def _shapes(done: Run) -> str:
    shapes = ((name, sorted(map(list, each.shapes))) for name, each in sorted(done.quantities.items()))
    return ", ".join(f"{name} of shape {' and '.join(map(str, own))}" for name, own in shapes)


def run_plain(subject: MaskedSubject, case: Rows, plain: Arrangement, exact: bool) -> tuple[Run, Precision]:
    """Raises the float32 error if the function takes the batch in no precision."""
    errors = {}
    for precision in precisions(subject.declaration, exact):
        try:
            return run(subject, case, plain, precision), precision
        except Raised as error:
            errors[precision] = error
    raise errors["float32"]


def _run_or_refuse(
    subject: MaskedSubject, case: Rows, plain: Arrangement, exact: bool
) -> tuple[Run, Precision]:
    trace.mark("a row of over 16 tokens", max(case.lengths) > 16)
    trace.mark("over 8 rows", len(case.lengths) > 8)
    try:
        return run_plain(subject, case, plain, exact)
    except Raised as error:
        trace.hollow = f"the plain batch raised {error}"
        reject()


def _repeats_exactly(subject: MaskedSubject, first: Run, again: Callable[[], Run]) -> bool:
    """Results that move by themselves would pass for a fault, or for rounding that explains any fault."""
    with suppress(Raised):
        second = again()
        pair = Pair(_numbers(first), _numbers(second))
        if _shapes(first) == _shapes(second) and not gaps_over(pair, subject.declaration.rtol):
            return not gaps_over(pair, 0.0)
    raise CannotCheck(
        "gave different results for the same batch, so no two batches can be compared. Build its state "
        "afresh in each call, and seed any generator of its own"
    )


def _unexplained(subject: MaskedSubject, pair: Pair, nudged: Callable[[Random], Pair]) -> list[Gap]:
    wide = gaps_over(pair, subject.declaration.rtol)
    left = beyond_rounding(wide, pair, nudged)
    trace.mark("a gap that rounding explains", bool(wide) and not left)
    return left


def _compare(
    subject: MaskedSubject,
    case: Rows,
    sides: tuple[Arrangement, Arrangement],
    first: Run,
    precision: Precision,
    exact: bool,
) -> _Finding | None:
    plain, other = sides
    declaration = subject.declaration
    try:
        second = run(subject, case, other, precision)
    except Raised as error:
        _repeats_exactly(subject, first, lambda: run(subject, case, plain, precision))
        failed = Run(batches_of(declaration, case, other), [], {})
        detail = display.side_by_side(declaration, [(plain, first), (other, failed)])
        what = "the first batch gives a result, and the other an exception"
        return _Finding(Violation(what, expected="a result", actual=str(error), detail=detail), False)

    alike = _shapes(first) == _shapes(second)
    pair = Pair(_numbers(first), _numbers(second))
    gaps = gaps_over(pair, 0.0 if exact else declaration.rtol) if alike else []
    if alike and not gaps:
        return None
    steady = _repeats_exactly(subject, first, lambda: run(subject, case, plain, precision))
    shown = [(plain, first), (other, second)]
    if not alike:
        detail = display.side_by_side(declaration, shown)
        what = "the results differ in shape"
        return _Finding(Violation(what, expected=_shapes(first), actual=_shapes(second), detail=detail), True)

    def nudged(random: Random) -> Pair:
        return Pair(*(_numbers(run(subject, case, side, precision, random)) for side in sides))

    if not (exact and steady) and not (gaps := _unexplained(subject, pair, nudged)):
        return None
    return _Finding(display.difference(declaration, shown, pair, gaps[0]), math.isfinite(gaps[0].size))


def expect_same(subject: MaskedSubject, case: Rows, plain: Arrangement, other: Arrangement) -> None:
    """Sums in another order round in another way, so only batches with one and the same mask are exact."""
    same_mask = list(plain.parts) == list(other.parts)
    if same_mask and not other.refill:
        trace.hollow = "the case lays its rows out in only one way"
        return
    exact = same_mask and subject.declaration.exact
    first, precision = _run_or_refuse(subject, case, plain, exact)
    finding = _compare(subject, case, (plain, other), first, precision, exact)
    if finding and not finding.by_a_number and precision == "float64":
        # Code that was written for float32 may fail in float64 on a path that only the other batch takes.
        with suppress(Raised):
            first = run(subject, case, plain, "float32")
            finding = _compare(subject, case, (plain, other), first, "float32", exact)
    if finding:
        raise finding.violation
    if all(map(math.isnan, first.results)):
        not_compared("the plain batch's results were all NaN" if first.results else "the result was empty")


def _ignored_places(subject: MaskedSubject, done: Run, count: int) -> set[int]:
    """Idle rows whose own output is NaN or infinite. That output is ignored, and so is what it sends back."""
    layout, places = done.batches[0].layout, set()
    for output in done.answers[0].outputs.values() if subject.declaration.output != "scalar" else ():
        given, size = len(output.numbers) // len(layout), count // len(layout)
        for position, line in enumerate(layout):
            own = output.numbers[position * given : (position + 1) * given]
            if line.row is None and not all(map(math.isfinite, own)):
                places.update(range(position * size, (position + 1) * size))
    return places


def _gradients(subject: MaskedSubject, done: Run) -> Pair:
    """Each whole gradient as it should be, with zeros under the mask, and as it is."""
    pair, (batch,), (answer,) = Pair({}, {}), done.batches, done.answers
    for name in subject.declaration.grad:
        declared, numbers = subject.declaration.inputs[name], gradient_of(name, batch, answer).numbers
        free = _ignored_places(subject, done, len(numbers))
        free = free.union(*active_places(batch.layout, declared.size, declared.per_token).values())
        pair.expected[gradient_name(name)] = [n if place in free else 0.0 for place, n in enumerate(numbers)]
        pair.actual[gradient_name(name)] = numbers
    return pair


def expect_no_gradient(subject: MaskedSubject, case: Rows, layout: Layout) -> None:
    declaration, plain = subject.declaration, Arrangement("the batch", [layout])
    done, precision = _run_or_refuse(subject, case, plain, declaration.exact)
    # At a singular point, such as the deviation of equal values, NaN times the mask's 0 gets everywhere.
    active = [number for name in declaration.grad for number in done.quantities[gradient_name(name)].numbers]
    if not all(map(math.isfinite, active)) or all(map(math.isnan, done.results)):
        not_compared("an active token's gradient, or every result, was NaN or infinite")
        return

    def nudged(random: Random) -> Pair:
        return _gradients(subject, run(subject, case, plain, precision, random))

    pair = _gradients(subject, done)
    if gaps := gaps_over(pair, 0.0) if declaration.exact else _unexplained(subject, pair, nudged):
        raise display.stray_gradient(declaration, (plain, done), pair, gaps[0])
    for name in declaration.grad:
        if name not in done.answers[0].gradients:
            trace.hollow = f"no gradient reaches {name} at all. Take it out of grad=, or do not detach it"
