"""`laws`: what a gate declares, or with no gate the laws of every family."""

from collections.abc import Sequence
from contextlib import ExitStack

from ..engine.records import Declared
from ..resolving import default_subject, resolve
from ..subjects import NO_PACKAGES, Wanted
from .planning import Selection, examine


def list_laws(
    subject: str | None, gates: Sequence[str], selection: Selection, wanted: Wanted = NO_PACKAGES
) -> list[Declared]:
    if subject is None and default_subject(gates) == "builtin" and not selection.targets:
        from ....properties import LAWS  # Loads Hypothesis, which no other command needs in this process.

        declared = [Declared("", law.id, law.sentence, (), law.id) for law in LAWS.values()]
    else:
        with ExitStack() as cleanup:
            declared = examine(
                resolve(subject or default_subject(gates), cleanup, gates, wanted)
            ).contents.laws
    selection.validate(declared)
    return list(filter(selection.includes, declared))
