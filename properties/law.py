"""What a law is, and the register of all laws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from hypothesis.strategies import SearchStrategy

from .scope import Scope


class Case(Protocol):
    """A frozen dataclass of plain data. `__post_init__` refuses values that no strategy may produce."""

    def lines(self) -> list[str]:
        """The case as a person reads it."""
        ...


C = TypeVar("C", bound=Case)
Check = Callable[[Any, C], None]


class Reader(Protocol):
    """Stands for the type of a case that only its target's declaration can read and validate."""

    def from_json(self, data: Any) -> Any:
        """Raises `ValueError` for a case that the target does not take."""
        ...


@dataclass(frozen=True)
class Law(Generic[C]):
    id: str
    sentence: str
    case_type: type[C] | Reader
    strategy: Callable[[Scope], SearchStrategy[C]]
    check: Check[C]
    needs: frozenset[str]
    """Features without which a subject is unsupported."""
    kernel: bool
    """Whether a kernel can break it, which earns it time in the interpreter."""
    effort: float
    """Has no effect: every law gets its profile's number of examples."""
    deferrals: tuple[Any, ...]
    """For an arena law, the steps whose faults belong to another law."""

    @property
    def part(self) -> str:
        """The family, which is the start of the id. The tree laws are part of the arena's."""
        family = self.id.partition(".")[0]
        return "arena" if family == "tree" else family


LAWS: dict[str, Law[Any]] = {}


def law(
    id: str,
    sentence: str,
    case_type: type[C] | Reader,
    strategy: Callable[[Scope], SearchStrategy[C]],
    *,
    needs: Sequence[str] = (),
    kernel: bool = False,
    deferrals: tuple[Any, ...] = (),
) -> Callable[[Check[C]], Check[C]]:
    """Register the decorated check of (subject, case)."""

    def register(check: Check[C]) -> Check[C]:
        if id in LAWS:
            raise ValueError(f"law {id} is defined twice")
        LAWS[id] = Law(id, sentence, case_type, strategy, check, frozenset(needs), kernel, 1.0, deferrals)
        return check

    return register


def require(valid: bool, rule: str) -> None:
    """For `__post_init__`: an edited case file must not make a sound subject look broken."""
    if not valid:
        raise ValueError(rule)
