"""What lets one driver span many releases of an engine, and the little that stands in for a model."""

import importlib
import importlib.util
import inspect
import logging
import os
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch

from bystander.harness import CannotRun, Unsupported

VOCAB_SIZE = 8
MAX_LENGTH = 128
"""Above any prompt and two tokens for each of a member's steps."""
LARGE_PACKAGES = (
    *("transformers", "tokenizers", "sentencepiece", "huggingface_hub", "safetensors"),
    *("PIL", "scipy", "tqdm", "yaml", "jinja2", "requests"),
)
"""Stood in for even where they are installed, so that verdicts do not depend on them."""


def prepare_process(engine: str) -> None:
    for package in ("msgspec", "cachetools"):
        if importlib.util.find_spec(package) is None:
            raise CannotRun(
                f"the gate of {engine} needs the package {package}: pip install 'bystander[engines]'"
            )
    os.environ.update(DO_NOT_TRACK="1", VLLM_NO_USAGE_STATS="1", HF_HUB_OFFLINE="1")
    logging.disable(logging.WARNING)
    # Both engines wrap small functions in torch.compile, which takes seconds to load and needs a compiler.
    torch.compile = lambda function=None, **_: function or (lambda function: function)


@cache
def has(module: str) -> bool:
    parent = module.rpartition(".")[0]
    if parent and not has(parent):
        return False
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


@cache
def part(path: str, *older_paths: str) -> Any:
    """What is at the first `module:name` that this release has."""
    for each in (path, *older_paths):
        module, _, name = each.partition(":")
        if has(module) and hasattr(importlib.import_module(module), name):
            return getattr(importlib.import_module(module), name)
    raise Unsupported(f"this release has no {path.replace(':', '.')}")


@cache
def _parameters(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def takes(function: Callable[..., Any], name: str) -> bool:
    return name in _parameters(getattr(function, "__func__", function))


def call(function: Callable[..., Any], /, *arguments: object, **offered: object) -> Any:
    """Pass only the keywords that this release's function takes."""
    return function(*arguments, **{name: value for name, value in offered.items() if takes(function, name)})


class _NotSupplied(CannotRun, AttributeError):
    """The gate's own gap, which must not pass for a finding."""


class Fields(SimpleNamespace):
    """In the place of a configuration or another large object, of which an engine reads a few fields."""

    def __getattr__(self, name: str) -> Any:
        raise _NotSupplied(f"this release reads the field {name!r}, which the gate does not supply")


def model_logits(requests: list[tuple[int, int]], device: str = "cpu") -> torch.Tensor:
    """[B, VOCAB_SIZE], from each request's id and length. No two in a row tie, and the best one moves on."""
    rows = [
        [(3 * token + 5 * id + length) % VOCAB_SIZE / 4 - 0.9 + token / 64 for token in range(VOCAB_SIZE)]
        for id, length in requests
    ]
    return torch.tensor(rows, device=device)


def cached_value(tokens: list[int], position: int, namespace: object) -> str:
    """Like real keys and values, it follows from the tokens so far. Only equal ones may be shared."""
    return "".join(map(str, tokens[: position + 1])) + (f"/{namespace}" if namespace else "")


def adapter_weights(adapter: int, modules: tuple[str, str], size: int) -> dict[str, tuple[Any, Any]]:
    """The [rank, size] and [size, rank] factors of each module that an adapter trains.

    Adapters differ in rank and in their modules, so a new one does not cover all that an old one wrote.
    """
    rank = 1 + adapter % 2
    trained = (modules, modules[:1], modules[1:])[adapter % 3]
    return {
        module: (torch.full((rank, size), float(adapter)), torch.full((size, rank), float(adapter + index)))
        for index, module in enumerate(trained)
    }


def in_batches(members: list[Any], fits: Callable[[list[Any]], bool]) -> list[list[Any]]:
    """A scheduler holds back a request whose adapter finds no slot. Here it runs in a later batch."""
    batches: list[list[Any]] = []
    for member in members:
        if (batch := next((batch for batch in batches if fits([*batch, member])), None)) is not None:
            batch.append(member)
        else:
            batches.append([member])
    return batches
