"""Plays a history on a new pool: all of it, or one member's part."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from ...reference.pool.projection import Operation, project
from ..trace import trace
from .cases import PoolHistory, Roster
from .protocol import Member, PoolSubject, Raised

OLD_STEPS = 8


class Run:
    """Iterating plays the operations. It gives each one's number, the operation, and the views by member."""

    def __init__(
        self, subject: PoolSubject, case: PoolHistory, numbered: Mapping[int, Operation] | None = None
    ) -> None:
        self.numbered = numbered or dict(enumerate(case.closed(), 1))
        self.number = 0
        """Of the operation that is running, or that ran last."""
        self.roster = Roster()
        self._options = case.options
        trace.at_step(0)
        self.pool = subject.new_pool()

    def __iter__(self) -> Iterator[tuple[int, Operation, dict[int, Any]]]:
        members: dict[int, Member] = {}
        for number, operation in self.numbered.items():
            self.number = number
            trace.at_step(number)
            for id in set(operation.members) - set(members):
                members[id] = Member(id, deepcopy(self._options[id]))
            views = self.pool.apply(operation, [members[id] for id in operation.members])
            self.roster.apply(operation)
            for id in operation.members:
                members[id].steps = self.roster.steps[id]
            yield self.number, operation, dict(zip(operation.members, views, strict=False))


@dataclass
class Alone:
    """How one member fared in a pool of its own. Operations keep the numbers of the whole history."""

    views: dict[int, Any] = field(default_factory=dict)
    refused_at: int | None = None
    refusal: str = ""


def run_alone(subject: PoolSubject, case: PoolHistory, member: int) -> Alone:
    alone, run = Alone(), Run(subject, case, project(case.closed(), member))
    try:
        for number, _, views in run:
            if views:
                alone.views[number] = views[member]
    except Raised as raised:
        alone.refused_at, alone.refusal = run.number, subject.refusal(raised)
    return alone


def hard_states(case: PoolHistory) -> set[str]:
    """Those that the history reaches, and that a step then looks at."""
    roster, reached, pending = Roster(), set[str](), set[str]()
    sat_out: set[int] = set()
    hole = moved = False
    for operation in case.operations:
        kind, members = operation
        if kind == "join":
            pending |= {"a return from a pause"} if members[0] in roster.paused else set()
            pending |= {"a slot reused at once"} if hole else set()
            pending |= {"a slot reused after a move"} if moved else set()
        elif kind != "step":
            hole |= members[0] != roster.present[-1]
        roster.apply(operation)
        if kind == "step":
            hole, moved = False, hole
            if case.shape and len(roster.present) == case.shape.slots:
                reached.add("a full pool")
            if any(roster.steps[member] > OLD_STEPS for member in members):
                reached.add("an old member")
            if sat_out & set(members):
                reached.add("a member that was idle")
            sat_out |= set(roster.present) - set(members)
            reached |= pending
    return reached
