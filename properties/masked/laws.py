"""The ten laws. Each hands a case's rows over in two ways, and requires the same outputs from both."""

from collections.abc import Callable
from typing import Any

from ..kit.finding import NothingToCheck
from ..kit.inputs import PerToken
from ..law import Check, law
from . import aims, strategies
from .aims import Aim
from .arrangements import (
    Arrangement,
    Grid,
    closed_up,
    cut,
    each_alone,
    lay_out,
    with_idle_rows,
    with_masked_places,
)
from .cases import (
    Case,
    Cuts,
    Gaps,
    IdleRows,
    LeftPadding,
    MaskedPlaces,
    Order,
    Padding,
    Refill,
    Values,
    WildRefill,
)
from .declaration import Declaration
from .judging import expect_no_gradient, expect_same
from .protocol import MaskedSubject
from .reading import CaseReader

ALWAYS = ("values-inert", "padding-inert", "idle-row-inert", "row-order-free")
AIMS: dict[str, Aim] = {}
"""By a law's name, without `masked.`. A target draws its cases from this and from its own declaration."""

_EXAMPLE = Declaration({"x": PerToken()}, laws=frozenset(ALWAYS))


def _law(name: str, sentence: str, aim: Aim) -> Callable[[Check[Case[Any]]], Check[Case[Any]]]:
    AIMS[name] = aim
    reader = CaseReader(aim.change_type)
    return law(f"masked.{name}", sentence, reader, lambda _: strategies.cases(_EXAMPLE, aim), kernel=True)


def _plain(grid: Grid) -> Arrangement:
    return Arrangement("plain batch", [grid])


def _expect_same_when_refilled(
    subject: MaskedSubject, case: Case[MaskedPlaces], title: str, refill: Values
) -> None:
    if not subject.declaration.unpadded:
        raise NothingToCheck("no input can vary under the mask, since the declaration gives each a pad")
    grid = with_masked_places(case.rows.lengths, case.change, subject.declaration.laws)
    expect_same(subject, case.rows, _plain(grid), Arrangement(title, [grid], refill))


@_law("values-inert", "What lies under the mask changes nothing.", aims.REFILL)
def values_inert(subject: MaskedSubject, case: Case[Refill]) -> None:
    _expect_same_when_refilled(subject, case, "other masked values", case.change.refill)


@_law("padding-inert", "More padding on the right changes nothing.", aims.MORE_PADDING)
def padding_inert(subject: MaskedSubject, case: Case[Padding]) -> None:
    tight, wider = lay_out(case.rows.lengths), lay_out(case.rows.lengths, case.change.padding)
    expect_same(subject, case.rows, _plain(tight), Arrangement("more padding", [wider]))


@_law("idle-row-inert", "A row with no active token changes nothing.", aims.IDLE_ROWS)
def idle_row_inert(subject: MaskedSubject, case: Case[IdleRows]) -> None:
    grid, idle = lay_out(case.rows.lengths, case.change.padding), case.change.idle
    title = "with idle rows" if idle[1:] else "with an idle row"
    expect_same(subject, case.rows, _plain(grid), Arrangement(title, [with_idle_rows(grid, idle)]))


@_law("row-order-free", "The order of the rows changes nothing.", aims.ORDER)
def row_order_free(subject: MaskedSubject, case: Case[Order]) -> None:
    grid, order = lay_out(case.rows.lengths, case.change.padding), case.change.order
    title = "rows in another order" if order[4:] else f"rows in the order {', '.join(map(str, order))}"
    expect_same(subject, case.rows, _plain(grid), Arrangement(title, [grid.taking(order or slice(None))]))


@_law("no-gradient", "No gradient reaches a masked place.", aims.MASKED_PLACES)
def no_gradient(subject: MaskedSubject, case: Case[MaskedPlaces]) -> None:
    declaration = subject.declaration
    per_token = any(declaration.inputs[name].per_token for name in declaration.grad)
    if not per_token and "idle-row-inert" not in declaration.laws:
        raise NothingToCheck("a PerRow input is masked only in an idle row, and idle-row-inert is skipped")
    grid = with_masked_places(case.rows.lengths, case.change, declaration.laws)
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
    alone, together = each_alone(case.rows.lengths), lay_out(case.rows.lengths, case.change.padding)
    expect_same(subject, case.rows, Arrangement("alone", alone), Arrangement("together", [together]))


@_law("split-adds-up", "Micro-batches add up to the whole batch, gradients too.", aims.CUTS)
def split_adds_up(subject: MaskedSubject, case: Case[Cuts]) -> None:
    grid = lay_out(case.rows.lengths, case.change.padding)
    whole, parts = (
        Arrangement("whole batch", [grid]),
        Arrangement("micro-batches", cut(grid, case.change.cuts)),
    )
    expect_same(subject, case.rows, whole, parts)
