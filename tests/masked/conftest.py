"""Searches in this process, on the very cases that `bystander check` draws for a seed."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import pytest
from hypothesis.errors import UnsatisfiedAssumption

from bystander.harness.core.engine.codec import decode
from bystander.harness.core.engine.draws import Draws, inside_a_test
from bystander.properties import Scope, Violation
from bystander.properties.trace import trace

GATE_HEAD = """import torch
from bystander.harness import Gate
from bystander.properties import PerRow, PerToken
gate = Gate()
"""


@dataclass
class Searched:
    violation: Violation | None = None
    checked: int = 0
    marks: Counter = field(default_factory=Counter)


class Enough(BaseException):
    pass


@pytest.fixture(scope="session")
def cases_of():
    """Targets that are declared alike share their cases, since drawing takes as long as checking."""
    drawn = {}

    def cases(law, seed, count):
        declared = law.case_type.declaration
        key = (repr(declared.inputs), declared.laws, declared.min_tokens, law.id, seed, count)

        def take(round, text):
            drawn[key].append(text)
            if len(drawn[key]) == count:
                raise Enough

        if key not in drawn:
            drawn[key] = []
            with suppress(Enough):
                Draws(law.strategy(Scope()), f"{seed} {law.id} torch", count, aimed=True).each(take)
        return drawn[key]

    return cases


@pytest.fixture
def search(cases_of):
    def run(target, name, seed=0, count=100):
        (law,) = (law for law in target.laws if law.id == f"masked.{name.removeprefix('masked.')}")
        subject, texts, found = target.open("torch"), cases_of(law, seed, count), Searched()

        def check_each():
            for text in texts:
                trace.restart()
                try:
                    law.check(subject, decode(law.case_type, text))
                except UnsatisfiedAssumption:
                    continue
                except Violation as violation:
                    found.violation = violation
                    violation.add_note("\n".join([*violation.detail, text]))
                    return
                found.checked += trace.hollow is None
                found.marks.update(trace.marks)

        inside_a_test(check_each)
        return found

    return run


@pytest.fixture
def write_gate(here):
    """Writes `gate.py`, and returns the options that check it quickly."""

    def write(text, name="gate.py"):
        (here / name).write_text(f"{GATE_HEAD}{text}\n")
        return "--gate", name, "--profile", "quick"

    return write
