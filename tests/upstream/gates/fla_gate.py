"""A recurrent kernel of flash-linear-attention, on packed rows."""

from bystander.harness import Gate, stand_ins
from bystander.properties import PerToken

with stand_ins(lazy=["fla.ops"]):
    from fla.ops.hgrn.fused_recurrent import fused_recurrent_hgrn

gate = Gate()
INPUTS = {"x": PerToken(shape=(4,)), "g": PerToken(-2, 0, shape=(4,))}


@gate.masked(INPUTS, output="token", grad=["x", "g"], layout="packed", also="future-inert", kernels=True)
def hgrn(x, g, cu_seqlens):
    return fused_recurrent_hgrn(x[None], g[None], cu_seqlens=cu_seqlens)[0][0]
