"""What every family needs to know of a function or class that a gate declares, and of calls to it."""

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from hypothesis.errors import UnsatisfiedAssumption

from ...properties.kit.finding import Finding, Misdeclared, NothingToCheck, Raised, Way
from ..core.engine.inside.blame import Blame, is_missing_dependency
from ..core.errors import CannotRun, Unsupported
from ..core.loading.importing import current_finder

Stack = list[tuple[str, int, str]]
"""The file, line and function of each frame, innermost first."""


def name_of(given: Any) -> str:
    if not callable(given):
        raise CannotRun(f"a gate declares a function or a class, not {given!r}")
    return getattr(getattr(given, "func", given), "__name__", type(given).__name__)


def backends_for(kernels: bool) -> tuple[str, ...]:
    return ("interpreter", "cuda") if kernels else ("torch",)


def device_of(backend: str) -> str:
    return "cuda" if backend == "cuda" else "cpu"


def wanted(function: Callable[..., Any], **offered: object) -> dict[str, Any]:
    """Those of the offered arguments for which `function` has a parameter."""
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in offered.items() if name in parameters}


def require_parameters(
    function: Callable[..., Any], declared: Collection[str], offered: Collection[str], what: str
) -> None:
    """Refuse a function that cannot be called with the `declared` names and any of the `offered` ones."""
    name, parameters = name_of(function), inspect.signature(function).parameters.values()
    by_name = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    for parameter in parameters:
        optional = parameter.default is not parameter.empty or parameter.kind.name.startswith("VAR_")
        if not optional and not (parameter.name in by_name and parameter.name in (*declared, *offered)):
            raise CannotRun(
                f"{name} has the parameter {parameter.name!r}: declare {what} for it, or remove it"
            )
    for key in declared:
        if key not in by_name and not any(p.kind is p.VAR_KEYWORD for p in parameters):
            raise CannotRun(f"{what} is declared for {key!r}, and {name} has no such parameter: add it")


class Calls:
    """Turns what a target raises into `Raised`, with the one rule for whose fault that is."""

    def __init__(self) -> None:
        self._finder = current_finder()
        self._owns = self._finder.owns if self._finder else lambda path: False
        self._blame = Blame(self._owns)

    def _is_its_own_subject(self) -> bool:
        """Whether the gate holds all of its code, and so has loaded no file of a subject."""
        return self._finder is None or not any(self._finder.loaded_files())

    def _findings(self, error: BaseException, runs_its_graph: bool) -> list[Finding]:
        return self._blame.findings(error, is_the_subjects=runs_its_graph or self._is_its_own_subject())

    def raised(self, error: BaseException, *, runs_its_graph: bool = False) -> Raised:
        blame = partial(self._findings, error, runs_its_graph)
        return Raised(error, failed_check=self._blame.is_a_failed_check(error), blame=blame)

    def users_line(self, stack: Stack) -> str:
        """The stack's innermost line in the subject, or else in the gate."""
        frames = [each for each in stack if self._owns(each[0])]
        frames += [each for each in stack if self._blame.is_users(each[0])]
        return "{}:{} in {}".format(*frames[0]) if frames else "the backward pass"

    def no_answer(self, way: Way, how: str, stacks: Sequence[Stack], detail: Sequence[str]) -> Raised:
        """For a hang or a crash in other processes, which had these stacks."""
        own = [stack for stack in stacks if any(self._owns(file) for file, _, _ in stack)]
        in_the_gate = all(any(self._blame.is_users(file) for file, _, _ in stack) for stack in stacks)
        if not own and in_the_gate and not self._is_its_own_subject():
            raise CannotRun(f"{how}, outside the subject's code (at {self.users_line(stacks[0])})")
        where = tuple(dict.fromkeys(self.users_line(stack) for stack in own or stacks if stack))
        finding = Finding(way, "a valid call", "an answer", how, where=where, detail=tuple(detail))
        return Raised(Exception(how), failed_check=True, blame=lambda: [finding], name=way.value)

    @contextmanager
    def to_the_target(self, *, runs_its_graph: bool = False) -> Iterator[None]:
        """A backward pass runs the subject's graph, though none of its code may be on the stack."""
        try:
            yield
        except (CannotRun, Misdeclared, Unsupported, UnsatisfiedAssumption):
            raise
        except Exception as error:
            if is_missing_dependency(error):
                raise
            raise self.raised(error, runs_its_graph=runs_its_graph) from None


@contextmanager
def in_the_engines_terms(name: str) -> Iterator[None]:
    try:
        yield
    except Misdeclared as error:
        raise CannotRun(f"{name} {error}") from None
    except NothingToCheck as reason:
        raise Unsupported(str(reason)) from None
