"""What passes between the processes of a run."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ..sources.source import Source
from ..subjects.kinds import Backend

Status = Literal["held", "broken", "unsupported", "error"]


@dataclass(frozen=True)
class Effort:
    examples: int
    interpreted_examples: int
    shrink_seconds: float


PROFILES = {"quick": Effort(25, 4, 3), "ci": Effort(100, 14, 10), "deep": Effort(2000, 200, 60)}


@dataclass(frozen=True)
class Settings:
    seed: int
    profile: str = "ci"
    vocab_sizes: tuple[int, ...] = ()
    hang_seconds: float | None = None
    backends: tuple[str, ...] = ()
    search: bool = True
    shrink: bool = True

    def allows(self, backend: Backend) -> bool:
        return not self.backends or backend.name in self.backends


@dataclass(frozen=True)
class Job:
    """One law on one backend of one source. The cases in `first` run before the search."""

    source: Source
    backend: Backend
    law: str
    settings: Settings
    first: tuple[Any, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.law}[{self.source.name}, {self.backend.name}]"


@dataclass(frozen=True)
class Failure:
    """`step` counts a case's numbered lines, and is 0 if there are none."""

    kind: Literal["violation", "exception", "hang", "crash"]
    what: str
    expected: str
    actual: str
    step: int = 0
    where: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """Of one case."""

    failure: Failure | None = None
    marks: frozenset[str] = frozenset()
    fields: tuple[tuple[str, str], ...] = ()


@dataclass
class Result:
    subject: str
    law: str
    backend: str
    status: Status
    examples: int = 0
    seconds: float = 0.0
    case: str | None = None
    """The path of the saved case."""
    known: bool = False
    note: str | None = None
    reached: dict[str, int] = field(default_factory=dict)
    """How many examples reached each hard state."""
    failure: Failure | None = None
    worker: str | None = None
    """The `--tx` worker that ran it."""
    counterexample: Any = None
    """The shrunk case, as in a case file."""


@dataclass
class Answer:
    """What a job sends back. With `unavailable`, the backend cannot run and the result is void."""

    result: Result
    unavailable: bool = False
    files: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each of the source's files that was loaded."""
