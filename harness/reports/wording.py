"""The sentences that the terminal, JUnit and Markdown reports share. All are plain text."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...properties import LAWS
from ..cases import case_lines
from ..commands.check import Report, Subject
from ..engine.records import Failure, Result
from ..sources.source import Source
from ..sources.trees import Tree

HARD_STATES = ("front removal", "slot reuse", "growth", "split", "refusal")


def printable(text: str) -> str:
    """Subjects' text may hold control characters, which would steer a terminal or spoil XML."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def status_of(result: Result) -> str:
    return "broken (known)" if result.known else result.status


def provenance(origin: Source | Tree) -> str:
    facts = {"version": origin.version, "commit": origin.commit, "wheel SHA-256": origin.sha256}
    return ", ".join(f"{name} {value}" for name, value in facts.items() if value)


def subject_lines(subject: Subject) -> list[str]:
    source = subject.source
    ran = [name for name, reason in subject.backends.items() if reason is None]
    lines = [", ".join(filter(None, [source.traits.title, provenance(source)]))]
    if subject.files:
        lines.append(f"{len(subject.files)} files loaded from {source.location}")
    lines.append(f"backends that ran: {', '.join(ran) or 'none'}")
    if "interpreter" in ran:
        lines[-1] += " (interpreter: the Triton kernels, in Triton's interpreter on the CPU)"
    lines += [f"did not run: {name} ({reason})" for name, reason in subject.backends.items() if reason]
    return [*lines, *source.traits.notes]


def failure_lines(failure: Failure, labels: tuple[str, str] = ("expected", "actual")) -> list[str]:
    width = max(map(len, labels)) + 1
    return [
        f"{f'at step {failure.step}, ' if failure.step else ''}{failure.what}",
        f"  {labels[0] + ':':<{width}} {failure.expected}",
        f"  {labels[1] + ':':<{width}} {failure.actual}",
        *(f"  in {frame}" for frame in failure.where),
    ]


def replay_command(result: Result) -> str:
    path = Path(result.case or "")
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return shlex.join(["bystander", "replay", str(shown), result.subject])


def finding_lines(result: Result) -> list[str]:
    """A broken law in full: its sentence, the case, both values, and how to see it again."""
    assert result.failure is not None
    steps = case_lines(result)
    lines = [LAWS[result.law].sentence, *(f"  {line}" for line in steps)]
    if result.failure.step and not any(line.startswith(f"{result.failure.step}. ") for line in steps):
        lines.append("  and then the law's own closing steps")
    lines += failure_lines(result.failure)
    return [*lines, f"replay: {replay_command(result)}"] if result.case else lines


def reached_line(results: Sequence[Result]) -> str | None:
    reached = sum((Counter(result.reached) for result in results), Counter[str]())
    if not any(result.examples for result in results):
        return None
    states = ", ".join(f"{state} {reached[state]}" for state in HARD_STATES if reached[state])
    return f"hard states reached in {sum(result.examples for result in results)} examples: {states or 'none'}"


def tally(words: Iterable[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).most_common())


def errors(results: Sequence[Result]) -> list[str]:
    """Each cause once, since one that stops a subject from loading stops all its laws."""
    laws: dict[str, list[str]] = {}
    for result in results:
        if result.status == "error":
            laws.setdefault(result.note or "", []).append(result.law)
    return [f"{note} ({ids[0] if len(ids) == 1 else f'{len(ids)} laws'})" for note, ids in laws.items()]


def summary(report: Report) -> str:
    counts, settings = tally(map(status_of, report.results)), report.settings
    verdict = ("passed", "failed", "could not run")[report.exit_code]
    if report.exit_code == 2 and not errors(report.results):
        verdict = "no law ran"
    return f"{verdict}: {counts}" + (f" (seed {settings.seed}, profile {settings.profile})" * settings.search)


def verdict_of(results: Sequence[Result]) -> str:
    """One law on one subject. Backends are named only where they disagree."""
    statuses = {status_of(result) for result in results}
    return (
        statuses.pop() if len(statuses) == 1 else ", ".join(f"{r.backend}: {status_of(r)}" for r in results)
    )


def findings(results: Sequence[Result]) -> list[Result]:
    """The broken results, one for each subject and law. The other backends' cases are in the JSON report."""
    first: dict[tuple[str, str], Result] = {}
    for result in sorted((r for r in results if r.status == "broken"), key=lambda result: result.known):
        first.setdefault((result.subject, result.law), result)
    return list(first.values())
