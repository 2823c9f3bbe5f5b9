"""Known lists: laws that a team knows to be broken, so that it can adopt the gate before it mends them."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from ..properties import LAWS
from .engine.records import Result
from .errors import CannotRun
from .files import read_text
from .subjects.kinds import BACKEND_NAMES

FORMAT = 1


@dataclass(frozen=True)
class Known:
    law: str
    origin: str
    backend: str | None = None
    subject: str = "*"

    def covers(self, result: Result) -> bool:
        named = result.subject == self.subject or fnmatchcase(result.subject, self.subject)
        return result.law == self.law and self.backend in (None, result.backend) and named


def _entry(words: list[str], origin: str) -> Known:
    law, *options = words
    if law not in LAWS:
        raise CannotRun(f"{origin}: there is no law {law!r}. Write one law id on each line")
    fields = {name: value for name, _, value in (option.partition("=") for option in options)}
    if not fields.keys() <= {"backend", "subject"} or not all(fields.values()):
        raise CannotRun(f"{origin}: after the law, write only backend=NAME, subject=GLOB or a # comment")
    if fields.get("backend", BACKEND_NAMES[0]) not in BACKEND_NAMES:
        raise CannotRun(
            f"{origin}: there is no backend {fields['backend']!r}, only {', '.join(BACKEND_NAMES)}"
        )
    return Known(law, origin, **fields)


def read_known(path: Path | None) -> list[Known]:
    entries = []
    for number, line in enumerate(read_text(path, "known list").splitlines() if path else (), 1):
        origin = f"{path}, line {number}"
        try:
            words = shlex.split(re.sub(r"\s", " ", line), comments=True)
        except ValueError as error:
            raise CannotRun(f"{origin}: {error}") from None
        if words[:1] == ["format"]:
            if words[1:] != [str(FORMAT)]:
                raise CannotRun(f"{origin}: this version reads format {FORMAT}, not {' '.join(words[1:])!r}")
        elif words:
            entries.append(_entry(words, origin))
    return entries


def apply_known(entries: Sequence[Known], results: Sequence[Result]) -> list[str]:
    """Mark the broken results that are known, and describe each entry whose law ran and held throughout."""
    stale = []
    for entry in entries:
        covered = [result for result in results if entry.covers(result)]
        for result in covered:
            result.known = result.known or result.status == "broken"
        if {result.status for result in covered} - {"unsupported"} == {"held"}:
            stale.append(f"{entry.law} is listed as known ({entry.origin}), but it held")
    return stale
