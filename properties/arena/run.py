"""Applies a history to a subject's arena and to the oracle's store, side by side."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from ...reference import Store
from ..expect import Violation, expect
from ..trace import trace
from .cases import Add, Compact, Form, History, PhraseList, Refuse, Reload, Remove, Reserve, Step
from .protocol import Arena, ArenaSubject, Batch, Built, Full, Layout, Table

PLAIN = Add(PhraseList(((0,), (0, 0, 0))))


@dataclass(frozen=True)
class Deferral:
    """Steps whose faults belong to the law `owner`.

    When a case breaks another law and `alone(case)` breaks the owner, the other law is judged on
    `without(case)`. So a subject that cannot load its own state is still checked for all the rest.
    """

    owner: str
    steps: str
    alone: Callable[[History], History]
    without: Callable[[History], History]


DEFERRALS = (
    Deferral(
        "arena.state-dict-round-trip", "save and load", History.without_refusals, History.without_reloads
    ),
    Deferral(
        "arena.refusal-changes-nothing", "refused calls", History.without_reloads, History.without_refusals
    ),
)


@dataclass
class Model:
    id: int
    step: int
    phrases: PhraseList
    alpha: float
    states: dict[tuple[int, ...], int] = field(default_factory=dict)
    """The subject's number for each node, filled in by the first query."""

    def __str__(self) -> str:
        return f"the model from step {self.step} (id {self.id})"


class HistoryRun:
    def __init__(self, subject: ArenaSubject, history: History) -> None:
        self.subject = subject
        self.history = history
        self.eos_id = history.eos_id if self.has("eos") else None
        self.live: list[Model] = []
        self.store = Store()
        self.misissued: int | None = None
        """The first id that was issued against the rules."""
        self.refused = False
        """Whether the last step, or the end of it, was refused."""
        self.on_move: Callable[[], None] = lambda: None
        self.arena = self._new_arena()

    def has(self, feature: str) -> bool:
        return feature in self.subject.features

    @property
    def form(self) -> Form:
        """The history's, with no integers narrower than the subject takes."""
        form = self.history.form
        if self.has("narrow-ints"):
            return form
        return replace(form, bits=tuple(max(32, bits) for bits in form.bits))

    def layout(self) -> Layout:
        """A rule about every slot would hold for a layout with none."""
        layout, least = self.arena.layout(), len(self.live)
        expect(
            len(layout.slots) >= least,
            "slots in the layout",
            expected=f"{least} or more",
            actual=len(layout.slots),
        )
        return layout

    def addresses(self) -> list[int]:
        """An empty list never changes, so it cannot stand for an arena that holds a model."""
        addresses = list(self.arena.addresses())
        if self.live:
            known = any(address is not None for address in addresses)
            expect(known, "addresses with a model live", expected="one or more", actual=addresses)
        return addresses

    def __iter__(self) -> Iterator[Step]:
        """Apply each step, and yield it if it is to be followed by a query."""
        for number, step in enumerate(self.history.steps, 1):
            trace.at_step(number)
            self.apply(step)
            if self.history.watch or number == len(self.history.steps):
                yield step
        # What a law does after the history comes later than all of it.
        trace.at_step(len(self.history.steps) + 1)

    def apply(self, step: Step) -> None:
        self.refused = False
        try:
            match step:
                case Add():
                    self._add(step)
                case Remove() if self.live:
                    self._remove(step.index)
                case Compact() if self.has("compact"):
                    self.arena.compact()
                case Reserve() if self.has("reserve"):
                    self.arena.reserve(step.models, step.states, step.arcs)
                case Refuse():
                    self._refuse(step)
                case Reload() if self.has("state-dict"):
                    self._reload(step)
        except Full as full:
            if self.history.headroom_bytes is None:
                raise Violation("growth with no limit set", expected="room", actual=str(full)) from full
            self.refused = True
        trace.mark("refusal", self.refused)

    def advance_cheaply(self, batch: Batch) -> Table:
        """For rows that a check relies on but is not about. A twin spares the interpreter's time."""
        return self.arena.advance_twin(batch) if self.has("twin") else self.arena.advance(batch)

    def build(self, phrases: PhraseList, vocab_size: int | None = None) -> Built:
        return self.subject.build(self.subject.comparable(phrases), vocab_size or self.history.vocab_size)

    def _new_arena(self) -> Arena:
        headroom_bytes = self.history.headroom_bytes if self.has("limit") else None
        return self.subject.new_arena(self.history.vocab_size, self._moved, headroom_bytes)

    def _moved(self) -> None:
        trace.mark("growth")
        self.on_move()

    def _add(self, step: Add) -> None:
        built = self.build(step.phrases)
        model_id = self.arena.add(built.tree, step.alpha)
        trace.mark("slot reuse", bool(self.store.freed_ids))
        if self.misissued is None and not self.store.may_issue(model_id):
            self.misissued = model_id
        self.store.add(model_id, built.state_count, built.arc_count)
        # An id that is issued twice is `slot-reuse`'s to report. The other laws follow the newer model.
        self.live = [model for model in self.live if model.id != model_id]
        self.live.append(Model(model_id, trace.step, self.subject.comparable(step.phrases), step.alpha))

    def _remove(self, index: int, *, as_tensor: bool = False) -> int:
        index %= len(self.live)
        trace.mark("front removal", index == 0 and len(self.live) > 1)
        model = self.live.pop(index)
        self.arena.remove(model.id, as_tensor=as_tensor)
        self.store.remove(model.id)
        return model.id

    def _reload(self, step: Reload) -> None:
        target = self._new_arena()
        junk = [target.add(self.build(PLAIN.phrases).tree, -2.0) for _ in range(step.junk_models)]
        if len(junk) > 1:
            target.remove(junk[0])
        target.load_from(self.arena)
        self.arena = target
        trace.mark("reload", bool(self.live))

    def _bad_call(self, step: Refuse) -> Callable[[], object] | None:
        freed = sorted(self.store.freed_ids)
        match step.call:
            case "remove id -1":
                bad_id = -1
            case "remove an unissued id":
                bad_id = max([-1, *freed, *(model.id for model in self.live)]) + 1 + step.index
            case "remove a freed id" if freed:
                bad_id = freed[step.index % len(freed)]
            case "remove by tensor, then by int" if self.live:
                bad_id = self._remove(step.index, as_tensor=True)
            case "add with alpha=None":
                return partial(self.arena.add, self.build(PLAIN.phrases).tree, None)
            case "add with alpha=nan" if self.has("finite-alpha"):
                return partial(self.arena.add, self.build(PLAIN.phrases).tree, math.nan)
            case "add with another vocabulary":
                return partial(
                    self.arena.add, self.build(PLAIN.phrases, self.history.vocab_size + 1).tree, 1.0
                )
            case _:
                return None
        return partial(self.arena.remove, bad_id)

    def _refuse(self, step: Refuse) -> None:
        if (call := self._bad_call(step)) is None:
            return
        try:
            call()
        except Exception:
            self.refused = True
        else:
            raise Violation(f"the attempt to {step.call}", expected="an error", actual="no error")
