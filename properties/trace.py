"""What passes between the engine and a running check, beside its case and its findings."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .kit.finding import Finding


@dataclass(frozen=True)
class Brief:
    """What the engine tells a check."""

    settled: frozenset[str] = frozenset()
    """Outputs that have broken already, and need not be compared again."""
    weighs_leaks: bool = False
    """Whether the size of a leak matters, as it does beside a base."""
    hasty: bool = False
    """What matters will be checked again, so a check may take short cuts that can only add findings."""
    fresh_runs: Mapping[bytes, bytes] = field(default_factory=dict)
    """For each part that the check asked for with `in_a_fresh_process`, its result. Both are pickled."""


class Peer(NamedTuple):
    """What a snapshot is told of the subject that it will be compared with."""

    features: frozenset[str]
    """Those that both have."""
    is_same_project: bool


class NeedsFreshRun(BaseException):
    """Has the engine run a part of the case in a process of its own, and then start the check again."""

    def __init__(self, part: bytes) -> None:
        self.part = part


class Trace:
    def __init__(self) -> None:
        self.on_step: Callable[[int], None] = lambda step: None
        self.restart()

    def restart(self, brief: Brief | None = None) -> None:
        self.brief = brief or Brief()
        self.marks: set[str] = set()
        """The hard states that the case reached."""
        self.rewritten = False
        """Whether the subject was given another case than the one that was drawn."""
        self.ran_instead: object | None = None
        """The case that really ran, if the check changed it. That is then the one to save and to compare."""
        self.left_out: dict[str, str] = {}
        """Kinds of step that the check went on without, each with the law that it breaks."""
        self.checked_nothing: str | None = None
        """Why the case checked nothing, if it did not. A law with only such cases has not held."""
        self.declined: str | None = None
        """Why the case was discarded, if that keeps its law from holding. Another case may still break it."""
        self.outputs: set[str] = set()
        """Those that the subject answered."""
        self.refusals: list[Finding] = []
        """What it gave no answer for, however the case was arranged: the whole call, or one output."""
        self.sizes: dict[str, int] = {}
        """Of what was compared, by unit."""
        self.limit: int | None = None
        """The most tokens that the subject takes, if this case went past that."""
        self.at_step(0)

    def at_step(self, step: int) -> None:
        """Steps count from 1, and 0 is none. The time limit for a hang starts again here."""
        self.step = step
        self.on_step(step)

    def in_a_fresh_process(self, part: tuple[int | None, ...]) -> Any:
        """What the target's `run_part` gives for this part of the case, in a process of its own."""
        key = pickle.dumps(part)
        if key not in self.brief.fresh_runs:
            raise NeedsFreshRun(key)
        return pickle.loads(self.brief.fresh_runs[key])

    def not_compared(self, reason: str) -> None:
        """The subject answered, but with nothing that the law could compare."""
        self.checked_nothing = reason
        self.mark(f"not compared: {reason}")

    def mark(self, state: str, reached: bool = True) -> None:
        if reached:
            self.marks.add(state)


trace = Trace()
