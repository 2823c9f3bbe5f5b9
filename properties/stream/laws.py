"""The eight laws. Each feeds a case's rows in two ways, and requires the same outputs from both."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import wraps
from typing import Any

from ..kit.inputs import PerToken
from ..law import Check, law
from ..masked import strategies
from ..masked.aims import Aim
from ..masked.arrangements import Arrangement, Redrawn, Watched, each_alone, lay_out
from ..masked.cases import Case
from ..masked.declaration import Declaration
from ..masked.judging import expect_same
from ..masked.protocol import MaskedSubject
from ..masked.reading import CaseReader
from ..masked.snapshot import outputs_as_text
from ..trace import trace
from . import aims, left_over, scripts
from .afresh import Afresh, first_answer
from .cases import AnyStream, Chunks, EarlierStream, LaterTokens, Reordering, Rewinding
from .fitting import fitted
from .scripts import Script, script_of

ALWAYS = ("decoding-agrees", "chunks-agree", "future-inert", "row-alone", "fresh-start")
AIMS: dict[str, Aim] = {}
"""By a law's name, without `stream.`."""

_MAX_NAMED_SOURCES = 6
_EXAMPLE = Declaration({"x": PerToken()}, "token", min_tokens=2, layout="left", carries_state=True)


def _law(name: str, sentence: str, aim: Aim) -> Callable[[Check[Case[Any]]], Check[Case[Any]]]:
    AIMS[name] = aim
    register = law(
        f"stream.{name}", sentence, CaseReader(aim), lambda _: strategies.cases(_EXAMPLE, aim), kernel=True
    )

    def declare(check: Check[Case[Any]]) -> Check[Case[Any]]:
        @wraps(check)
        def check_the_fitted_case(subject: MaskedSubject, case: Case[Any]) -> None:
            case = fitted(subject.declaration, case)
            with left_over.blaming_what_is_left_over(subject, case):
                check(subject, case)
            if left_over.was_refused():
                _require_that_no_cut_is_the_cause(subject, case)

        return register(check_the_fitted_case)

    return declare


def run_part(subject: MaskedSubject, case: Case[Chunks], part: tuple[int | None, ...]) -> object:
    """What a fresh process is asked: whether so many rows fail, or else its answer in one precision."""
    case, (in_float64, rows, one_call) = fitted(subject.declaration, case), part
    if rows:
        return left_over.failure(subject, case, rows, one_call) is not None
    return first_answer(subject, case, bool(in_float64))


def _after(chunks: Collection[int]) -> str:
    return (
        f"after chunk {min(chunks)}" if len(chunks) == 1 else f"after chunks {min(chunks)} to {max(chunks)}"
    )


def fed_by(script: Script, case: Case[Chunks], title: str = "") -> Arrangement:
    grid = lay_out(case.rows.lengths)
    return Arrangement(title or script.title(grid.shape[1]), [grid], script=script)


def _expect_what_one_call_gives(subject: MaskedSubject, case: Case[Chunks]) -> None:
    whole = fed_by(replace(script_of(case), cuts=Chunks()), case)
    expect_same(subject, case.rows, whole, fed_by(script_of(case), case) if case.change.tail else whole)


def _require_that_no_cut_is_the_cause(subject: MaskedSubject, case: Case[Chunks]) -> None:
    """Both sides of a law may raise at a cut. If one call takes those rows, that is no refusal."""
    is_meant_to_take_them = "decoding-agrees" in subject.declaration.laws and trace.limit is None
    if (
        is_meant_to_take_them
        and case.change.tail
        and left_over.failure(subject, case, len(case.rows.lengths), None)
    ):
        _expect_what_one_call_gives(subject, case)


@_law("decoding-agrees", "A prompt, and then one token at a time, gives what one call gives.", aims.DECODING)
def decoding_agrees(subject: MaskedSubject, case: Case[Chunks]) -> None:
    _expect_what_one_call_gives(subject, replace(case, change=Chunks(tail=[1] * sum(case.change.tail))))


