"""The planted faults that have a saved case: those in our own code, and those in the tests' small subjects.

A pull request replays every case, and searches for a seeded few. The nightly run searches for all.
"""

import json
from pathlib import Path
from random import Random
from typing import NamedTuple

import pytest

from bystander.harness.core.cases import SavedCase
from tests.searching import Searcher

TESTS = Path(__file__).parents[1]
NIGHTLY = [pytest.mark.findings, pytest.mark.download]
_SEARCHED_ON_A_PULL_REQUEST = 5


def seeded_few(faults):
    """As parameters of a test, of which all but a few run only with `make test-findings`."""
    few = Random(0).sample(list(faults), _SEARCHED_ON_A_PULL_REQUEST)
    return [pytest.param(fault, marks=[] if fault in few else NIGHTLY, id=str(fault)) for fault in faults]


class Planted(NamedTuple):
    name: str
    law: str
    target: str = "*"
    backend: str = "torch"
    gate: Path | None = None
    """Without one, the fault is in our own code."""

    @property
    def key(self):
        return f"{self.law}: {self.name}"

    def searcher(self):
        family = self.law.partition(".")[0]
        if self.gate is None:
            return Searcher(f"fault:{self.name}", family=family)
        return Searcher(self.gate.parent, [self.gate], family=family)

    def search(self, searcher, **settings):
        # Only the fault that hangs gets a short limit: on a slow machine, an honest step could overrun it.
        hang_seconds = 2 if self.name == "step-never-ends" else None
        law = self.law.partition(".")[2]
        return searcher(self.target, law, backends=[self.backend], hang_seconds=hang_seconds, **settings)


def planted_faults():
    from bystander.harness.gates.own.faults.catalogue import FAULTS
    from tests.masked.gates import arranged, faulty
    from tests.pool import test_faults as pool
    from tests.stream.gates import streams

    own = [Planted(each.name, each.law, backend=each.backend) for each in FAULTS.values()]
    small = [
        ("masked", TESTS / "masked/gates/faulty.py", faulty.LAW_OF.items()),
        ("masked", TESTS / "masked/gates/arranged.py", arranged.LAW_OF.items()),
        ("stream", TESTS / "stream/gates/streams.py", streams.LAW_OF.items()),
        ("pool", TESTS / "pool/small/gate.py", pool.FAULTS),
    ]
    return [
        *(each for each in own if each.backend != "cuda"),
        *(
            Planted(name, f"{family}.{law}", name, gate=gate)
            for family, gate, faults in small
            for name, law in faults
        ),
    ]


CASES = Path(__file__).with_name("cases.json")


def read_cases():
    return {
        key: SavedCase(key.partition(":")[0], json.dumps(case), target, tuple(map(json.dumps, before)))
        for key, (target, case, *before) in json.loads(CASES.read_text()).items()
    }


def write_cases(cases):
    """One line for each fault: its target, its case, and any cases that must run before it."""
    lines = [
        f"{json.dumps(key)}: [{', '.join([json.dumps(saved.target), saved.case, *saved.before])}]"
        for key, saved in cases.items()
    ]
    CASES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
