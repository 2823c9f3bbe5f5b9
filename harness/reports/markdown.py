"""Markdown for a pull request's summary."""

import re
from collections.abc import Sequence

from ..commands.check import Report
from . import wording
from .wording import printable


def _text(text: str) -> str:
    """Entities, not backslashes: they also keep @names, links and table bars from taking effect."""
    return re.sub(
        r"[\\`*_\[\]<>|~&#!$@]|(?<=\w):(?=/)", lambda match: f"&#{ord(match[0])};", printable(text)
    ).replace("\n", " ")


def _block(lines: Sequence[str]) -> str:
    text = printable("\n".join(lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _table(report: Report) -> str:
    """A row for each law and a column for each subject. Backends are named only where they disagree."""
    names = [subject.source.name for subject in report.subjects]
    rows = [["Law", *map(_text, names)], ["---"] * (1 + len(names))]
    for law in dict.fromkeys(result.law for result in report.results):
        cells = [
            wording.verdict_of([r for r in report.results if (r.law, r.subject) == (law, name)])
            for name in names
        ]
        rows.append([f"`{law}`", *(f"**{cell}**" if cell in ("broken", "error") else cell for cell in cells)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def check_markdown(report: Report) -> str:
    parts = [f"## bystander {_text(wording.summary(report))}", _table(report)]
    parts += [f"- **{_text(problem)}**" for problem in (*report.stale, *wording.errors(report.results))]
    for result in wording.findings(report.results):
        title = f"{result.law} is {wording.status_of(result)} on {result.subject} ({result.backend})"
        details = _block(wording.finding_lines(result))
        parts.append(f"<details><summary>{_text(title)}</summary>\n\n{details}\n\n</details>")
    for subject in report.subjects:
        own = [result for result in report.results if result.subject == subject.source.name]
        lines = filter(None, [*wording.subject_lines(subject), wording.reached_line(own)])
        parts += [f"### {_text(subject.source.name)}", "\n".join(f"- {_text(line)}" for line in lines)]
    return "\n\n".join(parts) + "\n"
