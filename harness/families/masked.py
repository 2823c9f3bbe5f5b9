"""`gate.masked`: a function of a padded batch, as a target with the masked laws."""

import inspect
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from typing import Any

from ...properties import LAWS, Law, PerRow, PerToken, Violation
from ...properties.masked import strategies
from ...properties.masked.cases import Rows
from ...properties.masked.declaration import Declaration, Input
from ...properties.masked.diagnosis import with_a_sound_declaration
from ...properties.masked.laws import AIMS, ALWAYS
from ...properties.masked.protocol import CannotCheck, MaskedSubject, NothingToCheck
from ...properties.masked.shapes import OUTPUTS
from ...properties.masked.snapshot import describe, snapshot
from ..core.declarations import Snapshot, Target
from ..core.errors import CannotRun, Unsupported, did_you_mean
from .calling import backends_for, device_of, require_parameters
from .masked_tensors import OFFERED, TensorFunction

Names = str | Collection[str] | None

_WITH_ONE_LAYOUT = ("masked.values-inert", "masked.wild-values-inert", "masked.no-gradient")


def _names(argument: str, given: Names) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) else () if given is None else given
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise CannotRun(f"{argument}= takes a name or a list of names, not {given!r}")
    return tuple(dict.fromkeys(names))


def _require_inputs(inputs: object) -> None:
    if not isinstance(inputs, Mapping):
        raise CannotRun('gate.masked takes its inputs as a dict, such as {"logprobs": PerToken(-2, 0)}')
    for name, declared in inputs.items():
        if not isinstance(declared, PerToken | PerRow):
            raise CannotRun(f"the input {name!r} is {declared!r}. Write PerToken() or PerRow()")
        if name in OFFERED:
            raise CannotRun(f"bystander supplies {name!r} itself. Take it out of the inputs, or rename yours")


def _require_gradients(inputs: Mapping[str, Input], grad: Collection[str]) -> None:
    for name in grad:
        if name not in inputs:
            advice = did_you_mean(name, inputs, f"Name some of {', '.join(inputs)}.")
            raise CannotRun(f"grad= names {name!r}, which is no input. {advice}")
        if inputs[name].dtype is int:
            raise CannotRun(
                f"grad= names {name!r}, an integer input, which has no gradient. Name a float input instead"
            )


def _laws(output: str, grad: Collection[str], also: Collection[str], skip: Collection[str]) -> frozenset[str]:
    for name in (*also, *skip):
        if name not in AIMS:
            advice = did_you_mean(name, AIMS, f"There are {', '.join(AIMS)}.")
            raise CannotRun(f"also= and skip= know no law {name!r}. {advice}")
        if name in also and name in skip:
            raise CannotRun(f"{name} is in both also= and skip=. Take it out of one")
    wanted: list[str] = [*ALWAYS, *also, *(["no-gradient"] if grad else [])]
    laws = frozenset(name for name in wanted if name not in skip)
    if "row-alone" in laws and output == "scalar":
        raise CannotRun(
            'row-alone needs an output for each row, and output="scalar" has none. '
            'Declare output="row" or "token", or use split-adds-up'
        )
    if "no-gradient" in laws and not grad:
        raise CannotRun("no-gradient needs to know whose gradient. Name an input with grad=")
    if not laws:
        raise CannotRun("skip= leaves no law to check. Keep at least one")
    return laws


def declaration_of(
    inputs: Mapping[str, Input],
    output: str,
    grad: Names,
    also: Names,
    skip: Names,
    min_tokens: int,
    exact: bool,
    rtol: float,
    kernels: bool,
) -> Declaration:
    _require_inputs(inputs)
    if output not in OUTPUTS:
        raise CannotRun(f'output= takes "scalar", "row" or "token", not {output!r}')
    if type(min_tokens) is not int or min_tokens < 1:
        raise CannotRun(f"min_tokens= takes a whole number from 1 up, not {min_tokens!r}")
    if not isinstance(rtol, Real) or math.isnan(rtol) or not 0 <= rtol < 1:
        raise CannotRun(f"rtol= takes a number from 0 to below 1, such as 1e-5, not {rtol!r}")
    gradients = _names("grad", grad)
    _require_gradients(inputs, gradients)
    laws = _laws(output, gradients, _names("also", also), _names("skip", skip))
    return Declaration(dict(inputs), output, gradients, laws, min_tokens, exact, rtol, kernels)


def _require_callable_with(function: Callable[..., Any], name: str, inputs: Mapping[str, Input]) -> None:
    parameters = inspect.signature(function).parameters
    for other in parameters.values() if "mask" not in parameters else ():
        if "mask" in other.name and other.name not in inputs and other.default is other.empty:
            raise CannotRun(f"{name} has the parameter {other.name!r}. If that is the mask, name it mask")
    require_parameters(function, inputs, OFFERED, "a PerToken or PerRow")
    takes_mask = "mask" in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    # A function may instead tell masked places by their value, such as a label of -100.
    if not takes_mask and all(declared.pad is None for declared in inputs.values()):
        raise CannotRun(f"{name} cannot tell which tokens take part. Give it a parameter named mask")


@contextmanager
def _in_the_engines_terms(name: str) -> Iterator[None]:
    try:
        yield
    except CannotCheck as error:
        raise CannotRun(f"{name} {error}") from None
    except NothingToCheck as reason:
        raise Unsupported(str(reason)) from None


def _bound(law: Law[Any], name: str, declaration: Declaration, case_type: type[Rows]) -> Law[Any]:
    def check(subject: TensorFunction, case: Rows) -> None:
        try:
            with _in_the_engines_terms(name):
                with_a_sound_declaration(subject, case, lambda: law.check(subject, case))
        except Violation:
            if law.id not in _WITH_ONE_LAYOUT and subject.drops_out():
                raise CannotRun(
                    f"{name} has dropout on, which differs from layout to layout. Call .eval() on its module"
                ) from None
            raise

    aim = AIMS[law.id.removeprefix("masked.")]
    return replace(
        law,
        case_type=case_type,
        strategy=lambda _: strategies.cases(case_type, declaration, aim),
        check=check,
    )


def _snapshot(name: str, declaration: Declaration, case_type: type[Rows]) -> Snapshot:
    def take(subject: MaskedSubject, case: Rows, features: frozenset[str]) -> Iterator[tuple[str, str]]:
        with _in_the_engines_terms(name):
            yield from snapshot(subject, case)

    described: Any = type("Rows", (case_type,), {"lines": lambda case: describe(case, declaration.laws)})
    aim = strategies.Aim(strategies.anything)
    return Snapshot(described, lambda _: strategies.cases(described, declaration, aim), take)


def target(declaration: Declaration, function: Callable[..., Any], name: str) -> Target:
    _require_callable_with(function, name, declaration.inputs)
    case_type: Any = type("Rows", (Rows,), {"declaration": declaration})
    laws = [LAWS[f"masked.{law}"] for law in AIMS if law in declaration.laws]
    return Target(
        name,
        [_bound(law, name, declaration, case_type) for law in laws],
        lambda backend: TensorFunction(function, declaration, device_of(backend)),
        backends_for(declaration.kernels),
        _snapshot(name, declaration, case_type),
        declaration.kernels,
    )
