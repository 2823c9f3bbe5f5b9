"""One phrase a line, with an optional score: `phrase :1.5` or `phrase|1.5`."""

import re

from .entries import Entry, LineError, filled_lines, is_number, shown

_LAST_FIELD = re.compile(r"(.*)([:;\t])([^:;\t]*)")
TIME_OR_VERSE = re.compile(r"(?<![\w.,])\d++:\d++$")
_SPACED_TIME = re.compile(r"(?<![\w.,])\d\d? : \d\d$")


def line_entries(content: str) -> list[Entry]:
    return [_entry(number, line) for number, line in filled_lines(content)]


def _entry(number: int, line: str) -> Entry:
    if "|" in line:
        text, _, score = line.rpartition("|")
        if score and not is_number(score):
            raise _ambiguous(number, line, f"{shown(score.strip())} after the bar is not a number")
        return Entry(number, text, score, literal=not score)
    if TIME_OR_VERSE.search(line):
        return Entry(number, line)

    if last := _LAST_FIELD.fullmatch(line):
        text, mark, score = last.groups()
        spaced_colon = mark == ":" and not text[-1:].strip()
        if is_number(score):
            if spaced_colon and not _SPACED_TIME.search(line):
                return Entry(number, text, score)
            # The colon of `phrase :<tab>2` is not the last mark on its line.
            if mark == "\t" and (before := re.fullmatch(r"(.*\s):\s*", text)):
                return Entry(number, before[1], score)
            raise _ambiguous(number, line, f"{shown(score.strip())} may be a score or part of the phrase")
        # French sets a space on both sides of a colon, so `Mission : Impossible` is text.
        if spaced_colon and not re.match(r"\s+[^\W\d]", score):
            raise _ambiguous(number, line, f"{shown(score.strip())} after the colon is not a number")

    # A comma after a digit belongs to a date or a number: `July 4, 1776`, `20,000`.
    if (column := re.search(r"[^\d\s]\s*,([-+\d.,\" ]{1,100})$", line)) and is_number(column[1].strip('" ')):
        raise _ambiguous(number, line, f"{shown(column[1].strip())} may be a score or part of the phrase")
    return Entry(number, line)


def _ambiguous(number: int, line: str, why: str) -> LineError:
    advice = "Write a score as 'phrase :1.5' or 'phrase|1.5', or end the line with '|' to keep it all as text"
    return LineError(number, f"in {shown(line)}, {why}. {advice}")
