"""A member's own history: what would have happened to it if the others had never come."""

from collections.abc import Sequence
from typing import Literal, NamedTuple


class Operation(NamedTuple):
    """A step names the members that it advances, in order. The others name one member."""

    kind: Literal["join", "leave", "pause", "step"]
    members: tuple[int, ...]


def project(operations: Sequence[Operation], member: int) -> dict[int, Operation]:
    """The operations that name `member`, by their number from 1, with every other member deleted.

    A step in which the member is idle goes too. Kept as an empty step, it would age the member alone
    just as it wrongly does in company.
    """
    return {
        number: Operation(operation.kind, (member,))
        for number, operation in enumerate(operations, 1)
        if member in operation.members
    }
