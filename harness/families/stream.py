"""`gate.stream`: a function that reads a sequence in chunks, as a target with the stream laws."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ...properties.kit.inputs import Input, PerToken
from ...properties.masked.declaration import Declaration
from ...properties.stream import aims, laws
from ..core.declarations import Target
from ..core.errors import CannotRun
from . import masked, masked_declaring
from .calling import device_of, in_the_engines_terms, require_parameters
from .masked_declaring import Names
from .masked_laws import chosen_laws
from .stream_tensors import OFFERED, StateChange, StreamFunction

_FAMILY = masked.Family("stream", laws.AIMS, aims.ANY_STREAM, laws.snapshot)
# Each of these laws comes with something, and this is the remedy for asking for it without.
_NEEDS = {
    "left-padding-inert": "needs to say where the padding is. Give the function a parameter named mask",
    "reorder-follows": "needs reorder=, a function of the state and an order that returns the new state",
    "rewind-forgets": "needs rewind=, a function of the state and a count that returns the new state",
}


def _require_inputs(inputs: Mapping[str, Input]) -> None:
    masked_declaring.require_inputs(inputs, "gate.stream", OFFERED)
    per_token = [each for each in inputs.values() if isinstance(each, PerToken)]
    if not per_token:
        raise CannotRun("a stream has no tokens to cut. Declare a PerToken input")
    if any(each.scored or each.axes != ("token",) for each in per_token):
        raise CannotRun("a stream has one kind of token. Take axis= and scored= out of its inputs")


def target(
    function: Callable[..., Any],
    name: str,
    *,
    inputs: Mapping[str, Input],
    reorder: StateChange | None,
    rewind: StateChange | None,
    also: Names,
    skip: Names,
    max_tokens: int | None,
    rtol: float,
    bitwise: bool,
    kernels: bool,
) -> Target:
    _require_inputs(inputs)
    masked_declaring.require_rtol(rtol)
    parameters = inspect.signature(function).parameters
    if "state" not in parameters:
        raise CannotRun(f"{name} cannot carry anything from chunk to chunk. Give it a parameter named state")
    require_parameters(function, inputs, OFFERED, "a PerToken or PerRow")
    if not all(each is None or callable(each) for each in (reorder, rewind)):
        raise CannotRun("reorder= and rewind= each take a function that returns the new state")
    has = dict(zip(_NEEDS, ("mask" in parameters, reorder, rewind), strict=True))
    chosen = chosen_laws(
        laws.AIMS,
        [*laws.ALWAYS, *filter(has.get, _NEEDS)],
        masked_declaring.names("also", also),
        masked_declaring.names("skip", skip),
        lambda law: None if has.get(law, True) else _NEEDS[law],
    )
    declaration = Declaration(
        dict(inputs),
        "token",
        laws=chosen,
        min_tokens=2,
        max_tokens=masked_declaring.max_tokens_of(max_tokens, 2),
        bitwise=bitwise,
        rtol=rtol,
        kernels=kernels,
        layout="left",
        carries_state=True,
    )
    made = _FAMILY.target(
        name,
        declaration,
        lambda backend: StreamFunction(function, declaration, device_of(backend), reorder, rewind),
        sizes_are_required=max_tokens is not None,
    )
    return replace(made, run_part=in_the_engines_terms(name)(laws.run_part))
