"""CSV and TSV, as spreadsheets save them."""

import csv
import math
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from .entries import (
    COMMENT,
    SCORE_NAMES,
    TEXT_NAMES,
    Entry,
    LineError,
    fields_named,
    is_number,
    only_field,
    to_phrases,
)

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 10
_MAX_HEADER_CHARACTERS = 10_000


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]

    @property
    def has_score(self) -> bool:
        return bool(fields_named(self.names, SCORE_NAMES))


def find_header(content: str) -> Header | None:
    """The line near the top that names a phrase column. One that names more beats a title like `Phrases`."""
    lines = ((number, line) for number, line in enumerate(content.split("\n"), 1) if line.strip(" ,;\t"))
    candidates = [
        Header(number, delimiter, _split(line[:_MAX_HEADER_CHARACTERS], delimiter))
        for number, line in islice(lines, _MAX_TITLE_LINES + 1)
        for delimiter in _DELIMITERS
    ]
    return max(
        (header for header in candidates if fields_named(header.names, TEXT_NAMES)),
        key=lambda header: (
            header.has_score,
            sum(map(bool, header.names)) > 1,
            -header.line,
            len(header.names),
        ),
        default=None,
    )


def table_entries(content: str, header: Header) -> list[Entry]:
    text_column = only_field(header.names, TEXT_NAMES, header.line)
    score_column = only_field(header.names, SCORE_NAMES, header.line)
    lines = content.split("\n")
    for number, line in enumerate(lines[: header.line - 1], 1):
        above = dict(enumerate(_split(line[:_MAX_HEADER_CHARACTERS], header.delimiter)))
        if score_column is not None and is_number(above.get(score_column, "")):
            raise LineError(
                number, f"{line!r} looks like a phrase, but the header is below it on line {header.line}"
            )

    width = max(column for column, name in enumerate(header.names) if name) + 1
    entries = []
    for number, cells in _rows(lines, header):
        if cells[:width] == header.names[:width]:  # Files joined end to end repeat their header.
            continue
        if any(cells[width:]):
            advice = f"put quotes round a phrase or score that holds {header.delimiter!r}"
            raise LineError(
                number, f"{lines[number - 1]!r} has more cells than the header has names; {advice}"
            )
        row: dict[int | None, str] = dict(enumerate(cells))
        text = row.get(text_column, "")
        if "\n" in text:
            raise LineError(number, f"{text[:60]!r} spans lines; give each phrase a row, or close the quote")
        others = (
            pair
            for column, pair in enumerate(zip(header.names, cells, strict=False))
            if column != text_column
        )
        unread = tuple(name for name, cell in others if score_column is None and is_number(cell))
        entries.append(Entry(number, text, row.get(score_column, ""), unread))
    _refuse_total_row([entry for entry in entries if is_number(str(entry.score))])
    return entries


def _refuse_total_row(scored: list[Entry]) -> None:
    """`Total` is also a company, so the row is a footer only if the sum comes out."""
    if len(scored) > 2 and re.fullmatch(r"(grand )?total:?|sum:?", scored[-1].text, re.IGNORECASE):
        *scores, last = (phrase.score or 0.0 for phrase in to_phrases(scored))
        if math.isclose(sum(scores), last):
            advice = "delete the row, or move it up if it is a phrase"
            raise LineError(scored[-1].line, f"{scored[-1].text!r} holds the sum of the scores; {advice}")


def _split(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _rows(lines: list[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """Each row below the header, with the line it starts on."""
    # Strict parsing catches an unclosed quote, which would swallow the rows after it. It also refuses a
    # stray space after a closing quote, so those go first.
    after_quote = re.compile(rf'(?<=[^"]") +(?={re.escape(header.delimiter)}|$)')
    body = (
        ("" if COMMENT.match(line) else after_quote.sub("", line)) + "\n" for line in lines[header.line :]
    )
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    number = header.line + 1
    try:
        for cells in reader:
            yield number, [cell.strip() for cell in cells]
            number = header.line + reader.line_num + 1
    except csv.Error as error:
        raise LineError(
            number, f"the quotes in {lines[number - 1][:80]!r} do not pair up ({error})"
        ) from error
