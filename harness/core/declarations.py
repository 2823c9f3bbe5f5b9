"""What a gate declares, in the terms that the engine runs. Each family turns its decorator into these."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple

from hypothesis.strategies import SearchStrategy

from ...properties.kit.finding import Cause
from ...properties.law import Law, Reader, Scope
from ...properties.trace import Peer
from .engine.codec import encode
from .errors import CannotRun
from .known import Known

Fields = Iterable[tuple[str, str]]


@dataclass(frozen=True)
class Snapshot:
    """How `diff` compares two subjects' copies of a target."""

    case_type: type | Reader
    strategy: Callable[[Scope], SearchStrategy[Any]]
    take: Callable[[Any, Any, Peer], Fields]
    """From the opened target and a case: named texts, which are equal if the bits are."""


class LargeCases(NamedTuple):
    """Sizes at which faults wait. Each is tried under every profile, after the drawn cases."""

    make: Callable[[str, Random, Sequence[Any], int | None], dict[str, Any]]
    """From a law's id, which is empty for the snapshot, some of its drawn cases, and the most tokens that the
    subject has turned out to take: the cases, the cheapest first, by a name that stands for their size."""
    required: bool = False
    """The gate asked for these sizes, so they are tried however long that takes."""


@dataclass(frozen=True)
class Target:
    name: str
    laws: Sequence[Law[Any]]
    open: Callable[[str], Any]
    """Called with the backend's name, once in a process. Each law's check gets the result, whose
    `features`, if it has any, must cover the law's `needs`."""
    backends: tuple[str, ...]
    snapshot: Snapshot
    kernels: bool = False
    aimed: bool = True
    """Whether the strategies are a family's, aimed at hard states. Then each case is drawn afresh, and
    a few of them do in the interpreter. Otherwise they are drawn just as plain Hypothesis draws them."""
    shrink: Callable[[Any, Callable[[Any], bool]], None] | None = None
    """In place of Hypothesis's shrinking: it offers ever smaller forms of a failing case to the callback,
    which says whether one still fails."""
    large: LargeCases | None = None
    run_part: Callable[[Any, Any, Any], object] | None = None
    """From the opened target, a case and a part: the answer to `trace.in_a_fresh_process(part)`."""
    causes: Callable[[Any, str, Any, Sequence[str]], dict[str, Cause]] | None = None
    """From the opened target, a law's id, a case that breaks it and some outputs: the cause of each."""
    may_be_its_own_subject: bool = False
    """Whether a hang in a gate that imports no subject is a finding."""
    preloads: tuple[str, ...] = ()
    """As with `Declarations.preload`."""

    def backends_of(self, law: Law[Any]) -> tuple[str, ...]:
        """The interpreter is slow, so it runs only the laws that a kernel can break."""
        return tuple(name for name in self.backends if law.kernel or name != "interpreter")


@dataclass
class Declarations:
    """The part of a `Gate` that belongs to no family."""

    title: str = ""
    notes: Sequence[str] = ()
    targets: list[Target] = field(default_factory=list, init=False)
    known_entries: list[Known] = field(default_factory=list, init=False)
    preloads: list[tuple[str, str | Callable[[], object]]] = field(default_factory=list, init=False)
    """A glob of targets, and a module or a function."""

    def __post_init__(self) -> None:
        if isinstance(self.notes, str):
            self.notes = [self.notes]

    def declare(self, target: Target) -> None:
        # Not even a subject's StrEnum will do, since the name leaves this process.
        if type(target.name) is not str or not target.name:
            raise CannotRun(f"a target's name must be plain text, not {target.name!r}")
        taken = {law.id for other in self.targets if other.name == target.name for law in other.laws}
        for law in target.laws:
            if law.id in taken:
                raise CannotRun(f"{law.id} is declared twice for {target.name!r}. Give each its own name=")
        self.targets.append(target)

    def preload(self, *modules: str | Callable[[], object], target: str = "*") -> None:
        """Name slow modules that some targets import as they run, so that their laws share one import.

        A run that leaves those targets out does not pay for them. A module that is missing is passed over.
        A function is called in the same way, for what it keeps in a cache.
        """
        if not isinstance(target, str) or not all(
            isinstance(each, str) or callable(each) for each in modules
        ):
            raise CannotRun('preload takes names or functions, as in gate.preload("scipy", target="model*")')
        self.preloads += [(target, module) for module in modules]

    def known(
        self,
        law: str,
        reason: str,
        *,
        target: str = "*",
        output: str | None = None,
        backend: str | None = None,
        case: object = None,
    ) -> None:
        """Declare that a law is broken on purpose. It is still shown, and does not fail a run.

        `target` and `output` are globs. `case` is one that breaks the law, to be run before the search.
        """
        if not isinstance(output, str | None):
            raise CannotRun(f'output= takes a glob of outputs\' names, such as "*debug*", not {output!r}')
        text = None if case is None else encode(case)
        self.known_entries.append(Known(law, reason, backend, target=target, case=text, output=output))
