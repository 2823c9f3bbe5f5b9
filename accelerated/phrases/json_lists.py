"""A JSON list of strings, or of objects with a phrase and an optional score."""

import json
import re
from typing import Any

from .entries import SCORE_NAMES, TEXT_NAMES, Entry, LineError, is_number, only_field, unread_numbers

# Objects become tuples of pairs, so that a repeated key is seen and not overwritten.
_DECODER = json.JSONDecoder(object_pairs_hook=tuple, parse_int=float, strict=False)
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')
_MAX_DEPTH = 100
_EXPECTED = "a string, or an object with 'text' or 'phrase'"


def json_entries(content: str) -> list[Entry]:
    _refuse_deep_nesting(content)
    try:
        document = _DECODER.decode(content)
    except json.JSONDecodeError as error:
        raise LineError(error.lineno, f"not valid JSON at column {error.colno}: {error.msg}") from error
    start = len(content) - len(content.lstrip())
    line = content.count("\n", 0, start) + 1
    if not isinstance(document, list):
        raise LineError(line, f"expected a JSON list, in which each item is {_EXPECTED}")

    # The parser keeps no positions, so the items are walked again to learn their lines.
    entries, end = [], start + 1
    for item in document:
        gap = _BETWEEN_ITEMS.match(content, end)
        previous, start = start, gap.end() if gap else end
        line += content.count("\n", previous, start)
        _, end = _DECODER.raw_decode(content, start)
        entries.append(_entry(line, item, " ".join(content[start:end].split())[:80]))
    return entries


def _refuse_deep_nesting(content: str) -> None:
    """The parser recurses, and would run out of stack."""
    depth = 0
    for found in _STRING_OR_BRACKET.finditer(content):
        if found[0] in ("[", "{"):
            depth += 1
        elif found[0] in ("]", "}"):
            depth -= 1
        if depth > _MAX_DEPTH:
            line = content.count("\n", 0, found.start()) + 1
            raise LineError(line, f"lists and objects nest too deeply; the limit is {_MAX_DEPTH} levels")


def _entry(line: int, item: Any, written: str) -> Entry:
    if isinstance(item, str):
        return Entry(line, item)
    pairs: tuple[tuple[str, Any], ...] = item if isinstance(item, tuple) else ()
    names = [name for name, _ in pairs]
    text_field, score_field = only_field(names, TEXT_NAMES, line), only_field(names, SCORE_NAMES, line)
    if text_field is None:
        raise LineError(line, f"expected {_EXPECTED}, got {written}")
    text = pairs[text_field][1]
    if not isinstance(text, str):
        raise LineError(line, f"the phrase in {written} is not a string")
    if score_field is None:
        numeric = [name for name, value in pairs if _is_numeric(value) and name != names[text_field]]
        return Entry(line, text, "", unread_numbers(numeric), literal=True)
    score = pairs[score_field][1]
    if not isinstance(score, str | float | None):
        raise LineError(line, f"the score in {written} is not a number")
    return Entry(line, text, "" if score is None else score, literal=True)


def _is_numeric(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, str) and is_number(value))
