"""Runs the `__init__.py` files of a subject that has stand-ins, and keeps account of what did not run.

Such a file may change what a law sees, as by registering an implementation, so all of it runs that can. But
it also tends to import the whole project, some of which no stand-in is enough to load.
"""

import ast
from collections.abc import Callable
from types import ModuleType

from ..errors import CannotRun
from . import objections
from .dummies import StandInUsed
from .lazy_packages import LazyPackage, bound_names, make_lazy

Run = Callable[[list[ast.stmt]], None]


def _is_text(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


class Inits:
    def __init__(self, is_lazy: Callable[[str], bool], import_is_optional: Callable[[], bool]) -> None:
        self._is_lazy = is_lazy
        self._import_is_optional = import_is_optional
        self._unfinished: list[tuple[ModuleType, str]] = []

    def start(self, package: ModuleType, tree: ast.Module, run: Run) -> None:
        """What does not run now runs when one of its names is needed, and may fail then."""
        package.__doc__ = ast.get_docstring(tree, clean=False)
        left = [statement for statement in tree.body if not _is_text(statement)]
        description = package.__name__
        if not self._is_lazy(package.__name__):
            failures = {node: error for node in left if (error := self._failure_of(node, package, run))}
            lines = (f"line {node.lineno} raised {type(error).__name__}" for node, error in failures.items())
            left, description = list(failures), f"{description} ({'; '.join(lines)})"
        if left:
            make_lazy(package, left, run)
            self._unfinished.append((package, description))

    def _failure_of(self, statement: ast.stmt, package: ModuleType, run: Run) -> BaseException | None:
        try:
            run([statement])
        except (Exception, SystemExit, StandInUsed) as error:
            if not self._may_skip(statement, error):
                raise
            objections.withdraw(str(error))  # Whoever needs the module that failed meets this again.
            for name in bound_names(statement):
                vars(package).pop(name, None)  # An earlier value must not pass for the one that was meant.
            return error
        return None

    def _may_skip(self, statement: ast.stmt, error: BaseException) -> bool:
        if isinstance(error, StandInUsed):
            return isinstance(statement, ast.Import | ast.ImportFrom)
        if isinstance(error, ImportError):
            return not self._import_is_optional()
        return not isinstance(error, CannotRun)

    def skipped(self) -> set[str]:
        """Each package whose file has still not run whole, with the lines that failed."""
        return {description for package, description in self._unfinished if isinstance(package, LazyPackage)}
