"""Follows each row's tokens, without scoring the rest of the vocabulary."""

# ruff: noqa: ANN001, ANN201
# pyright: reportInvalidTypeForm=false

import triton.language as tl

from ...launching import kernel
from .common import look_up, open_row


@kernel
def step_kernel(
    p_next, p_tokens, p_slots, p_states, p_arcs, p_model_ids, p_row_states,
    num_slots: tl.int32, id_stride: tl.int64, state_stride: tl.int64, vocab_size: tl.int32,
    num_rows: tl.int64, num_steps: tl.int64, row_stride: tl.int64, step_stride: tl.int64,
    ROWS: tl.constexpr, WAYS: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    inside = rows < num_rows
    model_ids = tl.load(p_model_ids + rows * id_stride, inside, -1)
    states = tl.load(p_row_states + rows * state_stride, inside, -1)
    live, nodes, _, p_states, p_arcs = open_row(p_slots, p_states, p_arcs, num_slots, model_ids, states)
    p_tokens += rows * row_stride
    while num_steps > 0:
        tokens = tl.load(p_tokens, inside, -1)
        moves = live & (tokens >= 0) & (tokens < vocab_size)
        targets, _scores = look_up(p_states, p_arcs, nodes, tokens.to(tl.int32), moves, 0.0, WAYS)
        nodes = tl.where(moves, targets, nodes)
        p_tokens += step_stride
        num_steps -= 1
    tl.store(p_next + rows, tl.where(live, nodes, -1).to(tl.int64), inside)
