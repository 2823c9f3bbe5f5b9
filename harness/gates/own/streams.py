"""bystander's own arena as a pool: streams that each bring a phrase list, and speak its first phrase."""

from dataclasses import astuple
from functools import cache
from typing import Any

import torch
from hypothesis import strategies as st

from bystander.properties import Member

_VOCAB_SIZE = 4
_phrases = st.lists(st.integers(0, _VOCAB_SIZE - 1), min_size=1, max_size=4).map(tuple)
STREAM_OPTIONS = {
    "phrases": st.lists(_phrases, min_size=1, max_size=3).map(tuple),
    "alpha": st.sampled_from([1.0, 0.5, -2.0]),
}


@cache
def _tree(code: Any, phrases: tuple[tuple[int, ...], ...]) -> Any:
    return code.BoostingTree.from_token_ids(phrases, _VOCAB_SIZE)


class Streams:
    """`code` is a copy of `accelerated`. A paused stream gives up its model and keeps its state."""

    def __init__(self, code: Any) -> None:
        self._code, self._arena = code, code.BiasingArena(_VOCAB_SIZE, use_triton=False)
        self._ids: dict[Member, int] = {}
        self._states: dict[Member, int] = {}

    def join(self, member: Member) -> None:
        tree = _tree(self._code, member.options["phrases"])
        self._ids[member] = self._arena.add_model(tree, member.options["alpha"])

    def leave(self, member: Member) -> None:
        self._arena.remove_model(self._ids.pop(member))

    def pause(self, member: Member) -> None:
        self.leave(member)
        self._arena.compact()

    def step(self, members: list[Member]) -> torch.Tensor:
        states = torch.tensor([self._states.get(member, 0) for member in members])
        scores, next_states = self._arena.advance(states, torch.tensor([self._ids[m] for m in members]))
        for member, row in zip(members, next_states.tolist(), strict=True):
            spoken = member.options["phrases"][0]
            self._states[member] = row[spoken[member.steps % len(spoken)]]
        return scores

    def vacant(self) -> list[tuple[Any, ...]]:
        return [astuple(slot) for slot in self._arena.layout().slots if not slot.live]
