"""Tells state that outlives a stream from a refusal or a wrong declaration, by asking a fresh process."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ..kit.finding import Broken, Finding, Misdeclared, Way
from ..masked import display
from ..masked.arrangements import Arrangement, lay_out
from ..masked.cases import Case
from ..masked.protocol import MaskedSubject, Precision
from ..masked.running import ArrangementRun, Trial
from ..trace import trace
from .cases import Chunks
from .scripts import script_of

_EXPECTED = "a result for each token (in a fresh process)"
_ADVICE = "State outlives a stream. Build it again, at the new stream's size, when `state` is None."


def _precisions(subject: MaskedSubject) -> list[Precision]:
    """In the order in which a law tries them, since the first may leave a buffer of its dtype."""
    return ["float64", "float32"] if subject.declaration.may_get_float64 else ["float32"]


def failure(
    subject: MaskedSubject, case: Case[Chunks], count: int, one_call: int | None
) -> tuple[Trial, ArrangementRun] | None:
    """A stream that raises or has the wrong shape in every precision, or else None.

    It has `count` of the case's rows. They are cut as in the case, or are one call of so many tokens.
    """
    lengths, found = [one_call] if one_call else case.rows.lengths, None
    rows = case.rows.with_lengths([lengths[row % len(lengths)] for row in range(count)])
    script = None if one_call else script_of(case)
    side = Arrangement("after other streams", [lay_out(rows.lengths)], script=script)
    for precision in _precisions(subject):
        trial = Trial(subject, rows, precision)
        done = trial.run_again(side)
        if done is None or not (done.raised or done.misshapen):
            return None
        found = trial, done
    return found


def _findings(trial: Trial, done: ArrangementRun) -> list[Finding]:
    if done.raised:
        findings = [display.exception(trial, [done], done, done.raised.findings()[0])]
    else:
        findings = [display.misshapen(trial, [done], done, name) for name in done.misshapen]
    return [replace(each, expected=_EXPECTED, detail=(*each.detail, _ADVICE)) for each in findings]


def _require_nothing_left_over(subject: MaskedSubject, case: Case[Chunks]) -> None:
    """A buffer of an earlier stream's size may fit this case's rows, and neither fewer nor more."""
    own = len(case.rows.lengths)
    # What was taken for the function's own limit may be the length of an earlier stream.
    one_call = trace.limit + 1 if trace.limit else None
    for count in dict.fromkeys([own, 1, own + 1]):
        found = failure(subject, case, count, one_call)
        if found and not trace.in_a_fresh_process((None, count, one_call)):
            trace.refusals.clear()
            trace.limit = None
            raise Broken(_findings(*found))
        if found:
            return


def was_refused() -> bool:
    return any(refusal.way is Way.EXCEPTION for refusal in trace.refusals)


@contextmanager
def blaming_what_is_left_over(subject: MaskedSubject, case: Case[Chunks]) -> Iterator[None]:
    try:
        yield
    except Misdeclared:
        _require_nothing_left_over(subject, case)
        raise
    if was_refused():
        _require_nothing_left_over(subject, case)
