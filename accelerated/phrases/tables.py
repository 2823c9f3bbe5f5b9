"""CSV and TSV, as spreadsheets save them."""

import csv
import math
import re
from collections.abc import Callable, Iterator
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
    shown,
    to_phrases,
    unread_numbers,
)

Row = dict[int | None, str]  # Cells by column. None stands for a column that the table lacks.
ADD_A_HEADER = (
    "add a header (with 'weight' or 'score' for scores), or rename the file to .txt if it has a phrase a line"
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
        filter(_could_be_header, candidates),
        key=lambda header: (
            header.has_score,
            _filled(header.names) > 1,
            -header.line,
            len(header.names),
        ),
        default=None,
    )


def is_table(content: str, header: Header) -> bool:
    """Whether a file is a table though its suffix does not say so, as when Excel saves one as .txt."""
    is_comment = COMMENT.match(header.names[0]) is not None
    rows = content.split("\n")[header.line :]
    # `# phrase, score` also heads lists of lines.
    return header.has_score and (not is_comment or any(header.delimiter in row for row in rows))


def _could_be_header(header: Header) -> bool:
    """`text,3` is a phrase and its score."""
    first, *others = header.names or [""]
    if fields_named([first], ["text"]) and any(others) and all(map(is_number, filter(None, others))):
        return False
    return bool(fields_named(header.names, TEXT_NAMES))


def table_entries(
    content: str, header: Header, spell: Callable[[str, Row], str] = lambda phrase, _: phrase
) -> list[Entry]:
    """`spell` makes the text from the phrase cell and its row."""
    text_column = only_field(header.names, TEXT_NAMES, header.line)
    score_column = only_field(header.names, SCORE_NAMES, header.line)
    lines = content.split("\n")
    entries = list(_titles(lines, header, score_column))

    width = max(column for column, name in enumerate(header.names) if name) + 1
    for number, cells in _rows(lines, header):
        if not any(cells):
            continue
        if any(cells[width:]):
            advice = f"put quotes round a phrase or score that holds {header.delimiter!r}"
            raise LineError(
                number, f"{shown(lines[number - 1])} has more cells than the header has names; {advice}"
            )
        if cells[:width] == header.names[:width]:  # Files joined end to end repeat their header.
            if _filled(cells) == 1:
                advice = "if it is a phrase, give the header the other name, 'text' or 'phrase'"
                entries.append(Entry(number, "", doubts=(f"a repeat of the header is skipped; {advice}",)))
            continue
        row: Row = dict(enumerate(cells))
        text = spell(row.get(text_column, ""), row)
        if "\n" in text:
            raise LineError(number, f"{shown(text)} spans lines; give each phrase a row, or close the quote")
        numeric = [
            name
            for column, (name, cell) in enumerate(zip(header.names, cells, strict=False))
            if score_column is None and column != text_column and cell != text and is_number(cell)
        ]
        entries.append(Entry(number, text, row.get(score_column, ""), unread_numbers(numeric)))
    _refuse_total_row([entry for entry in entries if is_number(str(entry.score))])
    return entries


def _titles(lines: list[str], header: Header, score_column: int | None) -> Iterator[Entry]:
    """The lines above the header are skipped with a warning, and refused if they are shaped like rows."""
    for number, line in enumerate(lines[: header.line - 1], 1):
        cells = _split(line[:_MAX_HEADER_CHARACTERS], header.delimiter)
        if not any(cells) or COMMENT.match(line.strip()) or re.fullmatch("sep=.?", line.strip()):
            continue
        if score_column is None:
            # People say `text`, so that word alone may be a row and no header: `call`, `text`, `voicemail`.
            is_one_word = _filled(header.names) == 1 and bool(fields_named(header.names, ["text"]))
            is_row = is_one_word and number == header.line - 1
        else:
            is_row = score_column < len(cells) and is_number(cells[score_column])
        if is_row:
            problem = f"{shown(line)} looks like a phrase, but the header is below it on line {header.line}"
            advice = (
                f"If it is a title, start it with '# '. If line {header.line} is a phrase, {ADD_A_HEADER}"
            )
            raise LineError(number, f"{problem}. {advice}")
        doubt = f"text above the header on line {header.line} is skipped; start a title with '# ' to say so"
        yield Entry(number, "", doubts=(doubt,))


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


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
            number, f"the quotes in {shown(lines[number - 1])} do not pair up ({error})"
        ) from error
