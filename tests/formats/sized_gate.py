"""The gate of the stored samples that hold a seed, a process for each member, or an output's name."""

from hypothesis import strategies as st

from bystander.harness import Gate
from bystander.properties import PerToken

gate = Gate()
CACHE = {}


@gate.masked({"x": PerToken(), "ids": PerToken(0, 999, dtype=int)}, output="scalar")
def late_leak(x, ids, mask):
    counted = mask.clone()
    counted[:, 600:] = True
    return {"tokens": mask.sum(), "loss": (x * ids)[counted].sum()}


@gate.pool({"scale": st.integers(1, 2)})
class Cached:
    def join(self, member): ...

    def leave(self, member): ...

    def step(self, members):
        return [CACHE.setdefault("key", member.options["scale"]) for member in members]
