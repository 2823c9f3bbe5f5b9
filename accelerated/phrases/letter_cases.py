"""The letter cases in which a model may write a phrase.

`capitals_count` says that the list has lower-case letters somewhere, so that a word in capitals was meant so.
In a list of capitals alone, `US` may as well be `us`.
"""

import re
import unicodedata

_MAX_INITIALS = 3  # `WHO` is no `Who`, but `NIKE` is `Nike` and `NATO` is also written `Nato`.
_SMALL_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a an and at by for from in of on or the to upon with "
        "al am bin da das de del della den der des di do dos du el en et la le les sur van von y",
    )
)
_PART = re.compile(r"[^ /&-]+")
_DOTTED_INITIALS = re.compile(r"(?<![\w.])(?:[A-Z]\.){2,}+(?!\w)")


def lower_case(text: str, capitals_count: bool) -> str:
    words = (word if capitals_count and word.isupper() else _lower(word) for word in text.split(" "))
    return _composed(" ".join(words))


def sentence_case(text: str, capitals_count: bool) -> str:
    """As at the start of a sentence. `iPhone` keeps its shape."""
    first, space, rest = (text if capitals_count else _lower(text)).partition(" ")
    return _composed((first.capitalize() if first.islower() else first) + space + rest)


def name_cases(text: str, capitals_count: bool) -> list[str]:
    """`Bank of America` and `Bank Of America`; `IBM Watson` and, since `NEW YORK` is alike, `Ibm Watson`."""
    # Short words are surely initials if the list could have spelled them otherwise, and this phrase shows it.
    surely_initials = capitals_count and (not text.isupper() or len(_PART.findall(text)) == 1)
    return [
        _as_name(text, keep_initials, lower_small_words)
        for keep_initials in ([True] if surely_initials else [False, True])
        for lower_small_words in (True, False)
    ]


def without_periods(text: str) -> str:
    """`FBI` for `F.B.I.`."""
    return _DOTTED_INITIALS.sub(lambda found: found[0].replace(".", ""), text)


def _as_name(text: str, keep_initials: bool, lower_small_words: bool) -> str:
    def recase(found: re.Match[str]) -> str:
        part = found[0]
        is_inside = found.start() > 0 and found.end() < len(text)
        is_small = is_inside and part.lower() in _SMALL_WORDS and (part.islower() or text.isupper())
        if is_small:
            return part.lower() if lower_small_words else part.capitalize()
        if part.isupper() and keep_initials and _is_initials(part):
            return part
        return _capitalized(part) if part.isupper() or part.islower() else part

    return _composed(_PART.sub(recase, text))


def _is_initials(part: str) -> bool:
    letters = re.sub(r"'S$|[\W\d]", "", part)
    return len(letters) <= _MAX_INITIALS or set(letters) <= set("IVX")


def _capitalized(part: str) -> str:
    """`Lowe's`, `O'Brien`, `McDonald`, `J.K.`, `(Paris)`, `21st`."""
    word = re.sub(r"^\W*\w", lambda found: found[0].title(), _lower(part))
    word = re.sub(r"^(\w'|Mc)(\w{3,})", lambda found: found[1] + found[2].capitalize(), word)
    return re.sub(r"(?<=\.)\w\u0307?(?=\.|$)", lambda found: found[0].upper(), word)


def _lower(text: str) -> str:
    """In a word that has a dotted capital I, as Turkish does, the plain one is the capital of a dotless i."""

    def lower(found: re.Match[str]) -> str:
        word = found[0]
        return (word.replace("I", "\N{LATIN SMALL LETTER DOTLESS I}") if "İ" in word else word).lower()

    return _PART.sub(lower, text)


def _composed(text: str) -> str:
    """Python lowers `İ` to `i` and a combining dot. That brings the capital back, but nobody writes it."""
    return unicodedata.normalize("NFC", text).replace("i\N{COMBINING DOT ABOVE}", "i")
