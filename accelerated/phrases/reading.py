"""From a file to phrases: the choice of format, and the errors and warnings that name the file."""

import json
import os
import re
import warnings
from pathlib import Path
from typing import Literal

from .doubts import doubts_about
from .entries import Entry, LineError, to_phrases
from .json_lists import json_entries
from .lines import line_entries
from .phrase import Phrase, drop_invisible
from .tables import ADD_A_HEADER, find_header, is_table, table_entries
from .tool_formats import READERS, resembled_format

_UNUSUAL_SPACE = re.compile(r"[\xa0\u2000-\u200a\u202f\u205f\u3000]")
_CODE_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)  # Left by pasting from a chat or a wiki.
# Stricter than a first bracket, since `[laughter]` is a phrase.
_JSON_START = re.compile(r'\s*(\[\s*["{\[\]]|\{\s*")')
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")


def read_phrases(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    format: Literal["funasr", "aws", "sherpa"] | None = None,
) -> list[Phrase]:
    """Read a phrase list, in the file's order.

    The file holds one phrase a line (`phrase`, `phrase :1.5` or `phrase|1.5`), a JSON list of strings or
    objects, or a CSV or TSV table. Objects and tables name the phrase `text` or `phrase`, and its score
    `weight` or `score`.

    Args:
        encoding: needed for any but UTF-8, UTF-16 and UTF-32.
        format: read a list made for FunASR, Amazon Transcribe or sherpa-onnx instead.

    Raises `ValueError`, with the file and line, for anything malformed or ambiguous. Warns of a row that is
    skipped, of text that looks like a score, a quoted cell or another tool's format, and of marks that nobody
    speaks.
    """
    if format not in (None, *READERS):
        raise ValueError(f"format must be None or one of {list(READERS)}, got {format!r}")
    file = Path(path)
    data = file.read_bytes()
    # A byte that does not decode becomes U+FFFD, which is refused at its line.
    content = _tidy(data.decode(encoding or json.detect_encoding(data), "replace"))

    likely = None if format or _JSON_START.match(content) else resembled_format(content)
    hint = f"looks like a list for another tool; if it is, pass format={likely!r}"
    try:
        entries = _entries(content, file.suffix.lower(), format)
        phrases = to_phrases(entries)
    except LineError as error:
        raise ValueError(f"{file}, {error}" + (f". The file {hint}" if likely else "")) from None

    if not phrases:
        warnings.warn(f"{file} holds no phrases", stacklevel=2)
    if likely:
        warnings.warn(f"{file} {hint}", stacklevel=2)
    for message in doubts_about(entries, likely):
        warnings.warn(f"{file}, {message}", stacklevel=2)
    return phrases


def _tidy(content: str) -> str:
    content = drop_invisible(re.sub(r"\r{0,2}\n|\r", "\n", content))
    return _CODE_FENCE.sub("", _UNUSUAL_SPACE.sub(" ", content))


def _entries(content: str, suffix: str, format: str | None) -> list[Entry]:
    if not content.strip():
        return []
    is_json = suffix == ".json" or _JSON_START.match(content)
    if is_json and format:
        raise LineError(1, f"the file is JSON, which format={format!r} does not read; leave the option out")
    if is_json:
        return json_entries(content)
    if format:
        return READERS[format](content)
    header = find_header(content)
    if header and (suffix in _TABLE_SUFFIXES or is_table(content, header)):
        return table_entries(content, header)
    if suffix in _TABLE_SUFFIXES:
        raise LineError(1, f"no header names a 'text' or 'phrase' column; {ADD_A_HEADER}")
    return line_entries(content)
