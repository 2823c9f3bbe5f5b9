"""Known lists: laws that a team knows to be broken, so that it can adopt the gate before it mends them."""

import re
import shlex
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from .errors import CannotRun
from .files import read_text

FORMAT = 1

# What a shell takes as one piece: text in quotes, or an escaped space, quote, `#` or backslash.
_PIECE = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\[ '"#\\]"""


def matches(name: str, glob: str) -> bool:
    """A name may hold brackets, which a glob would read as a set."""
    return name == glob or fnmatchcase(name, glob)


@dataclass(frozen=True)
class Known:
    law: str
    origin: str
    """The file and line, or for a gate's own entry its reason."""
    backend: str | None = None
    subject: str = "*"
    target: str = "*"
    case: str | None = None
    output: str | None = None
    """Without one, the entry is for the whole law."""

    def covers(self, subject: str, target: str, law: str, backend: str) -> bool:
        named = matches(subject, self.subject) and matches(target, self.target)
        return named and law == self.law and self.backend in (None, backend)

    def covers_output(self, output: str) -> bool:
        """Brackets stand for themselves. Quotes do not count, since a known list takes them away."""
        if self.output is None:
            return True
        name, glob = (re.sub("['\"]", "", text) for text in (output, self.output))
        return fnmatchcase(name, glob.replace("[", "[[]"))


def _entry(words: list[str], origin: str) -> Known:
    law, *options = words
    fields = {name: value for name, _, value in (option.partition("=") for option in options)}
    if not fields.keys() <= {"backend", "subject", "target", "output"} or not all(fields.values()):
        raise CannotRun(
            f"{origin}: after the law, write only backend=NAME, subject=GLOB, target=GLOB, "
            "output=GLOB or a # comment"
        )
    subject, target = fields.get("subject", "*"), fields.get("target", "*")
    return Known(law, origin, fields.get("backend"), subject, target, output=fields.get("output"))


def _words(line: str) -> list[str]:
    """As a shell splits them, except that `#` and any other backslash stand for themselves in a value."""

    def protect(value: re.Match[str]) -> str:
        return re.sub(rf"({_PIECE})|[#\\]", lambda part: part[1] or f"\\{part[0]}", value[0])

    line = re.sub(r"\s", " ", line)
    return shlex.split(re.sub(rf"=(?:{_PIECE}|[^ '\"])+", protect, line), comments=True)


def read_known(path: Path | None) -> list[Known]:
    entries = []
    for number, line in enumerate(read_text(path, "known list").splitlines() if path else (), 1):
        origin = f"{path}, line {number}"
        try:
            words = _words(line)
        except ValueError as error:
            raise CannotRun(f"{origin}: {error}") from None
        if words[:1] == ["format"]:
            if words[1:] != [str(FORMAT)]:
                raise CannotRun(f"{origin}: this version reads format {FORMAT}, not {' '.join(words[1:])!r}")
        elif words:
            entries.append(_entry(words, origin))
    return entries
