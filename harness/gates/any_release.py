"""What lets one gate call many releases of a project, whose modules, names and arguments differ."""

import importlib
import importlib.util
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

from bystander.harness import CannotRun, Unsupported


class NotSupplied(CannotRun, AttributeError):
    """The gate's own gap, which must not pass for a finding."""

    def __init__(self, name: str) -> None:
        super().__init__(f"this release reads {name!r}, which the gate does not supply")


class Fields(SimpleNamespace):
    """In the place of a large object, of which a release reads a few fields."""

    def __getattr__(self, name: str) -> Any:
        raise NotSupplied(name)


class Settings(dict[str, Any]):
    """In the place of a configuration, which is read both by attribute and with `get`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise NotSupplied(name)
        return self[name]


@cache
def has(module: str) -> bool:
    parent = module.rpartition(".")[0]
    if parent and not (has(parent) and hasattr(importlib.import_module(parent), "__path__")):
        return False
    return importlib.util.find_spec(module) is not None


@cache
def part(path: str, *older_paths: str) -> Any:
    """What is at the first `module:name` that this release has."""
    for each in (path, *older_paths):
        module, _, name = each.partition(":")
        if has(module) and (found := getattr(importlib.import_module(module), name, None)) is not None:
            return found
    raise Unsupported(f"this release has no {path.replace(':', '.')}")


@cache
def _parameters(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def takes(function: Callable[..., Any], name: str) -> bool:
    """A method is looked up by its function, so that the cache keeps no instance alive."""
    return name in _parameters(getattr(function, "__func__", function))


def call(function: Callable[..., Any], /, *arguments: object, **offered: object) -> Any:
    """With only those keywords that this release's function takes."""
    return function(*arguments, **{name: value for name, value in offered.items() if takes(function, name)})


def call_with_all(function: Callable[..., Any], /, *arguments: object, **options: object) -> Any:
    """For options without which the target would check something other than its name says."""
    if lacking := sorted(name for name in options if not takes(function, name)):
        raise Unsupported(f"this release's {function.__name__} takes no {', '.join(lacking)}")
    return function(*arguments, **options)


@contextmanager
def unsupported_if(refusal: str, what: str) -> Iterator[None]:
    """A release refuses a mode that it does not have yet with a ValueError that holds `refusal`."""
    try:
        yield
    except ValueError as error:
        if refusal in str(error):
            raise Unsupported(f"this release has no {what}") from None
        raise
