"""Spells each phrase in token ids, in every form that a model is likely to write it."""

import math
import os
import warnings
from collections.abc import Iterable, Mapping
from itertools import starmap
from numbers import Real
from typing import Any, NamedTuple

from .phrase import Phrase, normalize
from .spellers import Speller, speller_for

_Tokens = tuple[int, ...]


class TokenizedPhrases(NamedTuple):
    token_ids: list[list[int]]
    scores: list[float]
    vocab_size: int


def tokenize_phrases(
    phrases: Iterable[str | Phrase] | Mapping[str, float | None],
    tokenizer: Any,
    *,
    default_score: float = 1.0,
    vocab_size: int | None = None,
    variants: bool = True,
    language: str | None = None,
    skip_unknown: bool = False,
) -> TokenizedPhrases:
    """The arguments of `BoostingTree.from_token_ids` for phrases given as text; see `from_phrases`."""
    speller = speller_for(tokenizer, language)
    vocab_size = speller.vocab_size if vocab_size is None else vocab_size
    written: list[tuple[_Tokens, float]] = []
    derived: list[tuple[_Tokens, float]] = []
    unknown: list[str] = []
    for phrase in _checked(phrases):
        as_written, recased = _forms(phrase.text, speller, variants)
        if not as_written and not recased:
            unknown.append(phrase.text)
        elif (highest := max(map(max, as_written + recased))) >= vocab_size:
            raise ValueError(f"phrase {phrase.text!r} holds token {highest}, outside vocab_size={vocab_size}")
        score = default_score if phrase.score is None else float(phrase.score)
        written += [(tokens, score) for tokens in as_written]
        derived += [(tokens, score) for tokens in recased]

    if unknown:
        names = ", ".join(map(repr, unknown))
        problem = f"the tokenizer gives no tokens, or an unknown or special token, for {names}"
        if not skip_unknown:
            raise ValueError(f"{problem}; respell them, or pass skip_unknown=True to leave them out")
        warnings.warn(f"{problem}; they are left out", stacklevel=3)

    # A form that the user wrote keeps its own score: `Polish :3` must not overrule `polish :-2`.
    taken = {tokens for tokens, _ in written}
    forms = list(dict.fromkeys(written + [form for form in derived if form[0] not in taken]))
    return TokenizedPhrases([list(tokens) for tokens, _ in forms], [score for _, score in forms], vocab_size)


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


def _forms(text: str, speller: Speller, variants: bool) -> tuple[list[_Tokens], list[_Tokens]]:
    """The spellings of the text as written, and those of its other letter cases."""
    clean = normalize(text)
    if not clean:
        return [], []
    if not variants:
        tokens = _spell(" " + clean if text[0].isspace() else clean, speller)
        return [tokens] if tokens else [], []
    as_written = _placements(clean, speller)
    recased = [tokens for case in _other_cases(clean) for tokens in _placements(case, speller)]
    if not as_written and not recased:  # Some vocabularies, such as wav2vec2's, hold capitals only.
        recased = _placements(clean.upper(), speller)
    return as_written, recased


def _other_cases(text: str) -> list[str]:
    """Lower case, as a sentence's start, and as a name. In the last two, `iPhone` keeps its shape."""
    words = text.split(" ")
    titled = [
        word.title() if word.isupper() else word.capitalize() if word.islower() else word for word in words
    ]
    sentence = [titled[0] if words[0].islower() else words[0], *words[1:]]
    cases = dict.fromkeys([text.lower(), " ".join(sentence), " ".join(titled)])
    return [case for case in cases if case != text]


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
    return tokens if speller.unspoken_ids.isdisjoint(tokens) else ()
