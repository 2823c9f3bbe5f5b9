"""Loads a subject without its dependencies.

The subject's modules get an `__import__` of their own. So a stand-in never enters `sys.modules`, where an
installed library, or an optional import of the subject's, would take it for the real package.
"""

import __future__

import ast
import builtins
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import resolve_name
from types import CodeType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from ..errors import CannotRun
from . import guards, new_syntax
from .dummies import StandInModule, usage
from .importing import SourceLoader, SubjectFinder, current_finder
from .inits import Inits


def _future_flags(tree: ast.Module) -> int:
    """A part of a file is compiled with the `__future__` imports of the whole."""
    imports = (node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__")
    features = {alias.name for node in imports for alias in node.names}
    return __future__.annotations.compiler_flag if "annotations" in features else 0


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _is_within(module: str, packages: set[str]) -> bool:
    return any(f"{module}.".startswith(f"{name}.") for name in packages)


class _Loader(SourceLoader):
    def __init__(self, name: str, path: str, owner: "StandIns") -> None:
        super().__init__(name, path)
        self._owner = owner

    def exec_module(self, module: ModuleType) -> None:
        owner = self._owner
        tree, rewritten = new_syntax.parse(self.get_source(self.name) or "", self.path)
        owner.rewrote_syntax |= rewritten
        owner.guarded_lines[self.path] = guards.guarded_lines(tree)
        vars(module)["__builtins__"] = owner.builtins
        given = owner.given_for(self.name)
        flags = _future_flags(tree)

        def run(statements: list[ast.stmt]) -> None:
            code = compile(ast.Module(statements, []), self.path, "exec", flags, dont_inherit=True)
            usage.modules_loading += 1
            try:
                exec(code, vars(module))
            finally:
                usage.modules_loading -= 1
            vars(module).update(given)

        vars(module).update(given)
        if self.is_package(self.name):
            owner.inits.start(module, tree, run)
        else:
            run(tree.body)


class StandIns:
    """The stand-ins of one subject."""

    def __init__(self, finder: SubjectFinder) -> None:
        self.named: set[str] = set()
        self.given: dict[str, object] = {}
        self.lazy: set[str] = set()
        self.inits = Inits(lambda package: _is_within(package, self.lazy), self._is_optional)
        self.modules: dict[str, Any] = {}
        self.real_packages: set[str] = set()
        self.rewrote_syntax = False
        self.guarded_lines: dict[str, set[int]] = {}
        self.builtins = {**vars(builtins), "__import__": self._import}
        self._finder = finder
        self._missing: dict[str, str] = {}
        """Optional imports that failed, and the module that each lacked. Some are tried on every call."""
        finder.loader_for = lambda name, path: _Loader(name, path, self)
        finder.replacement_for = self._replacement_for

    def given_for(self, module: str) -> dict[str, object]:
        parts = ((*path.rpartition("."), value) for path, value in self.given.items())
        return {name: value for parent, _, name, value in parts if parent == module}

    def _is_named(self, module: str) -> bool:
        return module in self.given or _is_within(module, self.named)

    def _module(self, name: str) -> Any:
        if name not in self.modules:
            self.modules[name] = self.given.get(name) or StandInModule(name, self.given)
            parent, _, child = name.rpartition(".")
            if parent and (self._is_named(parent) or parent not in sys.modules):
                setattr(self._module(parent), child, self.modules[name])
        return self.modules[name]

    # The subject's own modules are stood in for through the import system, so that the gate sees them too.

    def _replacement_for(self, name: str) -> ModuleSpec | None:
        if self._is_named(name) and self._finder.has_package(name):
            return ModuleSpec(name, self, is_package=True)  # pyright: ignore[reportArgumentType]
        return None

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        full_name = resolve_name("." * level + name, (globals or {})["__package__"]) if level else name
        package = full_name.partition(".")[0]
        if self._is_named(full_name) and not self._finder.has_package(package):
            return self._stand_in(full_name, fromlist)
        if full_name in self._missing and full_name not in sys.modules and self._is_optional():
            lacked = self._missing[full_name]
            raise ModuleNotFoundError(f"No module named {lacked!r}", name=lacked)
        try:
            module = builtins.__import__(name, globals, locals, fromlist or (), level)
        except ModuleNotFoundError as error:
            if self._is_optional():
                if full_name not in sys.modules:
                    self._missing[full_name] = error.name or full_name
                raise
            if not f"{full_name}.".startswith(f"{error.name}.") or package in sys.stdlib_module_names:
                raise
            return self._stand_in(full_name, fromlist)
        if package not in sys.stdlib_module_names:
            self.real_packages.add(package)
        return module

    def _is_optional(self) -> bool:
        return guards.is_guarded(sys._getframe(), lambda path: self.guarded_lines.get(path, set()))

    def _stand_in(self, name: str, fromlist: Sequence[str] | None) -> Any:
        module, package = self._module(name), name.partition(".")[0]
        if fromlist and "*" in fromlist and isinstance(module, StandInModule):
            # Any name that the importer lacks may have come from here, and a NameError would be blamed on it.
            importer = sys._getframe(2)
            lacked = _names_in(importer.f_code) - {*importer.f_globals, *self.builtins}
            module.__all__ = [name for name in lacked if not name.startswith("_")]
        if fromlist:
            return module
        if package in self.modules:
            return self.modules[package]
        # `import a.b as c`, where only `a` is real, reads `b` from it.
        parent, _, child = name.rpartition(".")
        vars(sys.modules.get(parent) or self._module(parent))[child] = module
        return sys.modules[package]

    def stood_in_for(self) -> set[str]:
        """The outermost names."""
        names = {*self.modules, *self.given}
        return {name for name in names if not any(name.startswith(f"{other}.") for other in names)}

    def installed_packages(self) -> set[str]:
        names = (name for name in self.real_packages if not self._finder.has_package(name))
        versions = (
            (name, getattr(sys.modules.get(name), "__dict__", {}).get("__version__")) for name in names
        )
        return {f"{name} {version}" if isinstance(version, str) else name for name, version in versions}


in_use: WeakKeyDictionary[SubjectFinder, StandIns] = WeakKeyDictionary()


@contextmanager
def stand_ins(
    *modules: str, given: Mapping[str, object] | None = None, lazy: str | Sequence[str] = ()
) -> Iterator[None]:
    """Import the subject inside this block, and it loads without its dependencies.

    `modules` are stood in for even if they exist. `given` supplies real values by dotted name: a whole
    module, or one name in a stand-in or in one of the subject's own modules. In the packages named by
    `lazy`, an `__init__.py` runs only as far as its names are needed. What the subject imports later, from
    inside its functions, is treated in the same way.
    """
    finder = current_finder()
    if finder is None:
        raise CannotRun("stand_ins() works only in a gate that bystander loads: pass the file as --gate")
    if not all(isinstance(name, str) for name in modules):
        raise CannotRun(f"stand_ins() takes the names of modules, not {modules!r}")
    packages = list(lazy) if isinstance(lazy, list | tuple | set) else [lazy]
    if not all(isinstance(name, str) for name in packages):
        raise CannotRun(f"stand_ins() takes the names of packages as lazy=, not {lazy!r}")
    if finder not in in_use:
        in_use[finder] = StandIns(finder)
    in_use[finder].named.update(modules)
    in_use[finder].lazy.update(map(str, packages))
    in_use[finder].given.update(given or {})
    yield
