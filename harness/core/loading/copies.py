"""Says whose a path is, where a run has several copies of one project: today's and a base's, for example."""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..files import cache_folder
from ..subjects import HARNESS_FOLDERS, Subject, is_library

_TEST_FOLDERS = {"test", "tests"}
_METADATA_SUFFIXES = (".dist-info", ".egg-info")


def _tests_around(gate: Path, roots: list[Path]) -> list[Path]:
    """The folders of tests that hold the gate. Any other folder may hold the code under test too."""
    inside = (folder for folder in gate.parents if any(root in folder.parents for root in roots))
    return [folder for folder in inside if folder.name in _TEST_FOLDERS]


class Copies:
    """Paths are absolute, and have no links in them."""

    def __init__(self, subject: Subject) -> None:
        self._roots = [Path(root).resolve() for root in subject.roots]
        self._foreign_roots = sorted(Path(root).resolve() for root in subject.foreign_roots)
        shared = (*HARNESS_FOLDERS, sys.prefix, sys.base_prefix, cache_folder(), tempfile.gettempdir())
        allowed = [*self._roots, *(Path(place).resolve() for place in (*shared, *subject.gates))]
        for gate in subject.gates:
            allowed += _tests_around(Path(gate), self._foreign_roots)
        self._is_foreign = dict.fromkeys(allowed, False) | dict.fromkeys(self._foreign_roots, True)
        self._is_foreign |= dict.fromkeys(self._roots, False)

    def is_foreign(self, path: Path) -> bool:
        """Whether it belongs to another copy. One place may lie inside another, so the innermost decides."""
        if is_library(str(path)) or path.parent.name.endswith(_METADATA_SUFFIXES):
            return False
        places = (place for place in (path, *path.parents) if place in self._is_foreign)
        return self._is_foreign.get(next(places, Path()), False)

    def is_in_another_copy(self, path: Path) -> bool:
        """Whether it lies under another copy's root. Unlike `is_foreign`, that includes a gate's files."""
        places = (place for place in path.parents if place in (*self._roots, *self._foreign_roots))
        return next(places, None) in set(self._foreign_roots) - set(self._roots) and not is_library(str(path))

    def counterparts(self, path: Path) -> Iterator[Path]:
        """Where the subject would have what another copy has at `path`."""
        for foreign in filter(path.is_relative_to, self._foreign_roots):
            for root in self._roots:
                yield root / path.relative_to(foreign)

    def own_folder(self, folder: Path) -> Path:
        """The subject's counterpart of another copy's folder, if it has one. Any other folder is itself."""
        if not self.is_foreign(folder):
            return folder
        return next(filter(os.path.isdir, self.counterparts(folder)), folder)
