"""What the adapters of our planner and of ART's have in common."""

from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from ...properties import Placement, Setup
from ...reference import Row

_IGNORED_LABEL = -100


def grad_mode(setup: Setup) -> AbstractContextManager[Any]:
    return torch.set_grad_enabled(setup.ambient != "no_grad")


@lru_cache(maxsize=64)
def _array(tokens: tuple[int, ...]) -> np.ndarray:
    """A law passes one row many times, and an inactive one may have 10,000 tokens."""
    return np.array(tokens, dtype=np.int64)


def request_fields(row: Row, setup: Setup) -> dict[str, Any]:
    tokens = _array(row.tokens).copy()
    labels = np.full_like(tokens, _IGNORED_LABEL) if setup.labels_all_ignored else tokens
    if row.labels > 1:
        labels = np.repeat(labels[:, None], row.labels, axis=1)
    inherits = setup.ambient == ("no_grad" if row.no_grad else "grad")
    # Only when they are used, since a planner without the feature "sampling" takes no such arguments.
    sampling = {"temperature": row.temperature, "entropy": row.entropy}
    return (sampling if row.entropy or row.temperature != 1 else {}) | {
        "input_tokens": torch.from_numpy(tokens),
        "target_tokens": torch.from_numpy(labels) if row.labels else None,
        "top_k": row.top_k,
        "logits": row.logits,
        "hidden_states": row.hidden_states,
        "no_grad": None if inherits else row.no_grad,
    }


def placement(rows: torch.Tensor, *columns: torch.Tensor) -> Placement:
    """What the packed columns hold at `rows`. A row outside them reads as None."""
    at, values = rows.tolist(), (dict(enumerate(column.reshape(-1).tolist())) for column in columns)
    return Placement(at, *([column.get(row) for row in at] for column in values))
