"""The one record of a finding, from the law that makes it to the report that shows it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

# A leak of exactly ten times the old one must count, however its size was rounded.
_TENFOLD = 9.9


class Way(StrEnum):
    """How an output broke."""

    VALUE = "value"
    NAN = "nan"
    SHAPE = "shape"
    EXCEPTION = "exception"
    HANG = "hang"
    CRASH = "crash"

    @property
    def gives_no_answer(self) -> bool:
        return self in (Way.EXCEPTION, Way.HANG, Way.CRASH)


class Line(NamedTuple):
    file: str
    number: int
    function: str


@dataclass(frozen=True)
class Cause:
    """The line at which two arrangements part."""

    stack: tuple[Line, ...]
    """It ends with that line."""
    how: str
    sure: bool
    module: str = ""
    """In a model, such as `layers.0.conv`."""
    related: tuple[tuple[Line, str], ...] = ()
    """Other lines to look at, each with the reason."""
    source: str = ""
    """The line's text."""


@dataclass(frozen=True)
class Finding:
    """An output that broke a law, and how."""

    way: Way
    what: str
    expected: str
    actual: str
    output: str = ""
    """Such as `result['loss']`. It is empty where a law has one verdict for its whole case."""
    exception: str = ""
    """The name of its type."""
    step: int = 0
    """Counts a case's numbered lines, and is 0 if there are none."""
    asserts_held: int = 0
    """How far a law without numbered steps had come."""
    where: tuple[str, ...] = ()
    detail: tuple[str, ...] = ()
    leak: float = 0.0
    """The gap, relative to the result."""
    marginal: bool = False
    """The gap is so near what is allowed that a harmless change can move it to either side."""
    refusal: bool = False
    """The subject gives no answer however the case is arranged. That counts only if a base gives one."""
    doubt: str = ""
    """Why this may be the gate's mistake. It is then no finding, unless a known entry says it is meant."""
    cause: Cause | None = None

    def is_inherited_from(self, old: "Finding") -> bool:
        """Whether `old`, on the same case, breaks the same output in the same way, as early and as much."""
        if (self.output, self.way, self.exception) != (old.output, old.way, old.exception):
            return False
        if (self.step, self.asserts_held) < (old.step, old.asserts_held):
            return False
        return self.leak <= _TENFOLD * old.leak


def nan_refusal(output: str, share: float, advice: str) -> Finding:
    """The refusal for an output of which `share` is no number. `advice` says how to avoid that."""
    return Finding(
        Way.NAN,
        f"the {output}",
        "a number",
        "NaN or infinite",
        output,
        leak=share,
        refusal=True,
        detail=(advice,),
    )


class Broken(Exception):
    """A law is broken, in one output or in several."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__("; ".join(f"{f.what}: expected {f.expected}, got {f.actual}" for f in findings))
        self.findings = tuple(findings)


class Raised(Exception):
    """A call of a target raised. A law may try other calls before it asks whose fault that was."""

    def __init__(
        self, error: BaseException, *, failed_check: bool, blame: Callable[[], list[Finding]], name: str = ""
    ) -> None:
        self.error = error
        self.name = name or type(error).__name__
        """Of its type. An exception of another process arrives as this and its text."""
        self.failed_check = failed_check
        """It breaks the law whatever else happens, as an `assert` in the gate does, or a hang."""
        self.findings = blame
        """Raises an error, which ends the job, if the exception was not the subject's."""

    def __str__(self) -> str:
        return f"{self.name}: {str(self.error).strip().partition(chr(10))[0][:300]}"

    def refusal(self, output: str, advice: str) -> Finding:
        """`advice` says how to declare that the subject takes no such case."""
        return Finding(
            Way.EXCEPTION,
            "a valid call",
            "an answer",
            str(self),
            output,
            self.name,
            detail=(advice,),
            refusal=True,
        )


class Misdeclared(Exception):
    """A target is not what its declaration says. The message goes on from the target's name."""


class NothingToCheck(Exception):
    """The declaration leaves a law nothing to try."""
