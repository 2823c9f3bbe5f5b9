"""Calls a model chunk by chunk with its own cache, as `generate` does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ...core.errors import Unsupported
from .model import Model, field_of

# The argument has had all of these names.
_NAMES = ("cache", "past_key_values", "cache_params", "state", "mems", "past_buckets_states")


@dataclass(frozen=True)
class State:
    cache: Any = None
    tokens: int = 0


def _decode(model: Model, state: State | None, ids: Tensor, /, **arguments: Any) -> tuple[Tensor, State]:
    name, state = next(filter(model.takes, _NAMES), None), state or State()
    if name is None:
        raise Unsupported("it takes no cache")
    rows, tokens = ids.shape[0], state.tokens + ids.shape[1]
    places = torch.arange(state.tokens, tokens)
    arguments = model.mask_if_required(rows, tokens) | arguments
    scores, result = model(
        **model.named(**arguments, use_cache=True, cache_position=places), **{name: state.cache}
    )
    cache = result[1] if isinstance(result, Sequence) and len(result) > 1 else field_of(result, name)
    if cache is None:
        raise Unsupported(f"it returns no {name}")
    return scores, State(cache, tokens)


def decoder(model: Model, state: State | None, ids: Tensor, position_ids: Tensor) -> tuple[Tensor, State]:
    return _decode(model, state, ids, input_ids=model.tokens(ids), position_ids=position_ids)


def encoder_decoder(model: Model, state: State | None, ids: Tensor, source: Tensor) -> tuple[Tensor, State]:
    heard = model.source(source, torch.ones_like(source, dtype=torch.bool))
    return _decode(model, state, ids, **heard, decoder_input_ids=model.tokens(ids))


def reorder(model: Model, state: State, order: Tensor) -> State:
    order = order.to(model.like.device)
    if hasattr(model.module, "_reorder_cache") and not hasattr(state.cache, "reorder_cache"):
        return replace(state, cache=model.module._reorder_cache(state.cache, order))
    if not hasattr(state.cache, "reorder_cache"):
        raise Unsupported("its cache cannot be reordered")
    state.cache.reorder_cache(order)
    return state


def rewind(model: Model, state: State, count: int) -> State:
    if getattr(model.module, "_is_stateful", False) or not hasattr(state.cache, "crop"):
        raise Unsupported("its cache cannot be rewound")
    state.cache.crop(-count)
    return replace(state, tokens=state.tokens - count)
