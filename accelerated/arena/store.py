"""Where models live: three tables on the device, and the host's account of them.

Models lie end to end in order of arrival. A removal only clears a slot and notes the hole. Holes are closed,
in place, when the end of a table is reached. The host keeps a copy of the slots, so that no change has to
wait for the device.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from . import records
from .account import EXTENT, Account, Resident
from .automaton import Automaton
from .capacity import INITIAL, RECORD_WORDS, Capacity, doubled, fit, with_headroom
from .records import EosRule, Tables


@dataclass(frozen=True)
class Slot:
    """One model id's descriptor. A free slot is all zeros."""

    live: bool
    alpha: float
    state_offset: int
    state_count: int
    arc_offset: int
    arc_count: int


@dataclass(frozen=True)
class Layout:
    """Every slot of an arena, indexed by model id, and the size of the two stores they point into."""

    slots: tuple[Slot, ...]
    state_capacity: int
    arc_capacity: int


class Store(nn.Module):
    slots: Tensor
    states: Tensor
    arcs: Tensor
    bos: Tensor  # The live models' begin-of-sentence state, kept on the device for captured graphs.

    def __init__(self, max_bytes: int | None) -> None:
        super().__init__()
        self.max_bytes = max_bytes
        self.reserved = INITIAL
        self.account = Account(INITIAL.models)
        # Tables on the meta device hold nothing, so there the models wait on the host, in order of arrival.
        self.waiting: dict[int, Resident] = {}
        with torch.inference_mode(False):
            for name, rows, words in zip(Tables._fields, INITIAL, RECORD_WORDS, strict=True):
                self.register_buffer(name, torch.zeros(rows, words, dtype=torch.int32), persistent=False)
            self.register_buffer("bos", torch.zeros(1, dtype=torch.int64), persistent=False)

    @property
    def tables(self) -> Tables:
        buffers = self._buffers  # Module.__getattr__ is slow enough to show in an eager call.
        return Tables(buffers["slots"], buffers["states"], buffers["arcs"])  # pyright: ignore[reportArgumentType]

    @property
    def capacity(self) -> Capacity:
        slots, states, arcs = self.tables
        return Capacity(slots.shape[0], states.shape[0], arcs.shape[0])

    def addresses(self) -> list[int]:
        return [buffer.data_ptr() for buffer in self._buffers.values() if buffer is not None]

    def add(self, automaton: Automaton, alpha: float) -> int:
        account = self.account
        if account.live_models and automaton.bos_state != account.bos_state:
            raise ValueError(
                f"model begins a sentence in state {automaton.bos_state}, but the live models do in state "
                f"{account.bos_state}; keep n-gram LMs and trees in separate arenas"
            )
        model_id = account.next_id()
        num_states, num_arcs = automaton.states.shape[0], automaton.arcs.shape[0]
        needed = Capacity(model_id + 1, account.live_states + num_states, account.live_arcs + num_arcs)
        if self.max_bytes is None:
            needed = with_headroom(needed, self.reserved)
        capacity = self.capacity
        if not capacity.holds(needed):
            self._grow(needed, doubled(capacity, needed))
        elif account.state_end + num_states > capacity.states or account.arc_end + num_arcs > capacity.arcs:
            self.compact()
        self._append(Resident(model_id, automaton, alpha))
        account.take_id()
        return model_id

    def remove(self, model_id: int) -> None:
        account = self.account
        if not account.is_live(model_id):
            raise ValueError(f"model_id {model_id} is not a live model")
        self.tables.slots[model_id].zero_()
        account.release(model_id)
        self.waiting.pop(model_id, None)
        if not account.live_models:
            self._set_bos_state(0)

    def compact(self) -> None:
        account = self.account
        if not account.holes:
            return
        slots, states, arcs = self.tables
        holes = sorted(account.holes)
        _close_holes(states, [hole[:2] for hole in holes], account.state_end)
        _close_holes(arcs, [hole[2:] for hole in holes], account.arc_end)
        account.close_holes(holes)
        slots.copy_(torch.from_numpy(account.slots), non_blocking=True)

    def reserve(self, totals: Capacity) -> None:
        if not self.capacity.holds(totals):
            self._grow(totals, self.capacity)
        self.reserved = self.reserved.at_least(totals)

    def replace(self, residents: Sequence[Resident]) -> None:
        """Hold just these models, laid out in the order given."""
        needed = Capacity(
            max((resident.model_id + 1 for resident in residents), default=0),
            sum(len(resident.automaton.states) for resident in residents),
            sum(len(resident.automaton.arcs) for resident in residents),
        )
        if not self.capacity.holds(needed):
            self._adopt(self._allocate(fit(needed.at_least(self.reserved), self.capacity, self.max_bytes)))
        self.slots.zero_()
        self.bos.zero_()
        self.account = Account(self.capacity.models)
        self.waiting = {}
        for resident in residents:
            self._append(resident)
        self.account.find_free_ids()

    def layout(self) -> Layout:
        words = self.slots.cpu().numpy()
        alphas = words[:, records.ALPHA].view(np.float32).tolist()
        extents = words[:, EXTENT].tolist()
        slots = tuple(
            Slot(extent[1] > 0, alpha, *extent) for alpha, extent in zip(alphas, extents, strict=True)
        )
        return Layout(slots, len(self.states), len(self.arcs))

    def _append(self, resident: Resident) -> None:
        model_id, automaton, _ = resident
        account = self.account
        slots, states, arcs = self.tables
        # CUDA stages a copy from pageable memory before it returns, so the source is free to change.
        states.narrow(0, account.state_end, automaton.states.shape[0]).copy_(
            automaton.states, non_blocking=True
        )
        arcs.narrow(0, account.arc_end, automaton.arcs.shape[0]).copy_(automaton.arcs, non_blocking=True)
        account.admit(resident)
        slots[model_id].copy_(torch.from_numpy(account.slots[model_id]), non_blocking=True)
        self._set_bos_state(automaton.bos_state)
        if slots.is_meta:
            self.waiting[model_id] = resident

    def _residents(self) -> list[Resident]:
        """The live models in order of arrival, on the host."""
        if self.slots.is_meta:
            return list(self.waiting.values())
        account, residents = self.account, []
        live_ids = np.flatnonzero(account.slots[:, records.STATE_COUNT])
        for model_id in live_ids[np.argsort(account.slots[live_ids, records.STATE_OFFSET])].tolist():
            slot = account.slots[model_id]
            state_offset, state_count, arc_offset, arc_count = slot[EXTENT].tolist()
            alpha, unk_score = slot.view(np.float32)[[records.ALPHA, records.UNK_SCORE]].tolist()
            automaton = Automaton(
                self.states.narrow(0, state_offset, state_count).cpu(),
                self.arcs.narrow(0, arc_offset, arc_count).cpu(),
                int(slot[records.ROOT_ARC_COUNT]),
                unk_score,
                EosRule(slot[records.EOS_RULE]),
                account.bos_state,
            )
            residents.append(Resident(model_id, automaton, alpha))
        return residents

    def _set_bos_state(self, bos_state: int) -> None:
        if bos_state != self.account.bos_state:
            self.bos.fill_(bos_state)
            self.account.bos_state = bos_state

    def _grow(self, needed: Capacity, wanted: Capacity) -> None:
        account = self.account
        used = Capacity(account.id_end(), account.live_states, account.live_arcs)
        # Allocation comes first, so that running out of memory changes nothing.
        tables = self._allocate(fit(needed.at_least(used).at_least(self.reserved), wanted, self.max_bytes))
        self.compact()
        for new, old, rows in zip(tables, self.tables, used, strict=True):
            if new is not old:
                new[:rows] = old[:rows]
        self._adopt(tables)
        account.resize(len(tables.slots))

    def _allocate(self, capacity: Capacity) -> Tables:
        # A tensor made in inference mode could never be written to outside it.
        with torch.inference_mode(False):
            sizes = zip(self.tables, capacity, strict=True)
            return Tables(
                *(old if len(old) == rows else old.new_zeros(rows, old.shape[1]) for old, rows in sizes)
            )

    def _adopt(self, tables: Tables) -> None:
        self.slots, self.states, self.arcs = tables

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"waiting": {}} | state)
        if self.slots.is_inference():  # Copied or unpickled in inference mode.
            self._apply(Tensor.clone)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Move all the buffers or none. Torch's own moves them one by one, and would cast records too."""
        with torch.inference_mode(False):
            slots, states, arcs, bos = (fn(buffer) for buffer in (*self.tables, self.bos))
        if (slots.dtype, bos.dtype) != (torch.int32, torch.int64):
            raise TypeError("an arena's buffers hold packed records, and cannot change dtype")
        if slots is self.slots:
            return self
        residents = self._residents() if slots.is_meta or self.slots.is_meta else None
        # `to_empty` brings no values along, and cannot be told from a move that does.
        for new, old in zip((slots, states, arcs, bos), (*self.tables, self.bos), strict=True):
            if old.is_meta:
                new.zero_()
            else:
                new.copy_(old)
        self._adopt(Tables(slots, states, arcs))
        self.bos = bos
        if residents is not None:
            self.replace(residents)
        return self


def _close_holes(table: Tensor, holes: list[tuple[int, ...]], end: int) -> None:
    """Slide the rows below `end` down over the (offset, count) holes, which are in order."""
    stops = [offset for offset, _ in holes[1:]] + [end]
    runs = [
        table[at + count : stop] for (at, count), stop in zip(holes, stops, strict=True) if at + count < stop
    ]
    if runs:
        moved = torch.cat(runs)
        table.narrow(0, holes[0][0], moved.shape[0]).copy_(moved)
