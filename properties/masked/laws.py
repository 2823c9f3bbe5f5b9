"""The laws. Each hands a case's rows over in two ways, and requires the same outputs from both."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..kit.finding import NothingToCheck
from ..kit.inputs import PerToken
from ..law import Check, law
from ..trace import trace
from . import aims, strategies
from .aims import Aim
from .arrangements import (
    Arrangement,
    Grid,
    Redrawn,
    Watched,
    closed_up,
    cut,
    each_alone,
    lay_out,
    with_an_idle_part,
    with_idle_rows,
    with_masked_places,
)
from .cases import (
    Case,
    Cuts,
    Deal,
    Future,
    Gaps,
    IdlePart,
    IdleRows,
    LeftPadding,
    MaskedPlaces,
    Neighbours,
    Order,
    Padding,
    Parts,
    Redraw,
    Refill,
    Values,
    WildRefill,
)
from .declaration import Declaration
from .judging import expect_no_gradient, expect_no_gradient_in_the_context, expect_same
from .kinds import SCALARS
from .protocol import MaskedSubject
from .reading import CaseReader

ALWAYS = ("values-inert", "padding-inert", "idle-row-inert", "row-order-free")
AIMS: dict[str, Aim] = {}
"""By a law's name, without `masked.`. A target draws its cases from this and from its own declaration."""

_NO_METRICS = Watched(left_out=("metric",))
_EXAMPLE = Declaration({"x": PerToken()}, laws=frozenset(ALWAYS))


def _law(name: str, sentence: str, aim: Aim) -> Callable[[Check[Case[Any]]], Check[Case[Any]]]:
    AIMS[name] = aim
    reader = CaseReader(aim)
    return law(f"masked.{name}", sentence, reader, lambda _: strategies.cases(_EXAMPLE, aim), kernel=True)


def _grid(case: Case[Padding]) -> Grid:
    return lay_out(case.rows.lengths, case.change.padding)


def _plain(grid: Grid) -> Arrangement:
    return Arrangement("plain batch", [grid])


def _expect_same_when_refilled(
    subject: MaskedSubject, case: Case[MaskedPlaces], title: str, refill: Values
) -> None:
    if not subject.declaration.unpadded:
        raise NothingToCheck("no input can vary under the mask, since the declaration gives each a pad")
    grid = with_masked_places(case.rows, case.change, subject.declaration.laws)
    expect_same(subject, case.rows, _plain(grid), Arrangement(title, [grid], refill))


@_law("values-inert", "What lies under the mask changes nothing.", aims.REFILL)
def values_inert(subject: MaskedSubject, case: Case[Refill]) -> None:
    _expect_same_when_refilled(subject, case, "other masked values", case.change.refill)


@_law("padding-inert", "More padding changes nothing.", aims.MORE_PADDING)
def padding_inert(subject: MaskedSubject, case: Case[Padding]) -> None:
    tight, wider = lay_out(case.rows.lengths), lay_out(case.rows.lengths, case.change.padding)
    expect_same(subject, case.rows, _plain(tight), Arrangement("more padding", [wider]))


@_law("idle-row-inert", "A row with no active token changes nothing.", aims.IDLE_ROWS)
def idle_row_inert(subject: MaskedSubject, case: Case[IdleRows]) -> None:
    grid, idle = _grid(case), case.change.idle
    title = "with idle rows" if len(idle) > 1 or case.rows.group_size > 1 else "with an idle row"
    with_idle = with_idle_rows(grid, idle, case.rows.group_size)
    expect_same(subject, case.rows, _plain(grid), Arrangement(title, [with_idle]))


@_law("row-order-free", "The order of the rows changes nothing.", aims.ORDER)
def row_order_free(subject: MaskedSubject, case: Case[Order]) -> None:
    grid, order = _grid(case), case.change.order
    title = "rows in another order" if len(order) > 4 else f"rows in the order {', '.join(map(str, order))}"
    expect_same(subject, case.rows, _plain(grid), Arrangement(title, [grid.taking(order or slice(None))]))


@_law("no-gradient", "No gradient reaches a masked place.", aims.MASKED_PLACES)
def no_gradient(subject: MaskedSubject, case: Case[MaskedPlaces]) -> None:
    declaration = subject.declaration
    per_token = any(declaration.inputs[name].per_token for name in declaration.grad)
    if (declaration.packed or not per_token) and "idle-row-inert" not in declaration.laws:
        raise NothingToCheck("a PerRow input is masked only in an idle row, and idle-row-inert is skipped")
    grid = with_masked_places(case.rows, case.change, declaration.laws)
    expect_no_gradient(subject, case.rows, Arrangement("the batch", [grid]))


@_law(
    "wild-values-inert",
    "NaN, infinities and values far out of range under the mask change nothing.",
    aims.WILD_REFILL,
)
def wild_values_inert(subject: MaskedSubject, case: Case[WildRefill]) -> None:
    _expect_same_when_refilled(subject, case, "wild masked values", case.change.wild)


@_law("left-padding-inert", "Padding on the left changes nothing.", aims.LEFT_PADDING)
def left_padding_inert(subject: MaskedSubject, case: Case[LeftPadding]) -> None:
    grid = lay_out(case.rows.lengths, case.change.padding, left=case.change.left)
    expect_same(subject, case.rows, _plain(closed_up(grid)), Arrangement("padded on the left", [grid]))


