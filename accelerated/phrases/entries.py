"""What the file formats share: an entry as written, field names, and the spelling of scores."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .phrase import Phrase, normalize

TEXT_NAMES = ("text", "phrase")
SCORE_NAMES = ("weight", "score")
COMMENT = re.compile(r"#+(\s|$)")  # The space tells it from `#MeToo` and `#1 hit`.
MAX_SCORE_CHARACTERS = 100

_ROW_NUMBER_NAMES = ("", "#", "id", "index", "no", "no.")
# No two parts may match the same digits, or a long run of them would take quadratic time.
_NUMBER = re.compile(r"[-+]?((\d++([.,]\d*+)?|[.,]\d++)(e[-+]?\d++)?|nan|inf|infinity)", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffd]")


class LineError(Exception):
    """A fault at one line. `read_phrases` adds the file's name."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


class Entry(NamedTuple):
    """One row as written. `score` is empty when absent, and a float where the format has numbers."""

    line: int
    text: str
    score: str | float = ""
    doubts: tuple[str, ...] = ()
    """What the user is warned of. A row that is skipped has no text, and says why here."""
    literal: bool = False
    """Whether the file marks the text as meant just so, whatever it looks like."""


def shown(text: str) -> str:
    """The text in quotes, cut to fit a message."""
    return repr(text if len(text) <= 80 else text[:77] + "...")


def filled_lines(content: str) -> Iterator[tuple[int, str]]:
    """Each line that is neither blank nor a comment, with its number."""
    for number, line in enumerate(map(str.strip, content.splitlines()), 1):
        if line and not COMMENT.match(line):
            _require_text(number, line)
            yield number, line


def _require_text(line: int, text: str) -> None:
    # Some control characters, such as a tab, are only spaces.
    if _NOT_TEXT.search(text) and (damaged := _NOT_TEXT.search(normalize(text))):
        advice = "save it as UTF-8 text, or name its encoding, as in encoding='cp1252'"
        raise LineError(
            line, f"{shown(text)} holds {damaged[0]!a}. If the file is in another encoding, {advice}"
        )


def is_number(written: str) -> bool:
    return _NUMBER.fullmatch(_plain(written)) is not None


def fields_named(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Indices of the names in `wanted`, whatever their case, plural or bracketed note: `Weights (1-10)`."""
    stems = (re.sub(r"^#|[(\[].*|:$", "", normalize(name)).strip().casefold() for name in names)
    return [index for index, stem in enumerate(stems) if stem.removesuffix("s") in wanted]


def only_field(names: Sequence[str], wanted: Sequence[str], line: int) -> int | None:
    found = fields_named(names, wanted)
    if len(found) > 1:
        rivals = " and ".join(shown(names[index]) for index in found[:2])
        raise LineError(line, f"both {rivals} could hold the {wanted[1]}; keep one of them")
    return found[0] if found else None


def unread_numbers(names: Sequence[str]) -> tuple[str, ...]:
    """Doubts about the numeric fields of a record that has no score field."""
    advice = "if they are scores, rename it 'weight' or 'score'"
    return tuple(
        f"the numbers in {shown(name)} are ignored; {advice}"
        for name in names
        if name.casefold() not in _ROW_NUMBER_NAMES
    )


def to_phrases(entries: Sequence[Entry]) -> list[Phrase]:
    """Scores are read together, because `2,5` on one line settles what `1,250` means on another."""
    written = (_plain(entry.score) for entry in entries if isinstance(entry.score, str))
    decimal_comma = any("," in score and not _MAYBE_THOUSANDS.fullmatch(score) for score in written)
    phrases = []
    for entry in entries:
        _require_text(entry.line, entry.text)
        text, score = normalize(entry.text), _read_score(entry, decimal_comma)
        if text:
            phrases.append(Phrase(text, score))
        elif score is not None:
            raise LineError(entry.line, f"the score {shown(str(entry.score))} has no phrase")
    return phrases


def _plain(written: str) -> str:
    if written.isascii():
        return written.strip()
    return unicodedata.normalize("NFKC", normalize(written)).replace("\N{MINUS SIGN}", "-")


def _read_score(entry: Entry, decimal_comma: bool) -> float | None:
    def refusal(problem: str) -> LineError:
        score, text = shown(str(entry.score).strip()), shown(entry.text.strip())
        return LineError(entry.line, f"the score {score} of {text} {problem}")

    score = entry.score
    if isinstance(score, str):
        written = _plain(score)
        if not written:
            return None
        if len(written) > MAX_SCORE_CHARACTERS:
            raise refusal(f"has {len(written):,} characters; the limit is {MAX_SCORE_CHARACTERS}")
        if not _NUMBER.fullmatch(written):
            raise refusal("is not a number")
        if _MAYBE_THOUSANDS.fullmatch(written) and ("," in written) != decimal_comma:
            whole, rest = re.split("[.,]", written)
            fraction = f"{whole}{',' if decimal_comma else '.'}{rest}"
            raise refusal(f"is ambiguous; write {fraction} or {whole}{rest}")
        score = float(written.replace(",", "."))
    if not math.isfinite(score):
        raise refusal("is not finite")
    return score
