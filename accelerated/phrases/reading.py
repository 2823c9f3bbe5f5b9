"""From a file's bytes to phrases: decoding, and the choice of format."""

import json
import os
import re
import warnings
from pathlib import Path

from .entries import Entry, LineError, to_phrases
from .json_lists import json_entries
from .lines import line_entries
from .phrase import Phrase, drop_invisible
from .tables import find_header, table_entries

_UNUSUAL_SPACE = re.compile(r"[\xa0\u2000-\u200a\u202f\u205f\u3000]")
_CODE_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)  # Left by pasting from a chat or a wiki.
# Stricter than a first bracket, since `[laughter]` is a phrase.
_JSON_START = re.compile(r'\s*(\[\s*["{\[\]]|\{\s*")')
_ROW_NUMBER_NAMES = {"", "#", "id", "index", "no", "no."}


def read_phrases(path: str | os.PathLike[str], *, encoding: str | None = None) -> list[Phrase]:
    """Read a phrase list, in the file's order.

    The file holds one phrase a line (`phrase`, `phrase :2.5` or `phrase|10`), a JSON list of strings or
    objects, or a CSV or TSV table. Objects and tables name the phrase `text` or `phrase`, and its score
    `weight` or `score`. UTF-8, UTF-16 and UTF-32 are recognised; name any other `encoding`.

    Raises `ValueError`, with the file and line, for anything malformed or ambiguous.
    """
    file = Path(path)
    try:
        entries = _entries(_decode(file.read_bytes(), encoding), file.suffix.lower())
        phrases = to_phrases(entries)
    except LineError as error:
        raise ValueError(f"{file}, {error}") from None
    if not phrases:
        warnings.warn(f"{file} holds no phrases", stacklevel=2)
    first_lines = {name: entry.line for entry in reversed(entries) for name in entry.unread_numbers}
    for name, line in first_lines.items():
        if name.casefold() not in _ROW_NUMBER_NAMES:
            advice = "if they are scores, rename it 'weight' or 'score'"
            warnings.warn(f"{file}, line {line}: the numbers in {name!r} are ignored; {advice}", stacklevel=2)
    return phrases


def _decode(data: bytes, encoding: str | None) -> str:
    # Legacy code pages are not guessed: a short list of rare names is where a guess goes wrong unseen.
    encoding = encoding or json.detect_encoding(data)
    try:
        content = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        advice = "save it as UTF-8 text, or name its encoding, as in encoding='cp1252'"
        raise LineError(line, f"the file is not {encoding} text; {advice}") from error
    content = drop_invisible(re.sub(r"\r*\n|\r", "\n", content))
    return _CODE_FENCE.sub("", _UNUSUAL_SPACE.sub(" ", content))


def _entries(content: str, suffix: str) -> list[Entry]:
    if not content.strip():
        return []
    if suffix == ".json" or _JSON_START.match(content):
        return json_entries(content)
    header = find_header(content)
    # Excel saves tab-separated tables as .txt, so a full header counts under any suffix.
    named_table = suffix in (".csv", ".tsv", ".tab")
    if header and (named_table or header.has_score):
        return table_entries(content, header)
    if named_table:
        raise LineError(
            1,
            "no header names a 'text' or 'phrase' column; add one (with 'weight' or 'score' for scores), "
            "or rename the file to .txt if it has one phrase a line",
        )
    return line_entries(content)
