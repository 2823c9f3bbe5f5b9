"""The ten laws. Each lays a case's rows out in two ways, and requires the same results from both."""

from collections.abc import Callable

from ...reference.masked.layout import Layout, Line, closed_up, cut, lay_out, with_idle_rows
from ..law import Check, law
from . import strategies
from .cases import Rows, Values
from .declaration import Declaration, PerToken
from .judging import expect_no_gradient, expect_same
from .protocol import MaskedSubject, NothingToCheck
from .running import Arrangement
from .strategies import Aim

ALWAYS = ("values-inert", "padding-inert", "idle-row-inert", "row-order-free")
AIMS: dict[str, Aim] = {}
"""By a law's name, without `masked.`. A target draws its cases from this and from its own declaration."""

_EXAMPLE = Declaration({"x": PerToken()}, laws=frozenset(ALWAYS))


def _law(name: str, sentence: str, aim: Aim) -> Callable[[Check[Rows]], Check[Rows]]:
    AIMS[name] = aim
    return law(f"masked.{name}", sentence, Rows, lambda _: strategies.cases(Rows, _EXAMPLE, aim), kernel=True)


def _plain(layout: Layout) -> Arrangement:
    return Arrangement("plain batch", [layout])


def _expect_same_when_refilled(subject: MaskedSubject, case: Rows, title: str, refill: Values) -> None:
    if not subject.declaration.unpadded:
        raise NothingToCheck("no input can vary under the mask, since the declaration gives each a pad")
    layout = case.loose_layout(subject.declaration.laws)
    expect_same(subject, case, _plain(layout), Arrangement(title, [layout], refill))


@_law("values-inert", "What lies under the mask changes nothing.", Aim(strategies.refilled))
def values_inert(subject: MaskedSubject, case: Rows) -> None:
    _expect_same_when_refilled(subject, case, "other masked values", case.refill)


@_law("padding-inert", "More padding on the right changes nothing.", Aim(strategies.padded))
def padding_inert(subject: MaskedSubject, case: Rows) -> None:
    wider = lay_out(case.lengths, case.padding)
    expect_same(subject, case, _plain(lay_out(case.lengths)), Arrangement("more padding", [wider]))


@_law("idle-row-inert", "A row with no active token changes nothing.", Aim(strategies.idle_rows))
def idle_row_inert(subject: MaskedSubject, case: Rows) -> None:
    layout = lay_out(case.lengths, case.padding)
    title = "with idle rows" if case.idle[1:] else "with an idle row"
    expect_same(subject, case, _plain(layout), Arrangement(title, [with_idle_rows(layout, case.idle)]))


@_law("row-order-free", "The order of the rows changes nothing.", Aim(strategies.reordered, min_rows=2))
def row_order_free(subject: MaskedSubject, case: Rows) -> None:
    layout = lay_out(case.lengths, case.padding)
    reordered = tuple(layout[row] for row in case.order) or layout
    title = f"rows in the order {', '.join(map(str, case.order))}"
    expect_same(subject, case, _plain(layout), Arrangement(title, [reordered]))


@_law("no-gradient", "No gradient reaches a masked place.", Aim(strategies.loose))
def no_gradient(subject: MaskedSubject, case: Rows) -> None:
    declaration = subject.declaration
    per_token = any(declaration.inputs[name].per_token for name in declaration.grad)
    if not per_token and "idle-row-inert" not in declaration.laws:
        raise NothingToCheck("a PerRow input is masked only in an idle row, and idle-row-inert is skipped")
    expect_no_gradient(subject, case, case.loose_layout(declaration.laws))


@_law(
    "wild-values-inert",
    "NaN, infinities and values far out of range under the mask change nothing.",
    Aim(strategies.wild),
)
def wild_values_inert(subject: MaskedSubject, case: Rows) -> None:
    _expect_same_when_refilled(subject, case, "wild masked values", case.wild)


@_law("left-padding-inert", "Padding on the left changes nothing.", Aim(strategies.left_padded))
def left_padding_inert(subject: MaskedSubject, case: Rows) -> None:
    layout = lay_out(case.lengths, case.padding, [[0] * count for count in case.left])
    expect_same(subject, case, _plain(closed_up(layout)), Arrangement("padded on the left", [layout]))


@_law("gaps-inert", "Masked places inside a row change nothing.", Aim(strategies.gapped, first_row_tokens=2))
def gaps_inert(subject: MaskedSubject, case: Rows) -> None:
    layout = lay_out(case.lengths, case.padding, case.gaps)
    expect_same(subject, case, _plain(closed_up(layout)), Arrangement("with gaps", [layout]))


@_law("row-alone", "A row's output is what it would be alone.", Aim(strategies.together, min_rows=2))
def row_alone(subject: MaskedSubject, case: Rows) -> None:
    alone = [(Line(row, (True,) * length),) for row, length in enumerate(case.lengths)]
    expect_same(subject, case, _plain(lay_out(case.lengths, case.padding)), Arrangement("alone", alone))


@_law(
    "split-adds-up",
    "Micro-batches add up to the whole batch, gradients too.",
    Aim(strategies.split, min_rows=2),
)
def split_adds_up(subject: MaskedSubject, case: Rows) -> None:
    layout = lay_out(case.lengths, case.padding)
    whole, parts = Arrangement("whole batch", [layout]), Arrangement("micro-batches", cut(layout, case.cuts))
    expect_same(subject, case, whole, parts)
