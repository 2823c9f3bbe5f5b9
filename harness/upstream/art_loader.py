"""Loads ART's real `TrainerRank` on a stand-in runtime: no Megatron, no GPU, injected memory figures."""

import importlib
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from ...reference import Model
from .importing import claim_package, refuse_imports

_ALIAS = re.compile(r"^([ \t]*)type (\w+) = ", re.MULTILINE)
_GENERIC = re.compile(r"^([ \t]*(?:async )?def \w+)\[[\w, ]+\]\(", re.MULTILINE)
_FULL_SHARING = {"ART_TRAINER_RANK_TEST_HOOKS": "1", "ART_TRAINER_RANK_TEST_ANCHOR": "full_sharing"}
_DTYPES = {2: torch.bfloat16, 4: torch.float32}

REWRITES_SYNTAX = sys.version_info < (3, 12)


def drop_312_syntax(source: str) -> str:
    """Rewrite `type` aliases and generic functions, line for line. The `or` leaves an alias unevaluated."""
    source = _ALIAS.sub(r"\1\2 = __import__('typing').Any or ", source)
    return _GENERIC.sub(r"\1(", source)


@contextmanager
def full_sharing() -> Iterator[None]:
    """Through ART's own test hook, share every prefix in place of searching for the fastest layout."""
    os.environ.update(_FULL_SHARING)
    try:
        yield
    finally:
        for name in _FULL_SHARING:
            os.environ.pop(name, None)


def _runtime(model: Model, one_layer_recompute: bool) -> SimpleNamespace:
    config = SimpleNamespace(
        hidden_size=model.hidden_size,
        num_layers=model.num_layers,
        padded_vocab_size=model.vocab_size,
        recompute_granularity="full",
        recompute_method="uniform" if one_layer_recompute else None,
        recompute_num_layers=1 if one_layer_recompute else None,
    )
    module = torch.nn.Module()
    module.weight = torch.nn.Parameter(torch.zeros(1, dtype=_DTYPES[model.dtype_bytes]))
    vars(module).update(config=config, decoder=None, _preprocess=None)
    return SimpleNamespace(model=[module], provider=config, model_support_handler=None, optimizer=None)


class Art:
    def __init__(self, package: ModuleType) -> None:
        self.ForwardInput = package.ForwardInput
        self.TrainerRankMemoryError = package.TrainerRankMemoryError
        self._package = package

    def rank(
        self, model: Model, *, checkpoints: tuple[str, ...] = (), one_layer_recompute: bool = False
    ) -> Any:
        """A fresh rank. Set its `available_bytes`; the plans that it would have run gather in `executed`.

        An output's `hidden_states` is the request that it answers, or None if nothing ran for it.
        """
        package = self._package
        topology = SimpleNamespace(dp=1, tp=model.tp, cp=1, pp=1)

        class Rank(package.TrainerRank):
            def __init__(self) -> None:
                self.available_bytes = 1 << 60
                self.executed: list[Any] = []
                super().__init__(_runtime(model, one_layer_recompute))

            def _topology(self) -> SimpleNamespace:
                return topology

            def _available_memory_bytes(self, *_: object) -> int:
                return self.available_bytes

            def _execute_flat_plan(self, plan: Any) -> list[Any]:
                self.executed.append(plan)
                ran = {
                    i: item.request
                    for g in plan.groups
                    for i, item in zip(g.request_indices, g.items, strict=True)
                }
                metadata = enumerate(plan.output_metadata)
                return [package.ForwardOutput(None, None, None, ran.get(i), *meta) for i, meta in metadata]

        rank = Rank()
        rank._checkpoint_slots.update({name: package._impl._CheckpointSlot() for name in checkpoints})
        return rank


def load_art(root: Path) -> Art:
    """Make `art` mean the folder `root/art` in this process. `art/__init__.py` does not run."""
    claim_package("art", root / "art", drop_312_syntax if REWRITES_SYNTAX else str)
    # ART tries these again for every request.
    refuse_imports("megatron", "art.megatron.lora")
    logging.getLogger("art").setLevel(logging.ERROR)
    return Art(importlib.import_module("art.trainer_rank"))
