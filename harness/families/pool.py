"""`gate.pool`: a class whose members come and go, as a target with the three pool laws."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hypothesis.errors import UnsatisfiedAssumption
from hypothesis.strategies import SearchStrategy

from ...properties import LAWS, Violation
from ...properties.pool.cases import PoolHistory, Shape, describe
from ...properties.pool.laws import snapshot
from ...properties.pool.protocol import Member, Raised
from ...properties.pool.shrinking import shrink
from ...properties.pool.strategies import histories
from ...properties.pool.views import copy_of
from ...reference.pool.projection import Operation
from ..core.declarations import Snapshot, Target
from ..core.engine.blame import Blame
from ..core.engine.runner import seed_generators
from ..core.errors import CannotRun, Unsupported
from ..core.loading.importing import current_finder
from .calling import backends_for, device_of, require_parameters, wanted

_REQUIRED = {"join": ("member",), "leave": ("member",), "step": ("members",)}
_OPTIONAL = {"pause": ("member",), "vacant": (), "free": ()}


class _Pool:
    """One of the user's pools. What it returns is checked, and copied before it can change."""

    def __init__(self, pool: Any) -> None:
        self._pool, self._name = pool, type(pool).__name__

    def apply(self, operation: Operation, members: list[Member]) -> list[Any]:
        try:
            if operation.kind == "step":
                return self._views(self._pool.step(list(members)), len(members))
            getattr(self._pool, operation.kind)(members[0])
            return []
        except (CannotRun, Unsupported, UnsatisfiedAssumption, Violation):
            raise
        except Exception as error:
            error.add_note(describe(operation))
            raise Raised(error) from None

    def _views(self, returned: Any, count: int) -> list[Any]:
        remedy = "Return a list with one view for each member that it was given, in their order"
        views = self._entries("step", returned, remedy)
        if len(views) != count:
            raise CannotRun(f"{self._name}.step() returned {len(views)} views for {count} members. {remedy}")
        return views

    def vacant(self) -> list[Any]:
        return self._entries("vacant", self._pool.vacant(), "Return a list of what each vacant slot holds")

    def free(self) -> Any:
        room = self._copy("free", self._pool.free())
        if room is None:
            raise CannotRun(f"{self._name}.free() returned None. Return how much room is left")
        return room

    def _entries(self, method: str, returned: Any, remedy: str) -> list[Any]:
        ordered = isinstance(returned, Iterable) and not isinstance(returned, str | bytes | Mapping | Set)
        if not ordered or getattr(returned, "ndim", 1) == 0:
            what = "None" if returned is None else f"one {type(returned).__name__}"
            raise CannotRun(f"{self._name}.{method}() returned {what}. {remedy}")
        return [self._copy(method, entry) for entry in returned]

    def _copy(self, method: str, value: Any) -> Any:
        try:
            return copy_of(value)
        except (TypeError, RecursionError) as error:
            what = error if isinstance(error, TypeError) else "a value that holds itself"
            raise CannotRun(
                f"{self._name}.{method}() returned {what}, which cannot be compared. Return plain data "
                "(numbers, strings, bytes, lists, tuples, sets and dicts) or tensors"
            ) from None


class _Subject:
    def __init__(self, make: Callable[..., Any], features: frozenset[str], rtol: float, backend: str) -> None:
        self.features, self.rtol = features, rtol
        self._make = partial(make, **wanted(make, device=device_of(backend)))
        self._finder = current_finder()
        self._blame = Blame(self._finder.owns if self._finder else lambda path: False)
        self.new_pool()  # A pool that cannot be made is an error, or unsupported, before any case is drawn.

    def new_pool(self) -> _Pool:
        seed_generators()  # Weights that a constructor draws at random are then the same alone and together.
        return _Pool(self._make())

    def refusal(self, raised: Raised) -> str:
        failure = self._blame.failure(raised.error)
        if failure.kind != "exception":
            raise raised.error  # A failed `assert` of the gate's breaks the law, alone or not.
        return failure.actual

    def finding(self, raised: Raised) -> Exception:
        error = raised.error
        try:
            self._blame.failure(error)
        except CannotRun as mistake:
            # A gate that holds all of its code is its own subject.
            if self._finder is None or any(self._finder.loaded_files()) or isinstance(error, ImportError):
                raise
            return Violation(error.__notes__[-1], expected="an answer, as alone", actual=str(mistake))
        return error

    def misdeclared(self, problem: str) -> Exception:
        return CannotRun(problem)


@dataclass(frozen=True)
class Settings:
    """The arguments of `gate.pool`. They are checked at once, so that a bare `@gate.pool` is caught too."""

    options: Mapping[str, SearchStrategy[Any]]
    slots: int
    idle: bool
    rtol: float
    kernels: bool

    def __post_init__(self) -> None:
        if not isinstance(self.options, Mapping) or not all(isinstance(name, str) for name in self.options):
            raise CannotRun(
                'gate.pool takes a dict of options: @gate.pool({"size": st.integers(1, 9)}), or {}'
            )
        for name, strategy in self.options.items():
            if not isinstance(strategy, SearchStrategy):
                raise CannotRun(f"the option {name!r} is {strategy!r}, which is no Hypothesis strategy")
            strategy.validate()
        if type(self.slots) is not int or self.slots < 1:
            raise CannotRun(f"slots must be a whole number of at least 1, not {self.slots!r}")
        if not isinstance(self.idle, bool):
            raise CannotRun(f"idle must be True or False, not {self.idle!r}")
        if not isinstance(self.rtol, int | float) or not 0 <= self.rtol < 1:
            raise CannotRun(f"rtol must be a number that is at least 0 and below 1, not {self.rtol!r}")


def _methods_of(given: Any) -> frozenset[str]:
    """Read from the class, since the process that draws histories makes no pool."""
    kind = given.func if isinstance(given, partial) else given
    if not inspect.isclass(kind):
        raise CannotRun(f"gate.pool declares a class with join, leave and step, not {given!r}")
    require_parameters(given, (), ["device"], "a default value")
    found = set()
    for name, parameters in (_REQUIRED | _OPTIONAL).items():
        method, form = getattr(kind, name, None), f"{name}({', '.join(('self', *parameters))})"
        if method is None and name in _OPTIONAL:
            continue
        if not callable(method):
            raise CannotRun(f"{kind.__name__} has no method {name}. Add `def {form}`")
        if inspect.iscoroutinefunction(method) or (
            inspect.isgeneratorfunction(method) and parameters == ("member",)
        ):
            raise CannotRun(f"{kind.__name__}.{name} would never run. Write it with no yield or async")
        if inspect.isfunction(inspect.getattr_static(kind, name)):
            try:
                inspect.signature(method).bind("self", *parameters)
            except TypeError:
                raise CannotRun(f"{kind.__name__}.{name} has other parameters. Write `def {form}`") from None
        found.add(name)
    return frozenset(found)


def target(settings: Settings, given: Any, name: str) -> Target:
    methods = _methods_of(given)
    shape = Shape(dict(settings.options), settings.slots, settings.idle, pauses="pause" in methods)
    case_type: Any = type("PoolHistory", (PoolHistory,), {"shape": shape})
    strategy = partial(histories, case_type)
    laws = [
        replace(law, case_type=case_type, strategy=strategy) for law in LAWS.values() if law.part == "pool"
    ]
    return Target(
        name,
        laws,
        partial(_Subject, given, methods & {"vacant", "free"}, settings.rtol),
        backends_for(settings.kernels),
        Snapshot(case_type, strategy, snapshot),
        settings.kernels,
        shrink=shrink,
    )
