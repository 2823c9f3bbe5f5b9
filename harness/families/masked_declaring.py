"""Checks the arguments of `gate.masked`."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from ...properties import PerRow, PerToken
from ...properties.kit.inputs import Input
from ...properties.kit.sizes import DEFAULT_MAX_TOKENS, MOST_TOKENS
from ...properties.masked.declaration import LAYOUTS, REDUCTIONS, Declaration
from ...properties.masked.kinds import NO_AXES
from ..core.errors import CannotRun, did_you_mean
from .masked_laws import laws_of
from .masked_parameters import RESERVED, asks_for, is_of_rows_only

Names = str | Collection[str] | None

# Rows of `min_tokens` get at least this much room to grow, where that is near the default `max_tokens`.
_LEAST_ROOM_TOKENS = 76
_MAX_GROUP_SIZE = 64
_TOKENS_FOR_MANY_ROWS = 3


def names(argument: str, given: Names) -> tuple[str, ...]:
    listed = (given,) if isinstance(given, str) else () if given is None else given
    if not isinstance(listed, Collection) or not all(isinstance(name, str) for name in listed):
        raise CannotRun(f"{argument}= takes a name or a list of names, not {given!r}")
    return tuple(dict.fromkeys(listed))


def require_inputs(inputs: object, decorator: str, reserved: Collection[str]) -> None:
    if not isinstance(inputs, Mapping):
        raise CannotRun(f'{decorator} takes its inputs as a dict, such as {{"logprobs": PerToken(-2, 0)}}')
    for name, declared in inputs.items():
        if not isinstance(declared, PerToken | PerRow):
            raise CannotRun(f"the input {name!r} is {declared!r}. Write PerToken() or PerRow()")
        if name in reserved:
            raise CannotRun(f"bystander supplies {name!r} itself. Take it out of the inputs, or rename yours")


def require_rtol(rtol: float) -> None:
    if not isinstance(rtol, Real) or math.isnan(rtol) or not 0 <= rtol < 1:
        raise CannotRun(f"rtol= takes a number from 0 to below 1, such as 1e-5, not {rtol!r}")


def _require_gradients(inputs: Mapping[str, Input], grad: Collection[str]) -> None:
    for name in grad:
        if name not in inputs:
            advice = did_you_mean(name, inputs, f"Name some of {', '.join(inputs)}.")
            raise CannotRun(f"grad= names {name!r}, which is no input. {advice}")
        if inputs[name].dtype is int:
            raise CannotRun(
                f"grad= names {name!r}, an integer input, which has no gradient. Name a float input instead"
            )


def _require_known_outputs(declaration: Declaration) -> None:
    kinds, named = [*NO_AXES, *declaration.axes], declaration.outputs.by_path.values()
    wrong = [kind for kind in named if not isinstance(kind, str) or kind not in kinds]
    if wrong or not named:
        *most, last = (f'"{kind}"' for kind in kinds)
        raise CannotRun(
            f"output= takes {', '.join(most)} or {last}, or a dict or a tuple of those that mirrors "
            f"the result, not {[*wrong, declaration.output][0]!r}"
        )


def _groups(given: object) -> tuple[int, int] | None:
    ends = tuple(given) if isinstance(given, tuple | list) else (given, given)
    match ends:
        case (None, None):
            return None
        case (int(least), int(most)) if 1 <= least <= most <= _MAX_GROUP_SIZE and bool not in map(type, ends):
            return least, most
    raise CannotRun(
        f"groups= takes the rows in a group, from 1 to {_MAX_GROUP_SIZE}, or a range such as (2, 4), "
        f"not {given!r}"
    )


def max_tokens_of(given: object, min_tokens: int) -> int:
    if given is None:
        return max(DEFAULT_MAX_TOKENS, min_tokens + _LEAST_ROOM_TOKENS)
    if type(given) is not int or not max(min_tokens, 2) < given <= MOST_TOKENS:
        least = max(min_tokens, 2) + 1
        raise CannotRun(f"max_tokens= takes a whole number from {least} to {MOST_TOKENS:,}, not {given!r}")
    return given


def declaration_of(
    inputs: Mapping[str, Input],
    function: Callable[..., Any] | None,
    *,
    output: object,
    grad: Names,
    also: Names,
    skip: Names,
    min_tokens: int,
    max_tokens: int | None,
    exact: bool,
    bitwise: bool,
    rtol: float,
    kernels: bool,
    layout: str,
    groups: object,
    ranks: str | None,
    even_parts: bool,
) -> Declaration:
    """Without the function, it checks all that does not depend on it."""
    require_inputs(inputs, "gate.masked", RESERVED)
    if type(min_tokens) is not int or min_tokens < 1:
        raise CannotRun(f"min_tokens= takes a whole number from 1 up, not {min_tokens!r}")
    require_rtol(rtol)
    if bitwise and not exact:
        raise CannotRun("bitwise=True allows no rounding, and exact=False allows some. Take one out")
    if layout not in LAYOUTS:
        raise CannotRun(f'layout= takes "right", "left" or "packed", not {layout!r}')
    if ranks not in (None, *REDUCTIONS):
        raise CannotRun(
            f'ranks= says how the ranks\' scalars give the whole: "same", "mean" or "sum", not {ranks!r}'
        )
    if any(isinstance(each, PerToken) and each.scored for each in inputs.values()):
        min_tokens = max(min_tokens, 2)  # One of the prompt, and one that is scored.
    if function is not None and layout == "right" and is_of_rows_only(function, inputs):
        layout, max_tokens = "packed", max_tokens or min_tokens + _TOKENS_FOR_MANY_ROWS
    gradients = names("grad", grad)
    _require_gradients(inputs, gradients)
    takes_a_size = function is None or asks_for(function, "micro_batch_size")
    declaration = Declaration(
        dict(inputs),
        output,
        gradients,
        min_tokens=min_tokens,
        max_tokens=max_tokens_of(max_tokens, min_tokens),
        exact=exact,
        bitwise=bitwise,
        rtol=rtol,
        kernels=kernels,
        layout=layout,
        groups=_groups(groups),
        ranks=ranks,
        even_parts=even_parts,
        cuts_micro_batches=takes_a_size and "micro_batch_size" not in inputs,
    )
    _require_known_outputs(declaration)
    return replace(declaration, laws=laws_of(declaration, names("also", also), names("skip", skip)))
