"""A broken law in full, in lines that fit a screen: its case, both values, and how to see it again."""

import shlex
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ....properties.kit.finding import Finding
from ..engine.records import Counterexample, Result
from .causes import cause_lines
from .wording import count, printable

# A report indents these lines by two.
_MAX_WIDTH = 118
_MAX_LINES_OF_ONE = 4
_FIRST_STEPS, _LAST_STEPS = 8, 16
_MAX_SHOWN_CASES, _MAX_NAMED_OUTPUTS = 3, 12


def fitted(lines: Iterable[str]) -> list[str]:
    found = []
    for line in (part for text in lines for part in printable(text).split("\n")):
        if len(line) <= _MAX_WIDTH:
            found.append(line)
            continue
        indent = " " * (len(line) - len(line.lstrip()) + 4)
        found += textwrap.wrap(
            line,
            _MAX_WIDTH,
            subsequent_indent=indent[:24],
            max_lines=_MAX_LINES_OF_ONE,
            placeholder=" ...",
            break_on_hyphens=False,
        )
    return found


def _from_here(path: str) -> str:
    relative = str(Path(path).relative_to(Path.cwd())) if Path(path).is_relative_to(Path.cwd()) else path
    return f"./{relative}" if relative.startswith("-") else relative


def _replay_lines(result: Result, found: Counterexample) -> list[str]:
    """A long command goes on in the next line, as a shell allows."""
    job, lines = result.job, ["replay: bystander replay"]
    arguments = [[_from_here(found.path or "")], [result.subject]]
    if job.side.subject.kind == "gate":
        arguments += [["--gate", _from_here(gate)] for gate in job.side.subject.gates]
    if flags := job.side.subject.asked.flags():
        arguments.append(flags)
    if job.base and found.finding.refusal:
        arguments.append(["--base", job.base.subject.name])
    if job.settings.hang_seconds:
        arguments.append(["--timeout", f"{job.settings.hang_seconds:g}"])
    for text in map(shlex.join, arguments):
        if len(f"{lines[-1]} {text} \\") > _MAX_WIDTH:
            lines[-1:] = [f"{lines[-1]} \\", " "]
        lines[-1] += f" {text}"
    return lines


def value_lines(finding: Finding, labels: tuple[str, str] = ("expected", "actual")) -> list[str]:
    width = max(map(len, labels)) + 1
    return [
        f"at step {finding.step}, {finding.what}" if finding.step else finding.what,
        *(f"  {line}" for line in finding.detail),
        f"  {labels[0] + ':':<{width}} {finding.expected}",
        f"  {labels[1] + ':':<{width}} {finding.actual}",
        *(f"  in {_from_here(frame)}" for frame in finding.where),
    ]


def _steps_that_matter(lines: Sequence[str], step: int) -> list[str]:
    """Of a case that was not shrunk: its first lines, and those that lead to the step that failed."""
    if len(lines) <= _FIRST_STEPS + _LAST_STEPS + 2:
        return list(lines)
    end = next((index + 1 for index, line in enumerate(lines) if line.startswith(f"{step}. ")), len(lines))
    end = max(end, _FIRST_STEPS + _LAST_STEPS)

    def skipped(number: int) -> list[str]:
        return [f"... and {count(number, 'more line')} in the case file"] if number else []

    between = skipped(end - _LAST_STEPS - _FIRST_STEPS)
    return [*lines[:_FIRST_STEPS], *between, *lines[end - _LAST_STEPS : end], *skipped(len(lines) - end)]


def case_lines(found: Counterexample) -> list[str]:
    step, case = found.finding.step, found.case
    lines = [f"  {line}" for line in _steps_that_matter(case.lines, step)]
    if step and not any(line.startswith(f"{step}. ") for line in case.lines):
        lines.append("  and then the law's own closing steps")
    if case.before:
        earlier = count(len(case.before), "earlier case")
        lines.append(
            f"It fails only after {earlier} in the same process: something keeps state between them."
        )
    if found.unstable:
        lines.append("It did not fail again in a fresh process, so its replay may pass.")
    return lines


def _named(found: Counterexample) -> str:
    mark = " (inherited)" if found.inherited else " (known)" if found.known else ""
    return (found.finding.output or "the whole call") + mark


def repeated_lines(result: Result, found: Counterexample, first: Result) -> list[str]:
    """For an exception that was shown in full under `first`."""
    lines = fitted([found.finding.actual, f"It is raised at the same line as under {first.label}."])
    return [*lines, *_replay_lines(result, found)]


def finding_lines(result: Result) -> list[str]:
    """Outputs that broke on one case are shown by the first of them."""
    every, shown = result.counterexamples, dict[str, Counterexample]()
    for found in [each for each in every if each.fails] or filter(None, [result.gravest]):
        shown.setdefault(found.case.case, found)
    lines = []
    if result.label == result.law:
        lines.append(f"target: {result.target}")
    if result.job.declared.sentence:
        lines.append(result.job.declared.sentence)
    if len(every) > 1:
        more = f", and {len(every) - _MAX_NAMED_OUTPUTS} more" if len(every) > _MAX_NAMED_OUTPUTS else ""
        lines.append(f"broken outputs: {', '.join(map(_named, every[:_MAX_NAMED_OUTPUTS]))}{more}")
    lines = fitted(lines)
    for found in list(shown.values())[:_MAX_SHOWN_CASES]:
        cause = found.finding.cause
        finding = replace(found.finding, where=()) if cause else found.finding
        lines += fitted([*case_lines(found), *value_lines(finding)])
        if cause:
            lines += fitted(cause_lines(cause, result.job.side.subject))
        if found.path:
            lines += _replay_lines(result, found)
    return lines
