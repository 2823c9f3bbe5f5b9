"""A subject and its gates, as the process that has imported them holds them."""

import os
import sys
from collections import Counter
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

from .....properties import LAWS, Law
from .... import table
from ...declarations import Declarations, Target
from ...errors import CannotRun
from ...files import sha256_of
from ...known import matches
from ...loading import importing, lines_run, stand_ins
from ...loading.dummies import usage
from ...loading.gate_files import load_gate
from ...subjects import Subject
from .. import codec
from ..records import Contents, Declared, Footprint
from .blame import Blame


@cache
def _digest(path: str) -> str:
    return sha256_of(Path(path))


class LoadedGates:
    def __init__(self, subject: Subject, import_path: list[str]) -> None:
        self.subject = subject
        self.finder = importing.enter(subject)
        self.blame = Blame(self.finder.owns)
        self.gates: list[Declarations] = []
        self._all = Declarations()
        if subject.kind == "adapter":
            own = subject.environment.folders if subject.environment else ()
            sys.path[:0] = [os.getcwd(), *own, *import_path]
        elif not subject.has_own_dependencies:
            sys.path += [folder for folder in import_path if folder not in sys.path]

    def load(self) -> None:
        if self.subject.kind == "adapter":
            self.gates = [table.adapter_gate(self.subject.location)]
        else:
            self.gates = [load_gate(path) for path in self.subject.gates]
        self._all.preloads = [each for gate in self.gates for each in gate.preloads]
        for target in (target for gate in self.gates for target in gate.targets):
            self._all.declare(target)
            for law in target.laws:
                codec.prepare(law.case_type)

    def find(self, declared: Declared) -> tuple[Target, Law | None]:
        """The law is None for a snapshot."""
        for target in (each for each in self._all.targets if each.name == declared.target):
            law = next((law for law in target.laws if law.id == declared.law), None)
            if (target.name, law.id if law else self._snapshot_label(target)) == declared.key:
                return target, law
        raise CannotRun(f"the gate did not declare {declared.label} when it was loaded again")

    def _snapshot_label(self, target: Target) -> str:
        namesakes = sum(other.name == target.name for other in self._all.targets)
        return target.name if namesakes == 1 else f"{target.name} ({target.laws[0].id})"

    def _preloads(self, target: Target) -> tuple[str | int, ...]:
        own = ((n, each) for n, (glob, each) in enumerate(self._all.preloads) if matches(target.name, glob))
        return (*target.preloads, *(each if isinstance(each, str) else number for number, each in own))

    def preload(self, named: str | int) -> None:
        """What goes wrong here goes wrong again in a law, which then reports it."""
        with suppress(ImportError if isinstance(named, str) else Exception):
            each = named if isinstance(named, str) else self._all.preloads[named][1]
            if isinstance(each, str):
                import_module(each)
            else:
                each()

    def footprint(self) -> Footprint:
        files = {path: _digest(path) for path in sorted(self.finder.loaded_files()) if os.path.isfile(path)}
        sharing = self.finder.sharing
        found = Footprint(files, borrowed=set(sharing.borrowed), ignored_data=set(sharing.ignored_data))
        found.lines_run = set(lines_run.seen)
        if used := stand_ins.in_use.get(self.finder):
            found.stand_ins, found.packages = used.stood_in_for(), used.installed_packages()
            found.assumed, found.skipped_inits = set(usage.assumed), used.inits.skipped()
        return found

    def contents(self) -> Contents:
        targets = self._all.targets
        shared = Counter(law.id for target in targets for law in target.laws)
        preloads = {id(target): self._preloads(target) for target in targets}
        laws = [
            Declared(
                target.name,
                law.id,
                law.sentence,
                target.backends_of(law),
                law.id if shared[law.id] == 1 else f"{law.id} of {target.name}",
                preloads[id(target)],
            )
            for target in targets
            for law in target.laws
        ]
        notes = [note for gate in self.gates for note in gate.notes]
        if (used := stand_ins.in_use.get(self.finder)) and used.rewrote_syntax:
            notes.append("Python 3.12 type syntax was dropped in memory; line numbers are kept.")
        return Contents(
            ", ".join(gate.title for gate in self.gates if gate.title),
            notes,
            laws,
            [Declared(t.name, "", "", t.backends, self._snapshot_label(t), preloads[id(t)]) for t in targets],
            [entry for gate in self.gates for entry in gate.known_entries],
            list(LAWS),
            frozenset(self.finder.gate_files),
            self.footprint(),
        )

    @property
    def has_kernels(self) -> bool:
        return any(target.kernels for target in self._all.targets)
