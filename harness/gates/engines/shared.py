"""Readies a process for an engine, and has the little that stands in for a model."""

import importlib.util
import logging
import os
from collections.abc import Callable
from typing import Any

import torch

from bystander.harness import CannotRun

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
