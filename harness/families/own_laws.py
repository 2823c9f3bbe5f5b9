"""`gate.law`: a user's function and strategies as a target with one law."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from hypothesis import strategies as st

from ...properties import LAWS, Law, plain
from ...properties.kit.outputs import exact_text, plain_copy
from ...properties.trace import Peer, trace
from ..core.declarations import Snapshot, Target
from ..core.errors import CannotRun
from ..core.loading import asserts
from .calling import backends_for, device_of, name_of, require_parameters, wanted
from .evidence_of_a_check import Evidence

_NO_CHECK = (
    "no assert or other check ran, so the law cannot fail. If a call only has to return, assert something "
    "of its result"
)


@dataclass(frozen=True)
class Arguments:
    """The case of a user's law."""

    values: dict[str, Any]

    def lines(self) -> list[str]:
        return [f"{name} = {value!r}" for name, value in self.values.items()]

    def to_json(self) -> dict[str, Any]:
        return plain.named_to_json(self.values)


@dataclass(frozen=True)
class ArgumentsReader:
    names: tuple[str, ...]

    def from_json(self, data: Any) -> Arguments:
        if not isinstance(data, dict) or set(data) != set(self.names):
            raise ValueError(f"this law takes the arguments {', '.join(self.names) or '(none)'}")
        return Arguments({name: plain.from_json(data[name]) for name in self.names})


def _require_valid(id: object, strategies: object, function: Callable[..., Any]) -> None:
    if type(id) is not str or not id:
        raise CannotRun(f'a law\'s id must be text, such as "blocks.conserved", not {id!r}')
    if id in LAWS:
        raise CannotRun(f"{id} is one of bystander's own laws. Give yours another id")
    if not isinstance(strategies, Mapping):
        raise CannotRun(f'{id} takes its strategies as a dict, such as {{"size": st.integers()}}')
    for name, strategy in strategies.items():
        if not isinstance(strategy, st.SearchStrategy):
            raise CannotRun(f"{id} has {strategy!r} for {name!r}, which is no Hypothesis strategy")
        strategy.validate()
    require_parameters(function, strategies, ["device"], "a strategy")


def _require_a_verdict(function: Callable[..., Any], returned: object) -> None:
    """These would be checks that cannot fail."""
    if inspect.isgenerator(returned) or inspect.isawaitable(returned) or inspect.isasyncgen(returned):
        raise CannotRun(
            f"{name_of(function)} never ran: a law must be a plain function, with no yield or async"
        )
    if isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], str):
        returned = returned[0]  # An assert's test and message.
    if str(getattr(returned, "dtype", type(returned).__name__)).removeprefix("torch.") == "bool":
        raise CannotRun(f"{name_of(function)} returned a truth value, which breaks no law. Write assert")


def _as_text(value: Any) -> str | None:
    """Equal exactly when the values are. None for an object that has no such text."""
    try:
        return exact_text(plain_copy(value))
    except (TypeError, RecursionError):
        return None


def target(
    id: str, strategies: Mapping[str, st.SearchStrategy[Any]], function: Any, name: str, kernels: bool
) -> Target:
    _require_valid(id, strategies, function)
    names, takes_device = tuple(strategies), "device" in wanted(function, device=None)
    reader, evidence = ArgumentsReader(names), Evidence()
    cases = st.tuples(*strategies.values()).map(lambda drawn: Arguments(dict(zip(names, drawn, strict=True))))

    def call(device: str, case: Arguments) -> object:
        returned = function(**{"device": device, **case.values} if takes_device else case.values)
        _require_a_verdict(function, returned)
        return returned

    def check(device: str, case: Arguments) -> None:
        with evidence.watching():
            call(device, case)
        evidence.found |= bool(asserts.log.held)  # A thread that was already running is not traced.
        if not evidence.found:
            trace.checked_nothing = _NO_CHECK

    def values_seen(device: str, case: Arguments, peer: Peer) -> Iterator[tuple[str, str]]:
        """What the law's asserts compare, and what it returns."""
        seen: list[tuple[str, str]] = []

        def note(source: str, value: object) -> None:
            if (text := _as_text(value)) is not None:
                seen.append((source, text))
            elif not callable(value):
                trace.mark(f"not compared: {source} ({type(value).__name__})")

        asserts.log.on_value = note
        try:
            if (returned := call(device, case)) is not None:
                note("what the law returns", returned)
        finally:
            asserts.log.on_value = None
            yield from seen

    sentence = (inspect.getdoc(getattr(function, "func", function)) or "").partition("\n")[0]
    law = Law(id, sentence, reader, lambda scope: cases, check, frozenset(), kernels, 1.0, ())
    snapshot = Snapshot(reader, law.strategy, values_seen)
    return Target(name, [law], device_of, backends_for(kernels), snapshot, kernels, aimed=False)