@_law("gaps-inert", "Masked places inside a row change nothing.", aims.GAPS)
def gaps_inert(subject: MaskedSubject, case: Case[Gaps]) -> None:
    grid = lay_out(case.rows.lengths, case.change.padding, gaps=case.change.gaps)
    expect_same(subject, case.rows, _plain(closed_up(grid)), Arrangement("with gaps", [grid]))


@_law("row-alone", "A row's output is what it would be alone.", aims.COMPANY)
def row_alone(subject: MaskedSubject, case: Case[Padding]) -> None:
    rows, watched = case.rows, Watched(left_out=SCALARS)
    alone = Arrangement("alone", each_alone(rows.lengths, rows.group_size), watched=watched, tight=True)
    expect_same(subject, rows, alone, Arrangement("together", [_grid(case)], watched=watched))


@_law("split-adds-up", "Micro-batches add up to the whole batch, gradients too.", aims.CUTS)
def split_adds_up(subject: MaskedSubject, case: Case[Cuts]) -> None:
    whole = Arrangement("whole batch", [_grid(case)], watched=_NO_METRICS)
    parts = replace(whole, title="micro-batches", parts=cut(_grid(case), case.change.cuts))
    expect_same(subject, case.rows, whole, parts)


def _expect_same_when_redrawn(
    subject: MaskedSubject, case: Case[Redraw], title: str, watched: Watched
) -> None:
    """All that is not watched gets other values."""
    plain = replace(_plain(_grid(case)), watched=watched)
    expect_same(subject, case.rows, plain, replace(plain, title=title, redrawn=Redrawn(case.change.redraw)))


@_law("neighbours-inert", "What the other rows hold changes nothing in a row's output.", aims.NEIGHBOURS)
def neighbours_inert(subject: MaskedSubject, case: Case[Neighbours]) -> None:
    _expect_same_when_redrawn(subject, case, "other neighbours", Watched(SCALARS, rows=case.change.kept))


@_law("future-inert", "Later tokens change nothing in the outputs of earlier ones.", aims.FUTURE)
def future_inert(subject: MaskedSubject, case: Case[Future]) -> None:
    _expect_same_when_redrawn(subject, case, "other later tokens", Watched(before=case.change.before))


@_law("context-unscored", "What a scored input holds at a token of context changes nothing.", aims.CONTEXT)
def context_unscored(subject: MaskedSubject, case: Case[Redraw]) -> None:
    grid, redrawn = _grid(case), Redrawn(case.change.redraw, in_the_context=True)
    expect_same(subject, case.rows, _plain(grid), Arrangement("other context", [grid], redrawn=redrawn))
    # In `exp(x - x.detach())`, an on-policy ratio, the value of x changes nothing and x is still trained.
    if not trace.refusals and set(subject.declaration.scored) & set(subject.declaration.grad):
        expect_no_gradient_in_the_context(subject, case.rows, Arrangement("the batch", [grid]))


def _in_micro_batches(whole: Arrangement, size: int) -> Arrangement:
    return replace(whole, title=f"micro_batch_size={size or len(whole.parts[0].rows)}", micro_batch_size=size)


def _on_ranks(subject: MaskedSubject, *deals: list[Grid]) -> list[Arrangement]:
    return [
        Arrangement(
            f"{len(parts)} ranks" if len(parts) > 1 else "one rank",
            parts,
            watched=_NO_METRICS,
            ranks=subject.declaration.ranks,
            compared_ranks=max(map(len, deals)),
        )
        for parts in deals
    ]


@_law("micro-batch-size-free", "The size of the micro-batches changes nothing.", aims.MICRO_BATCH_SIZE)
def micro_batch_size_free(subject: MaskedSubject, case: Case[Parts]) -> None:
    whole, change = _plain(_grid(case)), case.change
    if change.on_ranks:
        (whole,) = _on_ranks(subject, cut(_grid(case), change.cuts))
    sides = (_in_micro_batches(whole, size) for size in (0, change.micro_batch_size))
    expect_same(subject, case.rows, *sides)


@_law("ranks-agree", "Several ranks give what one gives.", aims.DEAL)
def ranks_agree(subject: MaskedSubject, case: Case[Deal]) -> None:
    grid = _grid(case)
    expect_same(subject, case.rows, *_on_ranks(subject, [grid], cut(grid, case.change.cuts)))


@_law("idle-part-inert", "A micro-batch or a rank with no active token changes nothing.", aims.IDLE_PART)
def idle_part_inert(subject: MaskedSubject, case: Case[IdlePart]) -> None:
    grid, change = _grid(case), case.change
    parts = cut(grid, change.cuts)
    if size := change.micro_batch_size:
        plain = _in_micro_batches(Arrangement("", [grid], watched=_NO_METRICS), size)
        idle = replace(plain, parts=[with_idle_rows(grid, [change.idle_part * size], size)])
    elif change.on_ranks:
        plain, idle = _on_ranks(subject, parts, with_an_idle_part(parts, change.idle_part))
    else:
        plain = Arrangement("micro-batches" if len(parts) > 1 else "whole batch", parts, watched=_NO_METRICS)
        idle = replace(plain, parts=with_an_idle_part(parts, change.idle_part))
    title = f"with an idle {'rank' if change.on_ranks else 'micro-batch'}"
    expect_same(subject, case.rows, plain, replace(idle, title=title))
