"""The findings of a failed `assert`. Where it compares two dicts or tuples, each leaf has its own."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .....properties.kit.comparing import EXACTLY, Gap, difference, leak_of
from .....properties.kit.finding import Finding, Way
from .....properties.kit.outputs import outputs_of, show, value_of
from .....properties.trace import trace
from ...loading.asserts import Assertion

_MAX_VALUE_LENGTH = 300


def text_of(value: object) -> str:
    """A finding leaves this process, so it may hold none of the subject's objects."""
    try:
        text = " ".join(line.strip() for line in repr(value).splitlines())
    except Exception:
        return f"a {type(value).__name__}"
    half = _MAX_VALUE_LENGTH // 2
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:half]} ... {text[-half:]}"


def _first_difference(actual: Any, expected: Any, index: str = "") -> str | None:
    """Long values are cut short and tensors print few digits, so two that differ may look alike."""
    if hasattr(actual, "tolist") and hasattr(expected, "tolist"):
        actual, expected = actual.tolist(), expected.tolist()
    if isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
        pairs = enumerate(zip(actual, expected, strict=False))
        return next(filter(None, (_first_difference(a, b, f"{index}[{i}]") for i, (a, b) in pairs)), None)
    if index and isinstance(actual, int | float | str) and actual != expected:
        return f"they first differ at {index}: {text_of(actual)} against {text_of(expected)}"
    return None


def _is_a_tree(value: object) -> bool:
    return isinstance(value, Mapping | tuple) or dataclasses.is_dataclass(value)


def _weighed(finding: Finding, expected: Any, actual: Any) -> Finding | None:
    """With the way in which the two differ, and by how much. None if they do not."""
    found = difference(expected, actual, EXACTLY)
    leak = leak_of([found]) if isinstance(found, Gap) else 0.0
    return dataclasses.replace(finding, way=found.way, leak=leak) if found else None


def _by_leaf(whole: Finding, name: str, actual: Any, expected: Any) -> list[Finding]:
    actuals, expecteds = outputs_of(actual, name), outputs_of(expected, name)
    trace.outputs |= {*expecteds, *actuals}
    findings = []
    for path in dict.fromkeys([*expecteds, *actuals]):
        one, other = expecteds.get(path), actuals.get(path)
        detail = (*whole.detail, f"they differ at {path}")
        finding = dataclasses.replace(
            whole, expected=show(one), actual=show(other), output=path, detail=detail
        )
        if weighed := _weighed(finding, one, other):
            findings.append(weighed)
    return findings


def findings_of(assertion: Assertion, where: tuple[str, ...]) -> list[Finding]:
    source, values = assertion.source, [value for _, value in assertion.operands]
    message = () if assertion.message is None else (str(assertion.message),)
    if assertion.relation is None:
        expected, actual = "true", "false"
        operands = [f"{name} is {text_of(value)}" for name, value in assertion.operands]
    else:
        expected, actual, operands = assertion.relation + text_of(values[1]), text_of(values[0]), []
    whole = Finding(Way.VALUE, source, expected, actual, source, where=where, detail=message)
    if len(values) != 2 or not (" == " in source or "equal(" in source):
        return [dataclasses.replace(whole, detail=(*message, *operands))]
    with suppress(TypeError, RecursionError):  # What has no plain value is compared as a whole.
        if all(map(_is_a_tree, values)) and (found := _by_leaf(whole, assertion.operands[0][0], *values)):
            return found
        whole = _weighed(whole, value_of(values[1]), value_of(values[0])) or whole
    return [
        dataclasses.replace(whole, detail=(*message, *filter(None, [_first_difference(*values)]), *operands))
    ]
