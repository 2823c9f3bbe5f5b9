"""What passes between the processes of a run. A case travels as its JSON text."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from ....properties.kit.finding import Finding
from ....properties.scope import Scope
from ..cases import SavedCase
from ..known import Known
from ..mutants import Mutant
from ..subjects import Subject

Status = Literal["held", "broken", "unsupported", "error"]


class Profile(NamedTuple):
    examples: int
    interpreted_examples: int
    """For a family's laws in Triton's interpreter."""
    shrink_seconds: float
    large_seconds: float
    """The least time that a law's large cases get."""


PROFILES = {
    "quick": Profile(25, 4, 3, 10),
    "ci": Profile(100, 14, 10, 10),
    "deep": Profile(2000, 200, 60, 300),
}


@dataclass(frozen=True)
class Settings:
    seed: int
    profile: str = "ci"
    scope: Scope = Scope()
    hang_seconds: float | None = None
    examples: int | None = None
    """In place of the profile's number. With 0, only saved cases run."""
    shrink: bool = True
    """Whether a finding is made fit to read: shrunk, and given its cause."""
    large: bool = True

    def as_a_probe(self) -> "Settings":
        """Just enough to learn whether a law can run."""
        return replace(self, examples=1, shrink=False, large=False)


@dataclass(frozen=True)
class Declared:
    """One law of one target. A target's snapshot, which `diff` compares, has an empty `law`."""

    target: str
    law: str
    sentence: str
    backends: tuple[str, ...]
    label: str
    """The law's id, with the target if another target has that law too."""
    preloads: tuple[str | int, ...] = ()
    """Modules by name, and the gates' functions by number."""

    @property
    def builds(self) -> bool:
        """Whether it preloads a function, whose result may be large."""
        return any(isinstance(each, int) for each in self.preloads)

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
    assumed: set[str] = field(default_factory=set)
    """What stand-ins answered or did in the place of the real thing."""
    skipped_inits: set[str] = field(default_factory=set)
    borrowed: set[str] = field(default_factory=set)
    """Files of another copy of the project. They may be the gate's own, or may be the code under test."""
    ignored_data: set[str] = field(default_factory=set)
    """Git-ignored files of the checkout, which a revision has in place of its own."""
    lines_run: set[tuple[str, int]] = field(default_factory=set)
    """Of the subject's files and the gates, if the job's side asked for them."""

    def doubt(self, subject: Subject) -> str | None:
        """Why two subjects that agree may only have run the same code."""
        if not self.borrowed:
            return None
        return (
            f"{subject.name} used {', '.join(sorted(self.borrowed))} from another copy of the project. "
            "Reach the subject's files by their package, or by a path from the current folder. "
            "Keep the gate and its own files in a folder named tests, or outside the project"
        )

    def update(self, other: "Footprint") -> None:
        self.files |= other.files
        self.stand_ins |= other.stand_ins
        self.packages |= other.packages
        self.assumed |= other.assumed
        self.skipped_inits |= other.skipped_inits
        self.borrowed |= other.borrowed
        self.ignored_data |= other.ignored_data
        self.lines_run |= other.lines_run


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
    reloading_notice: str | None = None
    """Why the gates must be loaded anew for each job, if they must."""


class Opened(NamedTuple):
    """What the search needs to know of a target that is ready to run."""

    features: frozenset[str]
    missing_features: frozenset[str]
    aimed: bool
    requires_large_cases: bool
    may_be_its_own_subject: bool
    has_causes: bool


class Callback:
    """Travels in place of a function that is an argument of a call to another process."""


class Side(NamedTuple):
    subject: Subject
    backend: str
    mutant: Mutant | None = None
    """It is planted in each process that runs cases."""
    notes_lines: bool = False
    """Whether the footprint is to have the lines that ran."""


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
    budget_seconds: float = math.inf
    """The search ends after this long, once it has a verdict."""


@dataclass(frozen=True)
class Outcome:
    """What came of one case. `Trace` describes the fields that a check fills in."""

    case: str
    """The one that ran, which a check may have changed."""
    findings: tuple[Finding, ...] = ()
    inherited: tuple[Finding, ...] = ()
    """The findings that the base has too, which are then not among `findings`."""
    refusals: tuple[Finding, ...] = ()
    outputs: frozenset[str] = frozenset()
    discarded: bool = False
    rewritten: bool = False
    left_out: dict[str, str] = field(default_factory=dict)
    checked_nothing: str | None = None
    declined: str | None = None
    marks: frozenset[str] = frozenset()
    sizes: dict[str, int] = field(default_factory=dict)
    limit: int | None = None
    fields: tuple[tuple[str, str], ...] = ()
    """Of a snapshot."""
    drawn: str | None = None
    """The case as it was drawn."""


@dataclass
class Counterexample:
    """A finding, with the case that shows it."""

    finding: Finding
    case: SavedCase
    inherited: bool = False
    unstable: bool = False
    """It did not repeat."""
    known: Known | None = None
    path: str | None = None

    @property
    def fails(self) -> bool:
        is_passing = self.unstable and self.finding.way.gives_no_answer
        return not (self.known or self.inherited or is_passing)


@dataclass
class Result:
    """What came of one job. `docs/reports.md` describes the fields that go into a JSON report."""

    job: Job
    status: Status
    examples: int = 0
    large_examples: int = 0
    seconds: float = 0.0
    note: str | None = None
    cut_short: bool = False
    """The budget ended its search."""
    discarded: int = 0
    rewritten: int = 0
    left_out: dict[str, str] = field(default_factory=dict)
    """Steps that the search went on without, and the law that they break."""
    reached: dict[str, int] = field(default_factory=dict)
    largest: dict[str, int] = field(default_factory=dict)
    limit: int | None = None
    answered: set[str] = field(default_factory=set)
    """The outputs that were compared."""
    counterexamples: list[Counterexample] = field(default_factory=list)
    """One for each output that broke."""
    base_note: str | None = None
    """Why the base could not run the law."""
    obstacle: Literal["machine", "feature", "lacking", "time"] | None = None
    """For a law that did not run: this machine lacks the backend, the target a feature, the subject a
    module or a name, or the run was over."""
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
        return any(each.fails for each in self.counterexamples)

    @property
    def outputs(self) -> list[str]:
        """Those that broke."""
        return [each.finding.output for each in self.counterexamples if each.finding.output]

    @property
    def gravest(self) -> Counterexample | None:
        """The counterexample to show where a report has room for only one."""
        return min(self.counterexamples, key=lambda c: (not c.fails, c.inherited, c.unstable), default=None)

    @property
    def failure(self) -> Finding | None:
        return self.gravest.finding if self.gravest else None

    @property
    def counterexample(self) -> SavedCase | None:
        return self.gravest.case if self.gravest else None

    @property
    def case_path(self) -> str | None:
        return self.gravest.path if self.gravest else None

    @property
    def known(self) -> bool:
        return bool(self.gravest and self.gravest.known)

    @property
    def inherited(self) -> bool:
        return bool(self.gravest and self.gravest.inherited)

    @property
    def unstable(self) -> bool:
        return bool(self.gravest and self.gravest.unstable)
