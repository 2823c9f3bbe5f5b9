"""Plays a history on a new pool: all of it, or one member's part."""

from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...reference.pool.projection import Operation, project
from ..kit.finding import Finding, Raised, Way
from ..kit.outputs import Outputs
from ..trace import trace
from .cases import PoolHistory, Roster, describe
from .protocol import Member, PoolSubject

HOW_TO_DECLARE = (
    "Draw only options that the pool takes, or discard the others in the gate with hypothesis.assume"
)
OLD_STEPS = 8
_SMALL_IDS = 16


class Player:
    """Iterating plays the operations. It gives each one's number, the operation, and the views by member."""

    def __init__(
        self,
        subject: PoolSubject,
        case: PoolHistory,
        numbered: Mapping[int, Operation] | None = None,
        rounding: int | None = None,
    ) -> None:
        self.numbered = dict(enumerate(case.closed(), 1)) if numbered is None else numbered
        self.number = 0
        """Of the operation that is running, or that ran last."""
        self.roster = Roster()
        self._options = case.options
        trace.at_step(0)
        self.pool = subject.new_pool(rounding)

    def __iter__(self) -> Iterator[tuple[int, Operation, dict[int, Outputs]]]:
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

    def finding(self, raised: Raised) -> Finding:
        """For an exception of the operation that ran last."""
        finding = replace(raised.findings()[0], step=self.number)
        if finding.way is not Way.EXCEPTION:
            return finding
        return replace(finding, what=describe(self.numbered[self.number]), output="view")


class Part(NamedTuple):
    """What to play of a history."""

    member: int | None
    """The one that runs alone. With None, all run together."""
    until: int | None = None
    """The number of the last operation."""
    rounding: int | None = None


@dataclass
class Play:
    """How a part went. Operations keep the numbers of the whole history."""

    views: dict[tuple[int, int], Outputs] = field(default_factory=dict)
    """By the number of a step, and a member."""
    stop: Finding | None = None
    """The exception or the failed check that ended it."""


def _only_its_id_is_refused(subject: PoolSubject, case: PoolHistory, member: int) -> bool:
    """It makes no difference whose code sets the limit: a gate, too, may hold a table of ids."""
    operations = tuple(Operation(kind, (0,)) for kind, _ in project(case.operations, member).values())
    as_first = PoolHistory({0: case.options[member]}, operations)
    return member >= _SMALL_IDS and play(subject, as_first, Part(0)).stop is None


def play(subject: PoolSubject, case: PoolHistory, part: Part, refused: Collection[int] = ()) -> Play:
    """`refused` are the operations that a member could not take alone."""
    closed, done = case.closed()[: part.until], Play()
    numbered = dict(enumerate(closed, 1)) if part.member is None else project(closed, part.member)
    player = Player(subject, case, numbered, part.rounding)
    try:
        for number, _, views in player:
            done.views |= {(number, member): view for member, view in views.items()}
    except Raised as raised:
        is_expected = part.rounding is not None or player.number in refused
        if not raised.failed_check and (
            is_expected or (part.member is not None and _only_its_id_is_refused(subject, case, part.member))
        ):
            done.stop = replace(raised.refusal("view", HOW_TO_DECLARE), step=player.number)
        else:
            done.stop = player.finding(raised)
    return done


def hard_states(case: PoolHistory, slots: int) -> set[str]:
    """Those that the history reaches, and that a step then looks at."""
    roster, reached, pending = Roster(), set[str](), set[str]()
    sat_out: set[int] = set()
    hole = moved = False
    for operation in case.operations:
        kind, members = operation
        if kind == "join":
            if members[0] in roster.paused:
                pending.add("a return from a pause")
            if hole:
                pending.add("a slot reused at once")
            if moved:
                pending.add("a slot reused after a move")
        elif kind != "step" and members[0] != roster.present[-1]:
            hole = True
        roster.apply(operation)
        if kind == "step":
            hole, moved = False, hole
            if len(roster.present) == slots:
                reached.add("a full pool")
            if any(roster.steps[member] > OLD_STEPS for member in members):
                reached.add("an old member")
            if sat_out & set(members):
                reached.add("a member that was idle")
            sat_out |= set(roster.present) - set(members)
            reached |= pending
    return reached
