"""`gate.pool`: a class whose members come and go, as a target with the three pool laws."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hypothesis.strategies import SearchStrategy

from ...properties import LAWS
from ...properties.kit.comparing import Tolerance
from ...properties.kit.outputs import Outputs, outputs_of
from ...properties.pool.cases import Declaration
from ...properties.pool.laws import run_part, snapshot
from ...properties.pool.protocol import Member
from ...properties.pool.shrinking import shrink
from ...properties.pool.strategies import histories, large_histories
from ...reference.pool.projection import Operation
from ..core.declarations import LargeCases, Snapshot, Target
from ..core.engine.inside.seeding import seed_generators
from ..core.errors import CannotRun
from .calling import Calls, backends_for, device_of, in_the_engines_terms, require_parameters, wanted

_REQUIRED = {"join": ("member",), "leave": ("member",), "step": ("members",)}
_OPTIONAL = {"pause": ("member",), "vacant": (), "free": ()}


class _Pool:
    """One of the user's pools. What it returns is checked, and copied before it can change."""

    def __init__(self, pool: Any, calls: Calls, watch: AbstractContextManager[Any]) -> None:
        self._pool, self._name, self._calls, self._watch = pool, type(pool).__name__, calls, watch

    def apply(self, operation: Operation, members: list[Member]) -> list[Outputs]:
        with self._calls.to_the_target(), self._watch:
            if operation.kind != "step":
                getattr(self._pool, operation.kind)(members[0])
                return []
            remedy = "Return a list with one view for each member that it was given, in their order"
            views = self._entries("step", self._pool.step(list(members)), remedy)
        if len(views) != len(members):
            raise CannotRun(
                f"{self._name}.step() returned {len(views)} views for {len(members)} members. {remedy}"
            )
        return views

    def vacant(self) -> list[Outputs]:
        return self._entries("vacant", self._pool.vacant(), "Return a list of what each vacant slot holds")

    def free(self) -> Outputs:
        if not (room := self._copy("free", self._pool.free())):
            raise CannotRun(f"{self._name}.free() returned None. Return how much room is left")
        return room

    def _entries(self, method: str, returned: Any, remedy: str) -> list[Outputs]:
        ordered = isinstance(returned, Iterable) and not isinstance(returned, str | bytes | Mapping | Set)
        if not ordered or getattr(returned, "ndim", 1) == 0:
            what = "None" if returned is None else f"one {type(returned).__name__}"
            raise CannotRun(f"{self._name}.{method}() returned {what}. {remedy}")
        return [self._copy(method, entry) for entry in returned]

    def _copy(self, method: str, value: Any) -> Outputs:
        try:
            return outputs_of(value, {"step": "view", "vacant": "slot", "free": "free()"}[method])
        except (TypeError, RecursionError) as error:
            what = error if isinstance(error, TypeError) else "a value that holds itself"
            raise CannotRun(
                f"{self._name}.{method}() returned {what}, which cannot be compared. Return plain data "
                "(numbers, strings, bytes, lists, tuples, sets and dicts), dataclasses or tensors"
            ) from None


class _Subject:
    def __init__(
        self, make: Callable[..., Any], declaration: Declaration, features: frozenset[str], backend: str
    ) -> None:
        self.declaration, self.features, self._calls = declaration, features, Calls()
        self._make = partial(make, **wanted(make, device=device_of(backend)))
        self.new_pool()  # A pool that cannot be made is an error, or unsupported, before any case is drawn.

    @property
    def can_round_otherwise(self) -> bool:
        return "torch" in sys.modules

    def new_pool(self, rounding: int | None = None) -> _Pool:
        seed_generators()  # Weights that a constructor draws at random are then the same alone and together.
        if rounding is None:
            return _Pool(self._make(), self._calls, nullcontext())
        from .rounding import OtherRounding  # It imports torch, which other pools do not need.

        return _Pool(self._make(), self._calls, OtherRounding(rounding))


@dataclass(frozen=True)
class Settings:
    """The arguments of `gate.pool`. They are checked at once, so that a bare `@gate.pool` is caught too."""

    options: Mapping[str, SearchStrategy[Any]]
    slots: int
    idle: bool
    rtol: float
    bitwise: bool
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
    tolerance = Tolerance(settings.rtol, exact=settings.bitwise)
    declaration = Declaration(
        dict(settings.options), settings.slots, settings.idle, "pause" in methods, tolerance
    )
    strategy = partial(histories, declaration)
    laws = [
        replace(law, case_type=declaration, strategy=strategy, check=in_the_engines_terms(name)(law.check))
        for law in LAWS.values()
        if law.part == "pool"
    ]
    return Target(
        name,
        laws,
        partial(_Subject, given, declaration, methods & {"vacant", "free"}),
        backends_for(settings.kernels),
        Snapshot(declaration, strategy, snapshot),
        settings.kernels,
        shrink=partial(shrink, declaration),
        large=LargeCases(
            lambda law, random, small, limit: large_histories(
                declaration, random, small, apart=law == "pool.member-alone"
            )
        ),
        run_part=run_part,
        may_be_its_own_subject=True,
    )
