"""Plants a mistake in a subject that is already loaded, and in what it imports later."""

import gc
import linecache
import sys
from collections.abc import Iterator
from importlib.util import decode_source
from pathlib import Path
from types import CodeType, FunctionType

from ..mutants import Mutant
from . import asserts, new_syntax
from .importing import SourceLoader


def _functions(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _functions(constant)


def _key(code: CodeType) -> tuple[str, str, int]:
    return code.co_filename, code.co_qualname, code.co_firstlineno


def plant(mutant: Mutant, *, is_a_gate: bool) -> None:
    """Each live function gets the new code, so it makes no difference who holds it or has wrapped it."""

    def compiled(source: str) -> Iterator[CodeType]:
        if is_a_gate:
            return _functions(asserts.compile_gate(source.encode(), file))
        return _functions(compile(new_syntax.parse(source, file)[0], file, "exec", dont_inherit=True))

    file = mutant.file
    source = "\n".join(mutant.edit.applied_to(decode_source(Path(file).read_bytes()).split("\n")))
    SourceLoader.edited[file] = source.encode()
    # Triton's interpreter reads a kernel from here.
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    around_it = {
        _key(code): code
        for code in compiled(source)
        if code.co_firstlineno <= mutant.line <= max(line or 0 for *_, line in code.co_lines())
    }
    namespaces = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    gc.unfreeze()
    holders = gc.get_referrers(*[each for each in namespaces if each.get("__file__") == file])
    gc.freeze()
    for holder in holders:
        if type(holder) is FunctionType and _key(holder.__code__) in around_it:
            holder.__code__ = around_it[_key(holder.__code__)]
