"""Finds the paths that a gate builds from its own place, by reading its source.

Audit events do not show what native code opens, nor a look at whether a file exists.
"""

import ast
import os
from collections.abc import Iterator
from pathlib import Path

from . import new_syntax

_OWN_PLACE = (b"__file__", b"BASH_SOURCE", b"$0")


def finds_files_from_its_place(script: Path) -> bool:
    return script.suffix in (".py", ".sh") and any(map(script.read_bytes().__contains__, _OWN_PLACE))


def _joined_on(node: ast.AST) -> list[ast.expr]:
    """What this expression may add to the end of a path."""
    match node:
        case ast.BinOp(op=ast.Div() | ast.Add()):
            return [node.right]
        case ast.JoinedStr():
            return node.values[1:]
        case ast.Call(func=ast.Attribute(attr="joinpath" | "with_name")):
            return node.args
        case ast.Call(func=ast.Attribute(attr="join" | "Path") | ast.Name(id="join" | "Path")):
            return node.args[1:]
    return []


def built_paths(module: Path, source: str) -> Iterator[Path]:
    """Each path that the module may build: a folder above it, then any of the names that it joins on."""
    added = (each for node in ast.walk(new_syntax.parse(source, str(module))[0]) for each in _joined_on(node))
    names = {each.value for each in added if isinstance(each, ast.Constant) and isinstance(each.value, str)}
    folders = list(module.parents)
    for folder in folders:
        for name in names:
            path = Path(os.path.normpath(f"{folder}/{name}"))
            if not os.path.isdir(path):
                yield path
            elif path not in folders and not path.is_symlink():
                folders.append(path)
