"""A history of joins, leaves, pauses and steps."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from hypothesis.strategies import SearchStrategy

from ...reference.pool.projection import Operation
from .. import plain
from ..kit.comparing import Tolerance
from ..law import require

MAX_STEPS = 48
"""No member takes more, so a gate knows how long a request can grow."""


@dataclass
class Roster:
    """Who is where, after some operations."""

    present: list[int] = field(default_factory=list)
    """In the order in which they last joined."""
    paused: list[int] = field(default_factory=list)
    steps: dict[int, int] = field(default_factory=dict)
    """For each member that has ever joined."""

    def apply(self, operation: Operation) -> None:
        kind, members = operation
        if kind == "step":
            require(len(set(members)) == len(members) > 0, "a step names one member or more, each once")
        else:
            require(len(members) == 1, f"a {kind} names one member")
        for member in members:
            if kind == "join":
                self._join(member)
                continue
            require(member in self.present, f"member {member} cannot {kind}: it is not in the pool")
            if kind == "step":
                self.steps[member] += 1
            else:
                self.present.remove(member)
            if kind == "pause":
                self.paused.append(member)

    def _join(self, member: int) -> None:
        if member in self.paused:
            self.paused.remove(member)
        else:
            require(member not in self.steps, f"member {member} joins twice with no pause between")
            self.steps[member] = 0
        self.present.append(member)


def roster_after(operations: Iterable[Operation]) -> Roster:
    roster = Roster()
    for operation in operations:
        roster.apply(operation)
    return roster


def describe(operation: Operation) -> str:
    return f"{operation.kind} {', '.join(map(str, operation.members))}"


@dataclass(frozen=True)
class PoolHistory:
    options: dict[int, dict[str, Any]]
    """Of each member, by its id."""
    operations: tuple[Operation, ...]
    apart: bool = False
    """Each run gets a process of its own, so that no cache in a module or a class carries over."""

    def __post_init__(self) -> None:
        steps = roster_after(self.operations).steps
        require(set(steps) == set(self.options), "the members must be those that join")
        require(max(steps.values(), default=0) <= MAX_STEPS, f"a member takes {MAX_STEPS} steps at most")

    def closed(self) -> tuple[Operation, ...]:
        """The operations, and then everyone leaves. One that is paused joins again first."""
        roster = roster_after(self.operations)
        closing = [Operation("leave", (member,)) for member in roster.present]
        for member in roster.paused:
            closing += [Operation("join", (member,)), Operation("leave", (member,))]
        return (*self.operations, *closing)

    def lines(self) -> list[str]:
        lines, seen = [], set[int]()
        for number, operation in enumerate(self.operations, 1):
            line, member = f"{number}. {describe(operation)}", operation.members[0]
            if operation.kind == "join" and member in seen:
                line += " again"
            elif operation.kind == "join" and self.options[member]:
                line += " with " + ", ".join(f"{k}={value!r}" for k, value in self.options[member].items())
            seen.add(member)
            lines.append(line)
        return lines

    def to_json(self) -> dict[str, Any]:
        members = [{"id": id, "options": plain.named_to_json(each)} for id, each in self.options.items()]
        data = {"members": members, "operations": [[kind, *ids] for kind, ids in self.operations]}
        return data | ({"apart": True} if self.apart else {})

    @classmethod
    def from_json(cls, data: Any) -> Self:
        match data:
            case {"members": [*members], "operations": [*operations], **rest} if rest in (
                {},
                {"apart": True},
            ):
                options = dict(map(_member, members))
                require(len(options) == len(members), "two members have the same id")
                return cls(options, tuple(map(_operation, operations)), bool(rest))
        raise ValueError(
            'a pool\'s history has the lists "members" and "operations", and may have "apart": true'
        )


@dataclass(frozen=True)
class Declaration:
    """Which histories a pool takes, and how its views are compared."""

    options: Mapping[str, SearchStrategy[Any]] = field(default_factory=dict)
    slots: int = 4
    idle: bool = True
    pauses: bool = True
    tolerance: Tolerance = Tolerance(0.0)

    def require_takes(self, history: PoolHistory) -> PoolHistory:
        roster = Roster()
        for operation in history.operations:
            roster.apply(operation)
            require(len(roster.present) <= self.slots, f"this pool has {self.slots} slots")
            require(self.pauses or not roster.paused, "this pool has no pause")
            if operation.kind == "step" and not self.idle:
                require(set(operation.members) == set(roster.present), "this pool has no idle members")
        require(
            all(options.keys() == self.options.keys() for options in history.options.values()),
            f"this pool's members have the options {', '.join(self.options) or '(none)'}",
        )
        return history

    def from_json(self, data: Any) -> PoolHistory:
        return self.require_takes(PoolHistory.from_json(data))


def _is_id(value: object) -> bool:
    return type(value) is int and value >= 0


def _member(data: Any) -> tuple[int, dict[str, Any]]:
    match data:
        case {"id": id, "options": {**options}, **rest} if _is_id(id) and not rest:
            return id, {name: plain.from_json(value) for name, value in options.items()}
    raise ValueError(f'a member is written as {{"id": 0, "options": {{...}}}}, not as {data!r}')


def _operation(data: Any) -> Operation:
    match data:
        case ["join" | "leave" | "pause" | "step" as kind, *members] if all(map(_is_id, members)):
            return Operation(kind, tuple(members))
    raise ValueError(
        f'an operation is join, leave, pause or step and then ids, as ["step", 0, 1], not {data!r}'
    )
