"""Which of a batch's values a gate's function is given, and whether that is enough to call it."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ...properties.kit.inputs import Input
from ...properties.masked.declaration import Declaration
from ...properties.masked.offers import name_along, offers
from ..core.errors import CannotRun
from .calling import require_parameters

RESERVED = ("mask", "total", "device")
"""No input may have these names, and a parameter gets them even if it has a default."""

_OF_TOKENS = ("mask", "lengths", "position_ids", "cu_seqlens", "seq_idx")
# What each of the other parameters needs, by the end of its name.
_NEEDS = {
    "cu_seqlens": 'layout="packed"',
    "seq_idx": 'layout="packed"',
    "loss_mask": "an input with scored=True",
    "group_size": "groups=",
    "group_ids": "groups=",
}


def asks_for(function: Callable[..., Any], name: str) -> bool:
    """A parameter that has a default is left alone."""
    parameter = inspect.signature(function).parameters.get(name)
    return parameter is not None and parameter.default is parameter.empty


def is_of_rows_only(function: Callable[..., Any], inputs: Mapping[str, Input]) -> bool:
    """It is told nothing of tokens, as a function of rewards is. Like packed rows, it has no padding."""
    parameters = inspect.signature(function).parameters.values()
    others = [each for each in parameters if each.name not in inputs]
    sees_tokens = any(each.kind is each.VAR_KEYWORD or each.name.endswith(_OF_TOKENS) for each in others)
    return not sees_tokens and not any(each.per_token or each.pad is not None for each in inputs.values())


def given_to(function: Callable[..., Any], declaration: Declaration) -> list[str]:
    """The names of the arguments that the function gets besides its inputs."""
    parameters = inspect.signature(function).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())

    def is_given(name: str) -> bool:
        if name in RESERVED:
            return name in parameters or (name == "mask" and takes_any)
        return name not in declaration.inputs and asks_for(function, name)

    return list(filter(is_given, [*offers(declaration), "total", "device", "micro_batch_size"]))


def left_to_their_defaults(function: Callable[..., Any], declaration: Declaration) -> tuple[str, ...]:
    """The parameters that would be given a value if they had no default, and masks of another name."""
    taken = {*given_to(function, declaration), *declaration.inputs}
    offered = [*offers(declaration), "micro_batch_size"]
    return tuple(
        name
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in taken and (name in offered or (name.endswith("mask") and parameter.default is None))
    )


def _require_no_unknown(function: Callable[..., Any], name: str, declaration: Declaration) -> None:
    given = given_to(function, declaration)
    for parameter in inspect.signature(function).parameters.values():
        own = parameter.name
        if own in (*given, *declaration.inputs) or parameter.default is not parameter.empty:
            continue
        has_it = f"{name} has the parameter {own!r}"
        if need := next((need for end, need in _NEEDS.items() if own.endswith(end)), None):
            raise CannotRun(f"{has_it}, which comes with {need}. Declare that, or an input of this name")
        if "mask" in own and declaration.packed:
            raise CannotRun(
                f"{has_it}, but packed rows have no mask. Take cu_seqlens or lengths in its place"
            )
        if "mask" in own and "mask" not in given:
            masks = " or ".join(name_along(axis, "mask") for axis in declaration.axes)
            raise CannotRun(f"{has_it}. If that is the mask, name it {masks}")
    require_parameters(function, declaration.inputs, given, "a PerToken or PerRow")


def _require_it_can_tell_its_tokens(name: str, declaration: Declaration, given: list[str]) -> None:
    for axis in declaration.axes:
        mask, lengths = name_along(axis, "mask"), name_along(axis, "lengths")
        if lengths in given and "gaps-inert" in declaration.laws:
            raise CannotRun(
                f"{name} takes {lengths}, which cannot say where a row's gaps are. Take {mask} in its place, "
                "or leave gaps-inert out"
            )
        if lengths in given and mask not in given and "left-padding-inert" in declaration.laws:
            raise CannotRun(
                f"{name} takes {lengths}, which cannot say on which side a row is padded. Take {mask} too, "
                'or declare layout="left" in place of left-padding-inert'
            )
    # A function may instead tell masked places by their value, such as a label of -100.
    has_a_pad = any(declared.pad is not None for declared in declaration.inputs.values())
    if not has_a_pad and not any(each.endswith(("mask", "lengths")) for each in given):
        mask = name_along(declaration.axes[0], "mask")
        raise CannotRun(f"{name} cannot tell which tokens take part. Give it a parameter named {mask}")


def require_callable(function: Callable[..., Any], name: str, declaration: Declaration) -> None:
    _require_no_unknown(function, name, declaration)
    given = given_to(function, declaration)
    if not declaration.packed:
        _require_it_can_tell_its_tokens(name, declaration, given)
    elif set(given).isdisjoint(offers(declaration)):
        for each in offers(declaration).keys() & declaration.left_to_defaults:
            raise CannotRun(
                f"{name} is not given {each}, since that parameter has a default. Remove the default"
            )
    if "context-unscored" in declaration.laws and not any(each.endswith("loss_mask") for each in given):
        raise CannotRun(
            f"{name} cannot tell which tokens are scored. Give it a parameter loss_mask, with no default"
        )
