"""Tells whether an import is optional: whether the code that runs it is ready for it to fail."""

import ast
from collections.abc import Callable, Iterator, Sequence
from types import FrameType

_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}
_ANY_ERROR = {"Exception", "BaseException"}


def _names(nodes: Sequence[ast.expr | None]) -> set[str]:
    """The exceptions that these handlers catch."""
    parts = (part for node in nodes for part in ast.walk(node or ast.Name("BaseException")))
    return {part.id for part in parts if isinstance(part, ast.Name)}


def _blocks(statements: Sequence[ast.AST]) -> Iterator[tuple[set[str], list[ast.stmt]]]:
    """Each `try` and `with suppress(...)`: what it catches, and its body."""
    for node in statements:
        if isinstance(node, ast.Try):
            yield _names([handler.type for handler in node.handlers]), node.body
        elif isinstance(node, ast.With) and "suppress(" in ast.unparse(node.items[0]):
            yield _names([node.items[0].context_expr]), node.body
        for part in ("body", "orelse", "finalbody", "handlers", "cases"):
            yield from _blocks(getattr(node, part, ()))


def guarded_lines(tree: ast.Module) -> set[int]:
    """Under a catch-all, only imports count: it may be round a whole program."""
    lines: set[int] = set()
    for caught, body in _blocks(tree.body):
        for statement in body:
            if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
                continue  # Its body runs later.
            nodes = [statement]
            if not caught & _IMPORT_ERRORS:
                inner = ast.walk(statement) if caught & _ANY_ERROR else ()
                nodes = [node for node in inner if isinstance(node, ast.Import | ast.ImportFrom)]
            for node in nodes:
                lines.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    return lines


def is_guarded(frame: FrameType | None, lines_of: Callable[[str], set[int]]) -> bool:
    """Callers count too: an optional back end of the subject's own imports its package without a guard."""
    while frame is not None:
        if frame.f_lineno in lines_of(frame.f_code.co_filename):
            return True
        frame = frame.f_back
    return False
