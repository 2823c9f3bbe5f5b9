"""Spells each phrase in token ids, in every form that a model is likely to write it."""

import math
import os
import warnings
from collections.abc import Iterable, Mapping
from itertools import starmap
from numbers import Real
from typing import Any, NamedTuple

from .letter_cases import lower_case, name_cases, sentence_case, without_periods
from .phrase import Phrase, normalize
from .spellers import Speller, speller_for
from .worth import Worth

_Tokens = tuple[int, ...]
_FOLLOWING_MARKS = (*",.?!;:)\"'", '",', '".', "),", ").")


class TokenizedPhrases(NamedTuple):
    token_ids: list[list[int]]
    scores: list[float]
    vocab_size: int


class _Forms(NamedTuple):
    main: list[_Tokens]
    """The phrase as written, or in the one letter case that the vocabulary can spell."""
    is_as_written: bool = True
    derived: tuple[_Tokens, ...] = ()
    usual_length: int = 0
    """The fewest tokens of a main form or of the phrase as a name."""


def tokenize_phrases(
    phrases: Iterable[str | Phrase] | Mapping[str, float | None],
    tokenizer: Any,
    *,
    default_score: float = 1.0,
    vocab_size: int | None = None,
    variants: bool = True,
    language: str | None = None,
    skip_unknown: bool = False,
    worth: Worth | None = None,
) -> TokenizedPhrases:
    """The arguments of `BoostingTree.from_token_ids` for phrases given as text; see `from_phrases`."""
    speller = speller_for(tokenizer, language)
    vocab_size = speller.vocab_size if vocab_size is None else vocab_size
    written: list[tuple[_Tokens, float]] = []
    derived: list[tuple[_Tokens, float]] = []
    unknown: list[str] = []
    worth = worth or Worth()
    checked = _checked(phrases)
    capitals_count = any(phrase.text != phrase.text.upper() for phrase in checked)
    for phrase in checked:
        forms = _forms(phrase.text, speller, capitals_count) if variants else _only_form(phrase.text, speller)
        if not forms.main:
            unknown.append(phrase.text)
        elif (highest := max(map(max, [*forms.main, *forms.derived]))) >= vocab_size:
            raise ValueError(f"phrase {phrase.text!r} holds token {highest}, outside vocab_size={vocab_size}")
        score = default_score if phrase.score is None else float(phrase.score)
        if worth.scoring == "nemo" and score == 0:
            score = default_score
        (written if forms.is_as_written else derived).extend((tokens, score) for tokens in forms.main)
        for tokens in forms.derived:
            strength = worth.derived_strength(score, len(tokens), forms.usual_length)
            if strength is not None:
                derived.append((tokens, strength))

    if unknown:
        names = ", ".join(map(repr, unknown))
        problem = f"the tokenizer gives no tokens, or an unknown or special token, for {names}"
        if not skip_unknown:
            raise ValueError(f"{problem}; respell them, or pass skip_unknown=True to leave them out")
        warnings.warn(f"{problem}; they are left out", stacklevel=3)

    # A form that the user wrote keeps its own score: `Polish :3` must not overrule `polish :-2`.
    taken = {tokens for tokens, _ in written}
    taken |= {tokens[1:] for tokens in taken if speller.is_word_start(tokens[0])}
    pairs = list(dict.fromkeys(written + [form for form in derived if form[0] not in taken]))
    return TokenizedPhrases([list(tokens) for tokens, _ in pairs], [score for _, score in pairs], vocab_size)


def _checked(phrases: Iterable[str | Phrase] | Mapping[str, float | None]) -> list[Phrase]:
    if isinstance(phrases, str | bytes | os.PathLike):
        raise TypeError(f"phrases must be a list, got {phrases!r}; for a file, pass read_phrases(path)")
    items = starmap(Phrase, phrases.items()) if isinstance(phrases, Mapping) else phrases
    checked = []
    for item in items:
        phrase = Phrase(item) if isinstance(item, str) else item
        if not isinstance(phrase, Phrase) or not isinstance(phrase.text, str):
            raise TypeError(f"each phrase must be a string or a Phrase, got {item!r}")
        if phrase.score is not None and not (isinstance(phrase.score, Real) and math.isfinite(phrase.score)):
            raise ValueError(
                f"the score of phrase {phrase.text!r} must be a finite number, got {phrase.score!r}"
            )
        checked.append(phrase)
    return checked


def _only_form(text: str, speller: Speller) -> _Forms:
    clean = normalize(text)
    tokens = _spell(" " + clean if text[0].isspace() else clean, speller) if clean else ()
    return _Forms([tokens] if tokens else [])


def _forms(text: str, speller: Speller, capitals_count: bool) -> _Forms:
    text = normalize(text)
    if not text:
        return _Forms([])
    plain = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")  # Editors curl it, and models do not.
    names = [plain, *name_cases(plain, capitals_count)]
    others = [sentence_case(plain, capitals_count), lower_case(plain, capitals_count), without_periods(plain)]

    as_written = _placements(text, speller)
    # Many vocabularies hold one letter case only.
    one_case = (lower_case(plain, capitals_count=False), plain.lower(), plain.upper())
    stand_ins = (_placements(case, speller) for case in (*names, *one_case))
    main = as_written or next(filter(None, stand_ins), [])
    if not main:
        return _Forms([])

    def spelled(cases: Iterable[str]) -> list[_Tokens]:
        placed = (
            form for case in dict.fromkeys(cases) if case != text for form in _placements(case, speller)
        )
        trimmed = (_without_word_start(form, speller) for form in placed if form not in main)
        return [form for form in trimmed if form]

    as_names = spelled(names)
    as_others = spelled(case for case in others if case not in names)
    before_marks = [
        _without_word_start(form, speller)
        for case in dict.fromkeys([text, *names, *others])
        for form in _joined_to_a_mark(case, speller)
    ]
    derived = (*as_names, *as_others, *filter(None, before_marks))
    return _Forms(main, bool(as_written), derived, min(map(len, main + as_names)))


def _joined_to_a_mark(text: str, speller: Speller) -> list[_Tokens]:
    """The forms in which a last mark shares a token with the next: `D.C.,` ends in `.,` and not in `.`."""
    if text[-1].isalnum():
        return []
    covered = _placements(text, speller)
    alone = len(covered)
    for mark in _FOLLOWING_MARKS:
        for form in _placements(text + mark, speller):
            if not any(form[: len(start)] == start for start in covered):
                covered.append(form)
    return covered[alone:]


def _without_word_start(tokens: _Tokens, speller: Speller) -> _Tokens:
    """A bare word-start mark begins thousands of words, and a form that began with it would boost them all.

    Empty if what is left is one lower-case token, such as `ing`, which more often ends another word.
    """
    if not speller.is_word_start(tokens[0]):
        return tokens
    return () if len(tokens) == 2 and str(speller.piece(tokens[1])).islower() else tokens[1:]


def _placements(text: str, speller: Speller) -> list[_Tokens]:
    """The text's tokens at the start of a line, and after a space."""
    bare, spaced = _spell(text, speller), _spell(" " + text, speller)
    if not bare:
        return []
    # Where the space is its own token, the bare form matches after it, and the two would both pay.
    return [bare] if not spaced or spaced[-len(bare) :] == bare else [bare, spaced]


def _spell(text: str, speller: Speller) -> _Tokens:
    """Empty if the tokenizer cannot spell the text."""
    tokens = tuple(speller.encode(text))
    is_text = speller.unspoken_ids.isdisjoint(tokens) and not all(map(speller.is_word_start, tokens))
    return tokens if is_text else ()
