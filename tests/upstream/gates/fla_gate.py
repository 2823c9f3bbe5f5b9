"""Kernels of flash-linear-attention: a recurrent one on packed rows, and a chunked one as a stream."""

from bystander.harness import Gate, stand_ins
from bystander.properties import PerToken

with stand_ins(lazy=["fla.ops"]):
    from fla.ops.hgrn.chunk import chunk_hgrn
    from fla.ops.hgrn.fused_recurrent import fused_recurrent_hgrn

gate = Gate()
INPUTS = {"x": PerToken(shape=(4,)), "g": PerToken(-2, 0, shape=(4,))}


@gate.masked(INPUTS, output="token", grad=["x", "g"], layout="packed", also="future-inert", kernels=True)
def hgrn(x, g, cu_seqlens):
    return fused_recurrent_hgrn(x[None], g[None], cu_seqlens=cu_seqlens)[0][0]


@gate.stream(INPUTS, reorder=lambda state, order: state[order], kernels=True)
def chunked(x, g, state):
    return chunk_hgrn(x, g, initial_state=state, output_final_state=True)
