"""Fits a case to its target, so that a function is fed nothing that its declaration leaves out."""

from dataclasses import replace
from itertools import cycle
from typing import Any

from ..masked.cases import Case, Rows
from ..masked.declaration import Declaration
from .cases import Chunks, EarlierStream, Interrupted, Rewinding


def takes_any_chunks(declaration: Declaration) -> bool:
    """If not, it gets one token at a time after the prompt."""
    return "chunks-agree" in declaration.laws


def takes_padding(declaration: Declaration) -> bool:
    return "left-padding-inert" in declaration.laws


def _in_single_tokens(change: Chunks) -> Chunks:
    change = replace(change, tail=[1] * len(change.tail))
    if isinstance(change, EarlierStream):
        return replace(change, earlier=change.earlier[:1] + [1] * len(change.earlier[1:]))
    if isinstance(change, Rewinding):
        follows_only_the_prompt = change.rewind_after == 0 and not change.again
        return replace(
            change, draft=[1] * sum(change.draft), joined=change.joined and follows_only_the_prompt
        )
    return change


def _padded(declaration: Declaration, rows: Rows, change: Interrupted) -> Rows:
    """Each row keeps a token in the first chunk."""
    least = max(declaration.min_tokens, sum(change.tail) + 1)
    pairs = zip(rows.lengths, cycle(change.pads))
    return rows.with_lengths([min(length, max(least, length - pad)) for length, pad in pairs])


def fitted(declaration: Declaration, case: Case[Any]) -> Case[Any]:
    rows, change = case.rows, case.change
    if not takes_any_chunks(declaration):
        change = _in_single_tokens(change)
    if takes_padding(declaration) and isinstance(change, Interrupted) and change.pads:
        rows = _padded(declaration, rows, change)
    return replace(case, rows=rows, change=change)
