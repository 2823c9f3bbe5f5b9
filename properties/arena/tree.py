"""Laws about what a phrase list is worth to a text."""

from dataclasses import replace

from ..expect import expect_close, expect_same_row
from ..law import law
from ..trace import trace
from .cases import Listing, PhraseList, Tokens
from .probe import rows_of
from .protocol import ArenaSubject, Batch
from .strategies import forked_listings, listings, reordered_listings


class _Scorer:
    """One list alone in an arena, as given: these laws are also about the lists that are not `comparable`."""

    def __init__(self, subject: ArenaSubject, phrases: PhraseList, vocab_size: int) -> None:
        self._vocab_size = vocab_size
        self._arena = subject.new_arena(vocab_size, lambda: None, None)
        self._id = self._arena.add(subject.build(phrases, vocab_size).tree, 1.0)
        self._states: dict[Tokens, int] = {(): self._arena.root_state()}

    def row(self, text: Tokens, eos_id: int | None = None) -> tuple[list[float], list[int]]:
        if text not in self._states:
            self._states[text] = self.row(text[:-1])[1][text[-1]]
        batch = Batch([self._states[text]], [self._id], eos_id)
        ((scores, next_states),) = rows_of(self._arena.advance(batch), batch, self._vocab_size)
        return list(scores), list(next_states)

    def total(self, text: Tokens, last: int, *, as_eos: bool) -> float:
        total = sum(self.row(text[:end])[0][token] for end, token in enumerate(text))
        return total + self.row(text, last if as_eos else None)[0][last]


def _spoken(phrase: Tokens, text: Tokens) -> bool:
    return any(text[start : start + len(phrase)] == phrase for start in range(len(text))) and bool(phrase)


def _tolerance(phrases: PhraseList, text: Tokens) -> float:
    """A bound on float32 rounding in a total.

    A text of n tokens and its ending add n + 1 arcs and at most n back-offs. Each is rounded once when it
    is stored and once when it is added, by at most 2**-24 of its size. No weight or partial sum exceeds
    4 * s * d * d * (k + d), for strength s, scaling k and longest phrase d: a phrase is worth at most
    s * d * (k + d), and one arc settles at most d of them, twice over for the bonus that they replace.
    """
    strength = max(1.0, abs(phrases.context_score), *map(abs, phrases.scores or ()))
    depth = max(map(len, phrases.phrases))
    largest = 4 * strength * depth * depth * (abs(phrases.depth_scaling) + depth)
    return 2 * (2 * len(text) + 1) * largest * 2**-24


def _plain(subject: ArenaSubject, phrases: PhraseList) -> PhraseList:
    """The subject's default scoring, with nothing for unlisted tokens and no extra for finished phrases."""
    return phrases.under("exact").under(subject.scorings[0])


def _endings(subject: ArenaSubject) -> list[tuple[bool, str]]:
    endings = [(False, "a token in no phrase")]
    if "eos" in subject.features and subject.scorings[0] == "exact":
        endings.append((True, "eos"))
    return endings


@law("tree.order-free", "Phrase order and duplicates change no score.", Listing, reordered_listings)
def order_free(subject: ArenaSubject, case: Listing) -> None:
    scoring = case.phrases.scoring if case.phrases.scoring in subject.scorings else subject.scorings[0]
    lists = (case.phrases, case.pick(case.order) if case.order else case.phrases)
    first, second = (_Scorer(subject, phrases.under(scoring), case.vocab_size) for phrases in lists)
    for node in sorted({phrase[:end] for phrase in case.phrases.phrases for end in range(len(phrase) + 1)}):
        expect_same_row(f"score after {list(node)}", expected=first.row(node)[0], actual=second.row(node)[0])


@law(
    "tree.abandoned-match-nets-zero",
    "A match that breaks off nets zero, to rounding.",
    Listing,
    forked_listings,
)
def abandoned_match_nets_zero(subject: ArenaSubject, case: Listing) -> None:
    phrases = _plain(subject, case.phrases)
    scorer = _Scorer(subject, phrases, case.vocab_size)
    for start in (case.text, *phrases.phrases):
        text = start
        while any(_spoken(phrase, text) for phrase in phrases.phrases):
            text = text[:-1]
        trace.mark("abandoned match", bool(text))
        for as_eos, ending in _endings(subject):
            total = scorer.total(text, case.vocab_size - 1, as_eos=as_eos)
            what = f"total of {list(text)}, then {ending}"
            expect_close(what, expected=0.0, actual=total, tolerance=_tolerance(phrases, text))


@law(
    "tree.unspoken-phrase-inert",
    "A phrase absent from a text does not change that text's total, to rounding.",
    Listing,
    listings,
)
def unspoken_phrase_inert(subject: ArenaSubject, case: Listing) -> None:
    case = replace(case, phrases=_plain(subject, case.phrases))
    everything = _Scorer(subject, case.phrases, case.vocab_size)
    for text in dict.fromkeys([case.text, *(phrase[:-1] for phrase in case.phrases.phrases)]):
        spoken = tuple(i for i, phrase in enumerate(case.phrases.phrases) if _spoken(phrase, text))
        if not 0 < len(spoken) < len(case.phrases.phrases):
            continue
        trace.mark("unspoken phrase")
        only_spoken = _Scorer(subject, case.pick(spoken), case.vocab_size)
        for as_eos, ending in _endings(subject):
            expect_close(
                f"total of {list(text)}, then {ending}, against the list {case.pick(spoken)}",
                expected=only_spoken.total(text, case.vocab_size - 1, as_eos=as_eos),
                actual=everything.total(text, case.vocab_size - 1, as_eos=as_eos),
                tolerance=2 * _tolerance(case.phrases, text),
            )
