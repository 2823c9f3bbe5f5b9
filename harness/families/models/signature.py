"""What a module's `forward` takes, through subclasses and wrappers that pass their keywords on."""

import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

import torch

SPEECH_INPUTS = ("input_values", "input_features")
MAIN_INPUTS = ("input_ids", *SPEECH_INPUTS)


def _own(function: Callable[..., Any]) -> dict[str, Parameter]:
    return dict(inspect.signature(function).parameters)


def has_any_keyword(parameters: Mapping[str, Parameter]) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def main_input(parameters: Mapping[str, Parameter]) -> str | None:
    return next((name for name in MAIN_INPUTS if name in parameters), None)


def _passed_on(outer: dict[str, Parameter], inner: dict[str, Parameter]) -> dict[str, Parameter]:
    """All of the outer function's `**kwargs` reach the inner one, so they are limited to what it takes."""
    return inner | {name: each for name, each in outer.items() if each.kind is not each.VAR_KEYWORD}


def _is_a_half(inner: Mapping[str, Parameter], outer: Mapping[str, Parameter]) -> bool:
    """Whether `inner` is one half of an encoder-decoder. What one half takes, the other may refuse."""
    return "decoder_input_ids" in outer and "decoder_input_ids" not in inner


def parameters_of(module: torch.nn.Module) -> dict[str, Parameter]:
    """With `**kwargs`, also those of its base classes, and of each child that has the same main input."""
    parameters = _own(module.forward)
    for base in type(module).__mro__[1:]:
        inherited = _own(base.forward) if "forward" in vars(base) else {}
        if has_any_keyword(parameters) and main_input(inherited):
            parameters = _passed_on(parameters, inherited)
    if not has_any_keyword(parameters):
        return parameters
    for inner in filter(main_input, map(parameters_of, module.children())):
        if main_input(parameters) is None:
            parameters = _passed_on(parameters, inner)
        elif main_input(parameters) == main_input(inner) and not _is_a_half(inner, parameters):
            parameters = inner | parameters
    return parameters
