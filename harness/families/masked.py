"""`gate.masked`: a function of a padded batch, as a target with the masked laws."""

import inspect
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

from ...properties import LAWS, Law, PerRow, PerToken
from ...properties.kit.inputs import Input
from ...properties.kit.sizes import DEFAULT_MAX_TOKENS, MOST_TOKENS
from ...properties.masked import aims, strategies
from ...properties.masked.cases import Case
from ...properties.masked.declaration import OUTPUTS, Declaration
from ...properties.masked.laws import AIMS, ALWAYS
from ...properties.masked.protocol import MaskedSubject
from ...properties.masked.reading import CaseReader
from ...properties.masked.shrinking import shrink
from ...properties.masked.snapshot import snapshot
from ...properties.trace import Peer
from ..core.declarations import LargeCases, Snapshot, Target
from ..core.errors import CannotRun, did_you_mean
from .calling import backends_for, device_of, in_the_engines_terms, require_parameters
from .masked_tensors import OFFERED, TensorFunction

Names = str | Collection[str] | None

# Rows of `min_tokens` get at least this much room to grow, where that is near the default `max_tokens`.
_LEAST_ROOM_TOKENS = 76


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


def _max_tokens(given: object, min_tokens: int) -> int:
    if given is None:
        return max(DEFAULT_MAX_TOKENS, min_tokens + _LEAST_ROOM_TOKENS)
    if type(given) is not int or not max(min_tokens, 2) < given <= MOST_TOKENS:
        least = max(min_tokens, 2) + 1
        raise CannotRun(f"max_tokens= takes a whole number from {least} to {MOST_TOKENS:,}, not {given!r}")
    return given


def declaration_of(
    inputs: Mapping[str, Input],
    *,
    output: str,
    grad: Names,
    also: Names,
    skip: Names,
    min_tokens: int,
    max_tokens: int | None,
    exact: bool,
    bitwise: bool,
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
    if bitwise and not exact:
        raise CannotRun("bitwise=True allows no rounding, and exact=False allows some. Take one out")
    gradients = _names("grad", grad)
    _require_gradients(inputs, gradients)
    laws = _laws(output, gradients, _names("also", also), _names("skip", skip))
    most = _max_tokens(max_tokens, min_tokens)
    return Declaration(dict(inputs), output, gradients, laws, min_tokens, most, exact, bitwise, rtol, kernels)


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


def _aim(law: str) -> aims.Aim:
    """A snapshot has no law."""
    return AIMS[law.removeprefix("masked.")] if law else aims.ANY_BATCH


def _bound(law: Law[Any], name: str, declaration: Declaration) -> Law[Any]:
    aim = _aim(law.id)
    return replace(
        law,
        case_type=CaseReader(aim.change_type, declaration),
        strategy=lambda _: strategies.cases(declaration, aim),
        check=in_the_engines_terms(name)(law.check),
    )


def _snapshot(name: str, declaration: Declaration) -> Snapshot:
    def take(subject: MaskedSubject, case: Case[Any], peer: Peer) -> Iterator[tuple[str, str]]:
        with in_the_engines_terms(name):
            yield from snapshot(subject, case)

    reader = CaseReader(aims.ANY_BATCH.change_type, declaration)
    return Snapshot(reader, lambda _: strategies.cases(declaration, aims.ANY_BATCH), take)


def target(
    declaration: Declaration, function: Callable[..., Any], name: str, *, sizes_are_required: bool
) -> Target:
    _require_callable_with(function, name, declaration.inputs)
    laws = [LAWS[f"masked.{law}"] for law in AIMS if law in declaration.laws]
    return Target(
        name,
        [_bound(law, name, declaration) for law in laws],
        lambda backend: TensorFunction(function, declaration, device_of(backend)),
        backends_for(declaration.kernels),
        _snapshot(name, declaration),
        declaration.kernels,
        shrink=partial(shrink, declaration),
        large=LargeCases(
            lambda law, random, small, limit: strategies.large_cases(declaration, _aim(law), random, limit),
            required=sizes_are_required,
        ),
        may_be_its_own_subject=True,
    )
