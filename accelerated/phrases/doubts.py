"""Warnings about rows that gave no phrase, or whose phrase may hold more than was meant as text."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from .entries import Entry, shown
from .phrase import normalize
from .tool_formats import is_in_pieces

# A number after a plain space is no sign of a score: `Boeing 737`, `Web 2.0`.
_SCORE_LIKE = re.compile(
    r"""
      ([;|=\uff0c\uff1a\uff1b\uff5c] | \s: | [^\d\s]\ ?,)   # A mark, ASCII or full-width, and a number
        \ *+ [-+]? (\d++([.,]\d++)? | \.\d++) \ *+          # that is a field of its own:
        ($ | [,;|:\#])                                      # `Oslo=2`, `Oslo,2,city`
    | ^ [-+]? [\d.]++ \ *+ ([;|] | ,\ *+[^\d\s])            # The number first: `2,Oslo`
    | \s \d++,\d\d?(\.\d++)? $                              # `Boeing 737,2`, unlike `July 4, 1776`
    | ([^\d\s]:\ *+[-+]?\d\d?([.,]\d++)? | :\d++\.\d++) $   # `Oslo:2`, unlike `10:30`, `Blade Runner: 2049`
    | \s (-\ ?|\+) \d\d?([.,]\d++)? $                       # `um -1`
    | [(\[] [-+]? \d\d?([.,]\d++)? [)\]] $                  # `Oslo (2.5)`, unlike `Dune (2021)`
    """,
    re.VERBOSE,
)
_QUOTE = r"""["'\u2018\u2019\u201c\u201d\u201e\xab\xbb]"""
# Quoted from end to end, or from one delimiter to the next: `"Oslo",city`, unlike `"Weird Al" Yankovic`.
_QUOTED_CELL = re.compile(rf"(^|[,;|] *+){_QUOTE}.{{1,200}}{_QUOTE} *+($|[,;|])")
# A phrase is boosted only if the model writes all of it, and a model writes what was said.
_UNSPOKEN_MARK = re.compile(
    r"""
      [=<>{}\\^~*_`;\uff1b-\uff1e] | // | --                # Anywhere: `zen tricks => Zentrix`
    | [\xa9\xae\u2120\u2122]                                # Copyright and trade marks
    | [\u2022\u2023\u2190-\u21ff\u2500-\u27ff\U0001f300-\U0001faff]   # Bullets, arrows and pictures
    | ^ ([^\w\s]++ | \d++[.)] | \(?\w\)) \s                 # An item of a list: `- Zentrix`, `1. Zentrix`,
    | ^ ([-+\xb7\u2013\u2014] | \d++[.)\uff09]) [^\W\d]     # and the same without the space
    | \s ([-\u2013\u2014/|](\s|$) | \#\D | [(\[]\D)         # Before a note, unlike `Mambo #5`, `Dune (2021)`
    | [^\W\d] (\#\w | [(\[\uff08\u3010][^\W\d]{2})          # The same without the space, unlike `C#`, `f(x)`
    | [,:\uff0c\uff1a] $                                    # A separator with nothing after it
    | [^\W\d],[^\W\d] | \u3001                              # Several phrases in a row: `Oslo,Lima`,
    | [,\uff0c] [^,\uff0c\d]++ [,\uff0c]                    # `Oslo, Lima, Rome`, unlike `Paris, Texas`
    """,
    re.VERBOSE,
)
_KEEP = "to keep it without a warning, put it in a .txt list with '|' after it, or in a JSON object"


def doubts_about(entries: Sequence[Entry], likely_format: str | None) -> Iterator[str]:
    """One message for each kind of doubt, at its first row, so that a long file gives few warnings.

    likely_format: one that the user is told to try. What that format would explain is not said again.
    """
    rows: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        for doubt in (*entry.doubts, *_doubts_about_text(entry, likely_format)):
            rows[doubt].append(entry)
    for doubt, (first, *others) in rows.items():
        example = f". It is read as {shown(normalize(first.text))}" if first.text.strip() else ""
        more = f". Rows like it: {len(others):,} more" if others else ""
        yield f"line {first.line}: {doubt}{example}{more}"


def _doubts_about_text(entry: Entry, likely_format: str | None) -> Iterator[str]:
    text = entry.text.strip()
    if not text and not entry.doubts:
        yield "a row with no phrase is skipped"
    if entry.literal:
        return
    if "\t" in text and likely_format != "aws":
        yield f"a phrase holds a tab, as if it were two cells; {_KEEP}"
    if _SCORE_LIKE.search(text):
        yield f"a phrase holds what looks like a score; {_KEEP}"
    if _QUOTED_CELL.search(text):
        yield f"a phrase holds what looks like a quoted cell; {_KEEP}"
    if likely_format == "sherpa" or _SCORE_LIKE.search(text) or _QUOTED_CELL.search(text):
        return
    if _UNSPOKEN_MARK.search(text):
        yield f"a phrase holds marks that nobody speaks, so it may never match; {_KEEP}"
    elif is_in_pieces(text):
        yield f"a phrase is in single letters or sounds, which are not joined into words; {_KEEP}"
