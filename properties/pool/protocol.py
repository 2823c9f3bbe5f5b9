"""What the pool laws need of a target. `gate.pool` builds this round a user's class."""

from dataclasses import dataclass
from typing import Any, Protocol

from ...reference.pool.projection import Operation


@dataclass(eq=False)
class Member:
    """One object for as long as the member lives in one pool, so it may be kept or used as a key."""

    id: int
    """A small integer, unique in its history, and the same when the member runs alone."""
    options: dict[str, Any]
    steps: int = 0
    """How many it has finished."""


class Raised(Exception):
    """The pool raised `error` in a join, a leave, a pause or a step."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


class Pool(Protocol):
    """Whatever it returns is a copy, made by `views.copy_of`."""

    def apply(self, operation: Operation, members: list[Member]) -> list[Any]:
        """One view for each member of a step, and otherwise none. May raise `Raised`."""
        ...

    def vacant(self) -> list[Any]: ...

    def free(self) -> Any: ...


class PoolSubject(Protocol):
    features: frozenset[str]
    """Those of "vacant" and "free" that its pools have."""
    rtol: float

    def new_pool(self) -> Pool: ...

    def refusal(self, raised: Raised) -> str:
        """Of what a member raised alone: its words. Raises an error unless it is the subject's exception."""
        ...

    def finding(self, raised: Raised) -> Exception:
        """Of what only company raised: what to report. Raises an error if it is a mistake in the gate."""
        ...

    def misdeclared(self, problem: str) -> Exception:
        """An error that is no finding."""
        ...
