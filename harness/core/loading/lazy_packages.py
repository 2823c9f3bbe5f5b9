"""A package in which all or part of the `__init__.py` runs only as far as its names are needed."""

import ast
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

_STATE = "__bystander_init__"


def _imports(statements: Sequence[ast.stmt]) -> Iterator[ast.Import | ast.ImportFrom]:
    """Those that always run. A package that is lazy itself lists its names under `if TYPE_CHECKING`."""
    for node in statements:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield node
        elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            yield from _imports(node.body)


def bound_names(node: ast.AST) -> Iterator[str]:
    """The names that a statement may bind in its module."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    else:
        for child in ast.iter_child_nodes(node):
            yield from bound_names(child)


class _Init:
    def __init__(self, body: list[ast.stmt], run: Callable[[list[ast.stmt]], None]) -> None:
        self.body, self.run = body, run
        self.suppliers: dict[str, ast.stmt] = {}
        """For each name that an import alone binds, that import, cut down to the one name."""
        self.starred: list[str] = []
        self.pending: set[str] = set()
        """Names that are being supplied. One that is asked for again is part of an import cycle."""
        imports = list(_imports(body))
        for node in imports:
            for alias in node.names:
                if isinstance(node, ast.Import):
                    single = ast.Import([alias])
                elif alias.name == "*":
                    self.starred.append("." * node.level + (node.module or ""))
                    continue
                else:
                    single = ast.ImportFrom(node.module, [alias], node.level)
                self.suppliers[next(bound_names(alias))] = ast.copy_location(single, node)
        code = (node for node in body if node not in imports)
        self.defined = {name for node in code for name in bound_names(node)}
        """Names that take code. That code may rest on any other line, so the whole file runs."""
        self.defined -= {name for node in imports if node not in body for name in bound_names(node)}


class LazyPackage(ModuleType):
    def __getattr__(self, name: str) -> Any:
        init: _Init = vars(self)[_STATE]
        if name not in init.pending:
            init.pending.add(name)
            try:
                _supply(self, init, name)
            finally:
                init.pending.remove(name)
        elif name not in init.suppliers and name not in init.defined:
            _supply_starred(self, init, name)
        if name in vars(self):
            return vars(self)[name]
        if not isinstance(self, LazyPackage):
            return getattr(self, name)  # The whole file has run, and may have a `__getattr__` of its own.
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing a submodule binds its name here. After `from .f import f`, the name means the function.
        supplier = vars(self)[_STATE].suppliers.get(name)
        if not (isinstance(value, ModuleType) and isinstance(supplier, ast.ImportFrom) and supplier.module):
            super().__setattr__(name, value)


def _supply(package: ModuleType, init: _Init, name: str) -> None:
    if name in init.defined or name == "__all__":
        _run_whole(package, init)
    elif name in init.suppliers:
        init.run([init.suppliers[name]])
    elif not name.startswith("__") and not _supply_module(package, name):
        _supply_starred(package, init, name)
        if name not in vars(package) and init.defined & {"__getattr__", "*"}:
            _run_whole(package, init)


def _supply_starred(package: ModuleType, init: _Init, name: str) -> None:
    """The last `import *` wins. But a module of the package that is still loading sees only earlier ones."""
    if not init.starred:
        return
    inner = (module for key, module in list(sys.modules.items()) if key.startswith(f"{package.__name__}."))
    loading = any(getattr(vars(module).get("__spec__"), "_initializing", None) is True for module in inner)
    for source in init.starred if loading else reversed(init.starred):
        module = importlib.import_module(source, package.__name__)
        if not name.startswith("_") and hasattr(module, name):
            vars(package)[name] = getattr(module, name)
            return


def _supply_module(package: ModuleType, name: str) -> bool:
    try:
        vars(package)[name] = importlib.import_module(f"{package.__name__}.{name}")
    except ModuleNotFoundError as error:
        if error.name != f"{package.__name__}.{name}":
            raise
        return False
    return True


def _run_whole(package: ModuleType, init: _Init) -> None:
    package.__class__ = ModuleType
    try:
        init.run(init.body)
    except BaseException:
        package.__class__ = LazyPackage
        raise


def make_lazy(package: ModuleType, body: list[ast.stmt], run: Callable[[list[ast.stmt]], None]) -> None:
    """`body` is what has not run of the `__init__.py`, and `run` executes statements in `package`."""
    vars(package)[_STATE] = _Init(body, run)
    package.__class__ = LazyPackage
