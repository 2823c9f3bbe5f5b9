"""A finding's cause: as lines of a report, as JSON, and as an annotation on GitHub Actions."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ....properties.kit.finding import Cause, Line
from ..engine.records import Result
from ..subjects import Subject
from .wording import printable

_MAX_SHOWN_CALLERS = 6


def _place(line: Line, subject: Subject) -> str:
    return f"{subject.short_path(line.file)}:{line.number}, in {line.function}"


def cause_lines(cause: Cause, subject: Subject) -> list[str]:
    *callers, line = cause.stack
    module = f" of the module {cause.module}" if cause.module else ""
    lines = [f"{'cause' if cause.sure else 'cause, as a guess'}: {_place(line, subject)}{module}"]
    lines += [f"  {text}" for text in (cause.source, cause.how) if text]
    lines += [f"  called from {_place(each, subject)}" for each in callers[::-1][:_MAX_SHOWN_CALLERS]]
    return lines + [f"  see also {_place(each, subject)}: {why}" for each, why in cause.related]


def cause_json(cause: Cause | None, subject: Subject) -> dict[str, Any] | None:
    def place(line: Line) -> dict[str, Any]:
        return {"file": subject.short_path(line.file), "line": line.number, "function": line.function}

    if cause is None:
        return None
    return {
        **place(cause.stack[-1]),
        **{name: getattr(cause, name) for name in ("sure", "source", "how", "module")},
        "stack": list(map(place, cause.stack)),
        "related": [{**place(line), "why": why} for line, why in cause.related],
    }


def _escaped(text: str, marks: str = "%") -> str:
    return "".join(f"%{ord(c):02X}" if c in f"{marks}\n" else c for c in printable(text))


def annotations(results: Sequence[Result]) -> Iterator[str]:
    """One for each line of the checked repository that is the sure cause of a finding that fails the run."""
    workspace, seen = os.environ.get("GITHUB_WORKSPACE"), set()
    if os.environ.get("GITHUB_ACTIONS") != "true" or not workspace:
        return
    for result in results:
        subject = result.job.side.subject
        for finding in (each.finding for each in result.counterexamples if each.fails):
            if not (cause := finding.cause) or not cause.sure or (line := cause.stack[-1]) in seen:
                continue
            file, root = Path(line.file), Path(workspace).resolve()
            if subject.plain_folder and subject.owns(line.file) and file.is_relative_to(root):
                seen.add(line)
                name, title = (_escaped(text, "%:,") for text in (str(file.relative_to(root)), result.label))
                message = _escaped(f"{result.job.declared.sentence} Here, {cause.how}.".strip())
                yield f"::error file={name},line={line.number},title={title} is broken::{message}"
