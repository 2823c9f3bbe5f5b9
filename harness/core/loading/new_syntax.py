"""Reads Python 3.12's type syntax on 3.11, since a release may use it where nothing else needs 3.12."""

import ast
import re
import sys

_ALIAS = re.compile(r"^([ \t]*)type (\w+)(?:\[[^=\n]+\])? = ", re.MULTILINE)
_GENERIC = re.compile(r"^([ \t]*(?:async def|def|class) \w+)\[[^\n]+?\](?=\(|:)", re.MULTILINE)


def drop_type_syntax(source: str) -> str:
    """Rewrite `type` aliases and type parameters, line for line. The `or` leaves an alias unevaluated."""
    source = _ALIAS.sub(r"\1\2 = __import__('typing').Any or ", source)
    return _GENERIC.sub(r"\1", source)


def parse(source: str, path: str) -> tuple[ast.Module, bool]:
    """The syntax tree, and whether the source was rewritten for it."""
    try:
        return ast.parse(source, path), False
    except SyntaxError:
        if sys.version_info >= (3, 12):
            raise
        return ast.parse(drop_type_syntax(source), path), True
