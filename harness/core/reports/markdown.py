"""Markdown for a pull request's summary."""

import re
from collections.abc import Sequence

from ..commands.check import Report
from ..commands.planning import Examined
from . import wording
from .findings import finding_lines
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


def _code(text: str) -> str:
    return f"`{text}`" if re.fullmatch(r"[\w .-]+", text) else _text(text)


def _table(report: Report) -> str:
    """A row for each law and a column for each subject."""
    columns = [wording.by_law(report.results_of(examined)) for examined in report.subjects]
    rows = [["Law", *(_text(examined.subject.name) for examined in report.subjects)]]
    rows.append(["---"] * len(rows[0]))
    for law in wording.by_law(report.results):
        cells = []
        for results in (column.get(law, []) for column in columns):
            cell = _text(wording.verdict_of(results))
            stands_out = any(result.fails or result.status == "error" for result in results)
            cells.append(f"**{cell}**" if stands_out else cell)
        rows.append([_code(law), *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _about(examined: Examined, report: Report) -> str:
    results = report.results_of(examined)
    lines = [*wording.subject_lines(examined), *filter(None, [wording.reached_line(results)])]
    for law, own in wording.by_law(results).items():
        if caveats := wording.caveats(own):
            lines.append(f"{law}: {'; '.join(caveats)}")
    return "\n".join(f"- {_text(line)}" for line in lines)


def check_markdown(report: Report) -> str:
    parts = [f"## bystander {_text(wording.summary(report))}", _table(report)]
    parts += [f"- **{_text(problem)}**" for problem in wording.problems(report)]
    parts += [f"- warning: {_text(warning)}" for warning in report.warnings]
    for result in wording.findings(report.results):
        title, details = _text(wording.finding_title(result)), _block(finding_lines(result))
        parts.append(f"<details><summary>{title}</summary>\n\n{details}\n\n</details>")
    for examined in report.subjects:
        parts += [f"### {_text(examined.subject.name)}", _about(examined, report)]
    return "\n\n".join(parts) + "\n"
