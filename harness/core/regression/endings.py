"""How each test ended in one run, as read from the recorder's log."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

Outcome = Literal["failed", "xfailed", "passed", "not importable", "skipped"]


@dataclass(frozen=True)
class Ending:
    outcome: Outcome
    detail: str = ""
    ran: bool = True
    """If not, the ending is that of the test's file or of the whole suite."""
    lacks_package: bool = False
    interrupted: bool = False
    """It ran out of time or was killed, which may be no fault of the source."""
    step: int | None = None
    """How far the test got before it failed. Only the order of two steps means anything."""
    failed_subtests: frozenset[str] = frozenset()

    @property
    def is_red(self) -> bool:
        return self.outcome in ("failed", "not importable")


def enclosing_ids(test: str) -> Iterator[str]:
    """A test's function, class, file and folders, from the inside out, and then "" for the whole suite."""
    name, bracket, _ = test.partition("[") if "::" in test.partition("[")[0] else (test, "", "")
    if bracket:
        yield name
    yield from (name[: cut.start()] for cut in reversed(list(re.finditer("::|/", name))))
    if test:
        yield ""


@dataclass
class PytestRun:
    endings: dict[str, Ending] = field(default_factory=dict)
    """By test id. A file or folder that could not be collected has its own id."""
    selected: list[str] | None = None
    """None until pytest has collected the tests."""
    deselected: set[str] = field(default_factory=set)
    doctests: dict[str, dict[str, str]] = field(default_factory=dict)
    """The docstrings with examples in each module of the source, by name."""

    def ending_of(self, test: str) -> Ending:
        found = (self.endings[id] for id in (test, *enclosing_ids(test)) if id in self.endings)
        return next(found, Ending("skipped", "not collected", ran=False))

    def add(self, id: str, ending: Ending) -> None:
        """A test reports its setup, its subtests, its body and its teardown. The first failure stands."""
        earlier = self.endings.get(id)
        if earlier and earlier.is_red:
            ending = replace(earlier, failed_subtests=earlier.failed_subtests | ending.failed_subtests)
        self.endings[id] = ending

    def read(self, log: Path) -> tuple[str, str] | None:
        """Take in one process's log. Returns the activity and the id of what it began and never ended."""
        unfinished = None
        for event, id, facts in map(json.loads, log.read_text("utf-8").splitlines()):
            # pytest also exits in good order after an interrupt, which leaves a test unfinished.
            if event in ("importing", "running") or (event == "exiting" and not unfinished):
                unfinished = (event, id)
            elif event == "ended":
                unfinished = None
            elif event == "collected" and self.selected is None:
                self.selected, self.deselected = facts["selected"], set(facts["deselected"])
            elif event == "doctests":
                self.doctests[id] = facts
            elif event == "outcome":
                subtests = frozenset(facts.pop("failed_subtests", ()))
                self.add(id, Ending(**facts, failed_subtests=subtests))
        return unfinished
