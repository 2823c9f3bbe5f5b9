"""What passes between the processes of a run. A case travels as its JSON text."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..cases import SavedCase
from ..known import Known
from ..subjects import Subject

Status = Literal["held", "broken", "unsupported", "error"]


class Profile(NamedTuple):
    examples: int
    interpreted_examples: int
    """For a family's laws in Triton's interpreter."""
    shrink_seconds: float


PROFILES = {"quick": Profile(25, 4, 3), "ci": Profile(100, 14, 10), "deep": Profile(2000, 200, 60)}


@dataclass(frozen=True)
class Settings:
    seed: int
    profile: str = "ci"
    vocab_sizes: tuple[int, ...] = ()
    hang_seconds: float | None = None
    examples: int | None = None
    """In place of the profile's number. With 0, only saved cases run."""
    shrink: bool = True


@dataclass(frozen=True)
class Declared:
    """One law of one target. A target's snapshot, which `diff` compares, has an empty `law`."""

    target: str
    law: str
    sentence: str
    backends: tuple[str, ...]
    label: str
    """The law's id, with the target if another target has that law too."""
    preloads: tuple[str, ...] = ()

    @property
    def key(self) -> tuple[str, str]:
        """What is the same for each subject that a gate is loaded for."""
        return self.target, self.law or self.label


@dataclass
class Footprint:
    """What a process has imported."""

    files: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each of the subject's files."""
    stand_ins: set[str] = field(default_factory=set)
    packages: set[str] = field(default_factory=set)
    """Installed packages that the subject imported where it would otherwise have had a stand-in."""

    def update(self, other: "Footprint") -> None:
        self.files |= other.files
        self.stand_ins |= other.stand_ins
        self.packages |= other.packages


@dataclass
class Contents:
    """What a subject's gates declare."""

    title: str
    notes: list[str]
    laws: list[Declared]
    snapshots: list[Declared]
    known: list[Known]
    family_laws: list[str]
    """The laws of every family, declared here or not."""
    gate_files: frozenset[str]
    footprint: Footprint


class Opened(NamedTuple):
    """What the search needs to know of a target that is ready to run."""

    features: frozenset[str]
    project_features: frozenset[str]
    missing_features: frozenset[str]
    aimed: bool
    deferrals: dict[str, str]
    """Steps that the law can go on without, and the law that owns them."""


class Side(NamedTuple):
    subject: Subject
    backend: str


@dataclass(frozen=True)
class Job:
    """One law of one target, on one backend of one subject."""

    side: Side
    declared: Declared
    settings: Settings
    saved: tuple[SavedCase, ...] = ()
    """Cases to run before the search."""
    base: Side | None = None
    """For a law, the side whose own faults are inherited. For a snapshot, the side to compare with."""


@dataclass(frozen=True)
class Failure:
    kind: Literal["violation", "exception", "hang", "crash"]
    what: str
    expected: str
    actual: str
    step: int = 0
    """Counts a case's numbered lines, and is 0 if there are none."""
    where: tuple[str, ...] = ()
    detail: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """Of one case."""

    case: str
    failure: Failure | None = None
    inherited: bool = False
    """The base has this failure too."""
    discarded: bool = False
    rewritten: bool = False
    hollow: str | None = None
    """Why the case checked nothing, if it did not."""
    marks: frozenset[str] = frozenset()
    asserts_held: Counter[str] = field(default_factory=Counter)
    """How many times each `assert` of the gate held. A hang or a crash leaves no count."""
    fields: tuple[tuple[str, str], ...] = ()


@dataclass
class Result:
    """Of one job. `docs/reports.md` describes the fields that go into a JSON report."""

    job: Job
    status: Status
    examples: int = 0
    seconds: float = 0.0
    note: str | None = None
    discarded: int = 0
    rewritten: int = 0
    left_out: dict[str, str] = field(default_factory=dict)
    """Steps that the search went on without, and the law that they break."""
    reached: dict[str, int] = field(default_factory=dict)
    failure: Failure | None = None
    counterexample: SavedCase | None = None
    case_path: str | None = None
    known: bool = False
    inherited: bool = False
    unstable: bool = False
    """The failure did not repeat."""
    base_note: str | None = None
    """Why the base could not run the law."""
    cause: Literal["machine", "feature", "lacking"] | None = None
    """For a law that did not run: this machine lacks the backend, the target a feature, or the subject a
    module or a name."""
    worker: str | None = None
    gate_digests: dict[str, str] = field(default_factory=dict)
    """From another machine: the SHA-256 of each of the user's gates there."""
    footprint: Footprint = field(default_factory=Footprint)
    base_footprint: Footprint = field(default_factory=Footprint)

    @property
    def subject(self) -> str:
        return self.job.side.subject.name

    @property
    def backend(self) -> str:
        return self.job.side.backend

    @property
    def target(self) -> str:
        return self.job.declared.target

    @property
    def law(self) -> str:
        return self.job.declared.law

    @property
    def label(self) -> str:
        return self.job.declared.label

    @property
    def ran(self) -> bool:
        return self.status in ("held", "broken")

    @property
    def fails(self) -> bool:
        return self.status == "broken" and not self.known and not self.inherited
