"""The three laws of a pool, and the snapshot that `diff` compares."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

from hypothesis import reject

from ..expect import Violation
from ..law import law
from ..trace import trace
from .cases import PoolHistory, describe
from .protocol import PoolSubject, Raised
from .run import Run, hard_states, run_alone
from .strategies import histories
from .views import difference, exact_text, show

_any_history = partial(histories, PoolHistory)


def _discard(reason: str) -> NoReturn:
    trace.hollow = reason
    reject()


def _expect_same(what: str, expected: Any, actual: Any, rtol: float, labels: tuple[str, str]) -> None:
    if found := difference(expected, actual, rtol):
        path, one, other = found
        detail = [f"they first differ at {path}: {show(one)} against {show(other)}"] if path else []
        shown = (f"{show(view)} ({label})" for view, label in zip((expected, actual), labels, strict=True))
        raise Violation(what, expected=next(shown), actual=next(shown), detail=detail)


def _require_repeatable(subject: PoolSubject, what: str, first: Any, second: Any) -> None:
    """What differs between two new pools says nothing about a neighbour."""
    if found := difference(first, second, subject.rtol):
        raise subject.misdeclared(
            f"{what} was {show(found[1])} in one new pool and {show(found[2])} in another. It must follow "
            "from the history alone: no clock, address or unwritten memory, and no state that pools share"
        )


@law(
    "pool.member-alone",
    "A member's views are what they would be if the others had never come.",
    PoolHistory,
    _any_history,
    kernel=True,
)
def member_alone(subject: PoolSubject, case: PoolHistory) -> None:
    trace.marks |= hard_states(case)
    # Alone first, so that the whole history stops at its earliest fault, whichever member that hits.
    alone = {member: run_alone(subject, case, member) for member in case.options}
    run = Run(subject, case)
    try:
        for number, operation, views in run:
            for member in operation.members:
                if alone[member].refused_at == number:
                    expected = f"{alone[member].refusal} (member {member} alone)"
                    raise Violation(describe(operation), expected=expected, actual="an answer (together)")
            for member, view in views.items():
                own = alone[member].views[number]
                if difference(own, view, subject.rtol):
                    again = run_alone(subject, case, member).views.get(number)
                    _require_repeatable(subject, f"the view of member {member} alone", own, again)
                    trace.at_step(number)
                    _expect_same(
                        f"the view of member {member}", own, view, subject.rtol, ("alone", "together")
                    )
    except Raised as raised:
        refusals = [own.refusal for own in alone.values() if own.refused_at == run.number]
        if refusals:
            _discard(f"a member's own history raised {refusals[0]}")
        finding = subject.finding(raised)
    else:
        if all(view is None for own in alone.values() for view in own.views.values()):
            trace.hollow = "every view was None. Have step() return what each member's consumer reads"
        elif len(alone) < 2:
            trace.hollow = "no history with two members or more ran to its end"
        return
    raise finding


@contextmanager
def _leaving_exceptions_to_the_first_law(
    subject: PoolSubject, case: PoolHistory, run: Run, but: tuple[str, ...] = ()
) -> Iterator[None]:
    """An exception in an operation of a kind in `but` breaks the running law."""
    trace.marks |= hard_states(case)
    try:
        yield
        return
    except Raised as raised:
        for member in case.options:  # Both calls raise if the exception is a mistake in the gate.
            run_alone(subject, case, member)
        finding = subject.finding(raised)
        if run.numbered[run.number].kind not in but:
            _discard(f"the history raised {type(raised.error).__name__}: {raised.error}")
    trace.at_step(run.number)
    raise finding


@law(
    "pool.vacant-slots-neutral",
    "A slot that nobody owns holds what a new pool's slots hold.",
    PoolHistory,
    _any_history,
    needs=["vacant"],
    kernel=True,
)
def vacant_slots_neutral(subject: PoolSubject, case: PoolHistory) -> None:
    run = Run(subject, case)
    new = run.pool.vacant()
    if not new:
        raise subject.misdeclared(
            "vacant() of a new pool is empty, so nothing says what a neutral slot holds. Start it with a slot"
        )
    neutral = list({exact_text(slot): slot for slot in new}.values())
    trace.hollow = "vacant() gave no slot after any step"
    with _leaving_exceptions_to_the_first_law(subject, case, run):
        for _, operation, _ in run:
            for index, slot in enumerate(run.pool.vacant() if operation.kind == "step" else ()):
                trace.hollow = None
                if all(difference(each, slot, subject.rtol) for each in neutral):
                    _require_repeatable(subject, "vacant()", new, subject.new_pool().vacant())
                    labels = ("a new pool", "now")
                    _expect_same(f"entry {index} of vacant()", neutral[0], slot, subject.rtol, labels)


@law(
    "pool.capacity-returns",
    "When all have left, `free()` is what it was at first.",
    PoolHistory,
    _any_history,
    needs=["free"],
    kernel=True,
)
def capacity_returns(subject: PoolSubject, case: PoolHistory) -> None:
    run = Run(subject, case)
    at_first = run.pool.free()
    # A pool may refuse to take a member or to advance it. It may not refuse to take its room back.
    with _leaving_exceptions_to_the_first_law(subject, case, run, but=("leave", "pause")):
        for _ in run:
            if not run.roster.present and not run.roster.paused:
                labels = ("at first", "now")
                _expect_same("free() when all have left", at_first, run.pool.free(), subject.rtol, labels)


def snapshot(subject: PoolSubject, case: PoolHistory, features: frozenset[str]) -> Iterator[tuple[str, str]]:
    """Every view, and what `vacant` and `free` say where the laws read them."""
    run = Run(subject, case)
    try:
        for number, operation, views in run:
            for member, view in views.items():
                if view is not None:
                    yield f"the view of member {member} at step {number}", exact_text(view)
            if "vacant" in features and operation.kind == "step":
                yield f"vacant() at step {number}", exact_text(run.pool.vacant())
            if "free" in features:
                yield f"free() at step {number}", exact_text(run.pool.free())
        return
    except Raised as raised:
        finding = subject.finding(raised)
    raise finding
