"""The host's account of a store: which ids are live, where each model lies, and where the holes are."""

import heapq
from typing import NamedTuple

import numpy as np

from . import records
from .automaton import Automaton

EXTENT = [records.STATE_OFFSET, records.STATE_COUNT, records.ARC_OFFSET, records.ARC_COUNT]


class Resident(NamedTuple):
    model_id: int
    automaton: Automaton
    alpha: float


class Account:
    def __init__(self, models: int) -> None:
        self.slots = np.zeros((models, records.SLOT_WORDS), np.int32)
        self.holes: list[tuple[int, ...]] = []  # Extents of the models removed since the last compaction.
        self.free_ids = list(range(models))  # A heap. The lowest goes first, so the live ids alone decide.
        self.live_models = self.live_states = self.live_arcs = 0
        self.state_end = self.arc_end = 0
        self.bos_state = 0

    def is_live(self, model_id: int) -> bool:
        return model_id < len(self.slots) and self.slots[model_id, records.STATE_COUNT] > 0

    def id_end(self) -> int:
        return int(np.flatnonzero(self.slots[:, records.STATE_COUNT]).max(initial=-1)) + 1

    def next_id(self) -> int:
        return self.free_ids[0] if self.free_ids else len(self.slots)

    def take_id(self) -> None:
        heapq.heappop(self.free_ids)

    def find_free_ids(self) -> None:
        self.free_ids = np.flatnonzero(self.slots[:, records.STATE_COUNT] == 0).tolist()

    def resize(self, models: int) -> None:
        if models != len(self.slots):
            kept = self.slots[:models]
            self.slots = np.zeros((models, records.SLOT_WORDS), np.int32)
            self.slots[: len(kept)] = kept
            self.find_free_ids()

    def admit(self, resident: Resident) -> None:
        model_id, automaton, alpha = resident
        num_states, num_arcs = automaton.states.shape[0], automaton.arcs.shape[0]
        slot = self.slots[model_id]
        slot[records.STATE_OFFSET], slot[records.STATE_COUNT] = self.state_end, num_states
        slot[records.ARC_OFFSET], slot[records.ARC_COUNT] = self.arc_end, num_arcs
        slot[records.ROOT_ARC_COUNT], slot[records.EOS_RULE] = (
            automaton.root_arc_count,
            int(automaton.eos_rule),
        )
        floats = slot.view(np.float32)
        floats[records.ALPHA], floats[records.UNK_SCORE] = alpha, automaton.unk_score
        self.live_models += 1
        self.live_states += num_states
        self.live_arcs += num_arcs
        self.state_end += num_states
        self.arc_end += num_arcs

    def release(self, model_id: int) -> None:
        slot = self.slots[model_id].tolist()
        self.holes.append(tuple(slot[field] for field in EXTENT))
        self.slots[model_id] = 0
        heapq.heappush(self.free_ids, model_id)
        self.live_models -= 1
        self.live_states -= slot[records.STATE_COUNT]
        self.live_arcs -= slot[records.ARC_COUNT]

    def close_holes(self, holes: list[tuple[int, ...]]) -> None:
        """Each model moves down by the holes before it. A free slot, at offset 0, has none before it."""
        extents = np.array([(-1, 0, 0, 0), *holes], np.int32)
        # Order is decided by states alone: a model may have no arcs, but always has a root.
        last_before = extents[:, 0].searchsorted(self.slots[:, records.STATE_OFFSET]) - 1
        shifts = extents.cumsum(axis=0, dtype=np.int32)[last_before]
        self.slots[:, records.STATE_OFFSET] -= shifts[:, 1]
        self.slots[:, records.ARC_OFFSET] -= shifts[:, 3]
        self.holes = []
        self.state_end, self.arc_end = self.live_states, self.live_arcs