@_law("chunks-agree", "Chunks of any sizes give what one call gives.", aims.CHUNKS)
def chunks_agree(subject: MaskedSubject, case: Case[Chunks]) -> None:
    _expect_what_one_call_gives(subject, case)


@_law("future-inert", "Later tokens change nothing in the outputs of earlier ones.", aims.LATER_TOKENS)
def future_inert(subject: MaskedSubject, case: Case[LaterTokens]) -> None:
    plain = replace(fed_by(script_of(case), case), watched=Watched(before=case.change.before))
    other = replace(plain, title="other later tokens", redrawn=Redrawn(case.change.redraw))
    expect_same(subject, case.rows, plain, other)


def _expect_what_each_row_gives_alone(
    subject: MaskedSubject, case: Case[Chunks], title: str, padding: int
) -> None:
    lengths, script = case.rows.lengths, script_of(case)
    alone = Arrangement("alone", each_alone(lengths), script=script)
    expect_same(subject, case.rows, alone, Arrangement(title, [lay_out(lengths, padding)], script=script))


@_law("row-alone", "A row's outputs are what they would be alone.", aims.COMPANY)
def row_alone(subject: MaskedSubject, case: Case[Chunks]) -> None:
    _expect_what_each_row_gives_alone(subject, case, "together", 0)


@_law(
    "fresh-start",
    "An earlier stream, finished or abandoned, changes nothing in the next.",
    aims.EARLIER_STREAM,
)
def fresh_start(subject: MaskedSubject, case: Case[EarlierStream]) -> None:
    """Both sides make the same calls, so nothing is left to rounding."""
    first = fed_by(script_of(case), case)
    second = fed_by(scripts.after_an_earlier_stream(subject.declaration, case), case, "after another stream")
    expect_same(
        Afresh(subject, first) if case.change.afresh else subject, case.rows, first, second, exact=True
    )


@_law("left-padding-inert", "Padding before a row changes nothing.", aims.LEFT_PADDING)
def left_padding_inert(subject: MaskedSubject, case: Case[Chunks]) -> None:
    _expect_what_each_row_gives_alone(subject, case, "padded on the left", case.change.padding)


@_law(
    "reorder-follows",
    "After a reordering, each row goes on as the one that it follows would have.",
    aims.REORDERING,
)
def reorder_follows(subject: MaskedSubject, case: Case[Reordering]) -> None:
    plain, other = (scripts.with_reordering(case, from_the_start=each) for each in (True, False))
    assert other.reorder is not None
    orders = other.reorder.orders
    is_short = len(orders) * len(case.rows.lengths) <= _MAX_NAMED_SOURCES
    by = f" by {', '.join(map(str, orders.values()))}" if is_short else ""
    title = f"reordered{by} {_after(orders)}"
    expect_same(
        subject, case.rows, fed_by(plain, case, "in that order from the start"), fed_by(other, case, title)
    )


@_law("rewind-forgets", "Tokens that were taken back change nothing.", aims.REWINDING)
def rewind_forgets(subject: MaskedSubject, case: Case[Rewinding]) -> None:
    script = scripts.with_a_draft(subject.declaration, case)
    assert script.draft is not None
    title = f"{script.draft.batch.grid.shape[1]} more {_after(script.draft.after)}, taken back"
    expect_same(subject, case.rows, fed_by(script_of(case), case), fed_by(script, case, title))


def snapshot(subject: MaskedSubject, case: Case[AnyStream]) -> Iterator[tuple[str, str]]:
    case = fitted(subject.declaration, case)
    laws, script = subject.declaration.laws, script_of(case)
    if case.change.sources and "reorder-follows" in laws:
        script = scripts.with_reordering(case, from_the_start=False)
    elif case.change.draft and "rewind-forgets" in laws:
        script = scripts.with_a_draft(subject.declaration, case)
    return outputs_as_text(subject, case.rows, fed_by(script, case))
