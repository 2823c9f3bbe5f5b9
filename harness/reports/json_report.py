"""JSON reports. Fields may be added within a format; none is removed or changes its meaning."""

import json
from dataclasses import asdict
from typing import Any

from ..commands.check import Report, Subject
from ..commands.control import Control
from ..commands.control_tests import Trials
from .trials import trials_json

FORMAT = 1


def _dump(**fields: Any) -> str:
    return json.dumps({"format": FORMAT, **fields}, indent=1) + "\n"


def _subject(subject: Subject) -> dict[str, Any]:
    backends = {name: reason or "ran" for name, reason in subject.backends.items()}
    notes = subject.source.traits.notes
    return {**asdict(subject.source), "backends": backends, "files": subject.files, "notes": notes}


def check_json(report: Report) -> str:
    return _dump(
        seed=report.settings.seed,
        profile=report.settings.profile,
        exit_code=report.exit_code,
        subjects=[_subject(subject) for subject in report.subjects],
        results=[asdict(result) for result in report.results],
        stale_known=report.stale,
    )


def control_json(laws: Control | None, tests: Trials | None, exit_code: int) -> str:
    fields: dict[str, Any] = {"exit_code": exit_code, "results": [], "tests": []}
    if tests:
        fields |= trials_json(tests)
    if laws:
        fields |= {"seed": laws.settings.seed, "profile": laws.settings.profile}
        fields |= {"old": _subject(laws.old), "new": _subject(laws.new)}
        fields["results"] = [
            {"law": pair.new.law, "backend": pair.new.backend, "verdict": pair.verdict, **asdict(pair)}
            for pair in laws.comparisons
        ]
    return _dump(**fields)
