"""Imports a release of another project into this process, the way that its built-in gate does."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType

from bystander.harness.core.loading import importing
from bystander.harness.core.loading.gate_files import run_gate_file
from bystander.harness.core.resolving import resolve


def load(release: str) -> ModuleType:
    """The module of the release's gate, which holds the project's classes. They stay imported."""
    with ExitStack() as cleanup:
        subject = resolve(release, cleanup)
    importing.enter(subject)
    return run_gate_file(subject.gates[0])


@contextmanager
def loaded(release: str) -> Iterator[ModuleType]:
    """Like `load`, but the project's modules are forgotten afterwards."""
    finders, folders = list(sys.meta_path), list(sys.path)
    try:
        yield load(release)
    finally:
        if finder := importing.current_finder():
            finder.forget_other_copies()
        sys.meta_path[:], sys.path[:] = finders, folders
