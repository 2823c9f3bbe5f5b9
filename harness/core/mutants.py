"""One mistake in one of the subject's files. It exists in memory only."""

import ast
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Edit:
    """Text that is put before and after one piece of a file. No line moves."""

    start: tuple[int, int]
    """A line, and a column in bytes, as `ast` gives them."""
    end: tuple[int, int]
    opening: str
    closing: str

    @classmethod
    def around(cls, node: ast.expr | ast.stmt, opening: str, closing: str = "") -> "Edit":
        end = (node.end_lineno or 0, node.end_col_offset or 0)
        return cls((node.lineno, node.col_offset), end, opening, closing)

    def applied_to(self, lines: list[str]) -> list[str]:
        lines = list(lines)
        for (line, column), text in ((self.end, self.closing), (self.start, self.opening)):
            old = lines[line - 1].encode()
            lines[line - 1] = old[:column].decode() + text + old[column:].decode()
        return lines

    def text_in(self, lines: list[str]) -> str:
        """The lines that it touches, as one."""
        return " ".join(line.strip() for line in lines[self.start[0] - 1 : self.end[0]])


@dataclass(frozen=True)
class Mutant:
    file: str
    kind: str
    """What is dropped."""
    before: str
    after: str
    """Both are one line, for a reader."""
    edit: Edit
    statement_lines: frozenset[int] = field(repr=False)
    function_lines: range = field(repr=False)

    @property
    def line(self) -> int:
        return self.edit.start[0]
