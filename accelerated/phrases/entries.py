"""What the file formats share: an entry as written, field names, and the spelling of scores."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from .phrase import Phrase, normalize

TEXT_NAMES = ("text", "phrase")
SCORE_NAMES = ("weight", "score")
COMMENT = re.compile(r"#+(\s|$)")  # The space tells it from `#MeToo` and `#1 hit`.

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffd]")


class LineError(Exception):
    """A fault at one line. `read_phrases` adds the file's name."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


class Entry(NamedTuple):
    """One phrase as written. `score` is empty when absent, and a float where the format has numbers."""

    line: int
    text: str
    score: str | float = ""
    unread_numbers: tuple[str, ...] = ()
    """Names of numeric fields in a record with no score field: one of them may be meant as the score."""


def is_number(written: str) -> bool:
    return _NUMBER.fullmatch(_plain(written)) is not None


def fields_named(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Indices of the names in `wanted`, whatever their case, plural or bracketed note: `Weights (1-10)`."""
    stems = (re.sub(r"^#|[(\[].*|:$", "", normalize(name)).strip().casefold() for name in names)
    return [index for index, stem in enumerate(stems) if stem.removesuffix("s") in wanted]


def only_field(names: Sequence[str], wanted: Sequence[str], line: int) -> int | None:
    found = fields_named(names, wanted)
    if len(found) > 1:
        rivals = " and ".join(repr(names[index]) for index in found)
        raise LineError(line, f"both {rivals} could hold the {wanted[1]}; keep one of them")
    return found[0] if found else None


def to_phrases(entries: Sequence[Entry]) -> list[Phrase]:
    """Scores are read together, because `2,5` on one line settles what `1,250` means on another."""
    written = (_plain(entry.score) for entry in entries if isinstance(entry.score, str))
    decimal_comma = any("," in score and not _MAYBE_THOUSANDS.fullmatch(score) for score in written)
    phrases = []
    for entry in entries:
        text, score = normalize(entry.text), _read_score(entry, decimal_comma)
        if damaged := _NOT_TEXT.search(text):
            raise LineError(
                entry.line, f"{text[:60]!r} holds {damaged[0]!a}; was it saved in another encoding?"
            )
        if text:
            phrases.append(Phrase(text, score))
        elif score is not None:
            raise LineError(entry.line, f"the score {entry.score!r} has no phrase")
    return phrases


def _plain(written: str) -> str:
    return unicodedata.normalize("NFKC", normalize(written)).replace("\N{MINUS SIGN}", "-")


def _read_score(entry: Entry, decimal_comma: bool) -> float | None:
    score = entry.score
    if isinstance(score, str):
        written = _plain(score)
        if not written:
            return None
        if not _NUMBER.fullmatch(written):
            raise LineError(entry.line, f"the score {written!r} of {entry.text.strip()!r} is not a number")
        if _MAYBE_THOUSANDS.fullmatch(written) and ("," in written) != decimal_comma:
            whole, rest = re.split("[.,]", written)
            fraction = f"{whole}{',' if decimal_comma else '.'}{rest}"
            raise LineError(
                entry.line, f"the score {written!r} is ambiguous; write {fraction} or {whole}{rest}"
            )
        score = float(written.replace(",", "."))
    if not math.isfinite(score):
        raise LineError(entry.line, f"the score {entry.score!r} of {entry.text.strip()!r} is not finite")
    return score
