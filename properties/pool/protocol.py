"""What the pool laws need of a target. `gate.pool` builds this round a user's class."""

from dataclasses import dataclass
from typing import Any, Protocol

from ...reference.pool.projection import Operation
from ..kit.outputs import Outputs
from .cases import Declaration


@dataclass(eq=False)
class Member:
    """One object for as long as the member lives in one pool, so it may be kept or used as a key."""

    id: int
    """A small integer, unique in its history, and the same when the member runs alone."""
    options: dict[str, Any]
    steps: int = 0
    """How many it has finished."""


class Pool(Protocol):
    """Whatever it returns is a copy."""

    def apply(self, operation: Operation, members: list[Member]) -> list[Outputs]:
        """One view for each member of a step, and otherwise none. May raise `Raised`."""
        ...

    def vacant(self) -> list[Outputs]: ...

    def free(self) -> Outputs: ...


class PoolSubject(Protocol):
    declaration: Declaration
    features: frozenset[str]
    """Those of "vacant" and "free" that its pools have."""

    @property
    def can_round_otherwise(self) -> bool:
        """Whether `rounding` can change anything."""
        ...

    def new_pool(self, rounding: int | None = None) -> Pool:
        """With `rounding`, which is a seed, each operator of its operations rounds in another way."""
        ...
