"""Keeps account of the lists that a subject's `comparable` changes, so that it cannot dodge the laws."""

from dataclasses import replace

from ..trace import trace
from .cases import Add, History, PhraseList
from .protocol import ArenaSubject


def _is_kept(subject: ArenaSubject, drawn: PhraseList) -> bool:
    """Choosing one of its own scorings is no rewriting."""
    return subject.comparable(drawn) in (drawn, *(drawn.under(scoring) for scoring in subject.scorings))


def note_rewriting(subject: ArenaSubject, history: History) -> None:
    """A case counts as checked only if a list with a phrase in it reaches the subject as drawn."""
    lists = [step.phrases for step in history.steps if isinstance(step, Add)]
    kept = [drawn for drawn in lists if _is_kept(subject, drawn)]
    trace.rewritten = len(kept) < len(lists)
    if not any(any(drawn.phrases) for drawn in kept):
        trace.checked_nothing = "comparable() rewrote every list that had a phrase"


def comparable_history(subject: ArenaSubject, history: History) -> History:
    steps = (
        replace(s, phrases=subject.comparable(s.phrases)) if isinstance(s, Add) else s for s in history.steps
    )
    return replace(history, steps=tuple(steps))
