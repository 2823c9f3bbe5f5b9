"""Scoring without Triton, on any device. It reads sizes back, so a CUDA graph cannot capture it."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import row_loops
from .arrays import Array, NumpyOps, Ops, ops_for
from .chains import Chains
from .records import Tables


@np.errstate(all="ignore")  # Infinities are ordinary float32 results here.
def advance(
    tables: Tables, vocab_size: int, states: Tensor, model_ids: Tensor, eos_id: int | None
) -> tuple[Tensor, Tensor]:
    ops, shape = ops_for(states), (states.shape[0], vocab_size)
    outputs = states.new_empty(shape, dtype=torch.float32), states.new_empty(shape)
    scores, next_states = map(ops.view, outputs)
    chains = Chains(ops, tables, vocab_size, ops.view(states), ops.view(model_ids))
    where, live, alphas = ops.xp.where, chains.live, chains.alphas

    sparse = chains.sparse_rows(distinct=eos_id is not None)
    cells = sparse.rows * vocab_size + sparse.tokens
    scores[:] = where(live, sparse.default_scores * alphas, 0.0)[:, None]
    scores.reshape(-1)[cells] = sparse.scores * alphas[sparse.rows]
    next_states[:] = where(live, 0, -1)[:, None]
    next_states.reshape(-1)[cells] = sparse.targets
    if eos_id is not None:
        eos_scores, eos_states = chains.eos_column(sparse)
        scores[:, eos_id] = where(live, eos_scores * alphas, 0.0)
        next_states[:, eos_id] = where(live, eos_states, -1)
    return outputs


@torch.inference_mode()  # Lets it write to any tensor: one made in that mode, or one that requires grad.
@np.errstate(all="ignore")
def boost_(
    tables: Tables, vocab_size: int, logits: Tensor, states: Tensor, model_ids: Tensor, eos_id: int | None
) -> None:
    ops, logits = ops_for(states), logits[:, :vocab_size]
    if _few_rows(ops, states) and logits.dtype == torch.float32 and eos_id is None:
        return row_loops.boost_(tables, logits, states, model_ids)
    chains = Chains(ops, tables, vocab_size, ops.view(states), ops.view(model_ids))
    tensor = partial(torch.as_tensor, device=logits.device)
    alphas = chains.alphas
    # Logits are moved as integers, which keeps every bit and needs no bfloat16 in NumPy.
    bits_dtype = torch.int32 if logits.dtype == torch.float32 else torch.int16
    bits = ops.view(logits.view(bits_dtype))

    def boosted(index: Any, scores: Array) -> tuple[Any, Array]:
        total = tensor(bits[index]).view(logits.dtype) + tensor(scores)
        return index, ops.view(total.to(logits.dtype).view(bits_dtype))

    # Cells that the dense addition must not decide are worked out first and written last, in this order.
    sparse = chains.sparse_rows(distinct=eos_id is not None)
    default_scores = tensor(sparse.default_scores * alphas)
    patches = [boosted((sparse.rows, sparse.tokens), sparse.scores * alphas[sparse.rows])]
    if eos_id is not None:
        patches.append(boosted((slice(None), eos_id), chains.eos_column(sparse)[0] * alphas))
    patches.append((~chains.live, bits[~chains.live]))

    logits += default_scores[:, None]
    for index, values in patches:
        bits[index] = values


def step(tables: Tables, vocab_size: int, states: Tensor, tokens: Tensor, model_ids: Tensor) -> Tensor:
    ops = ops_for(states)
    if _few_rows(ops, states):
        return row_loops.step(tables, vocab_size, states, tokens, model_ids)
    current, ids = ops.view(states), ops.view(model_ids)
    # With no tokens, skipping one is how dead rows get their -1.
    for column in tokens.unbind(1) or [torch.full_like(states, -1)]:
        current = Chains(ops, tables, vocab_size, current, ids).next_states(ops.view(column))
    return torch.as_tensor(current, device=states.device)


def _few_rows(ops: Ops, states: Tensor) -> bool:
    return isinstance(ops, NumpyOps) and states.shape[0] <= row_loops.MAX_ROWS
