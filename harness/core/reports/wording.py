"""The sentences that the terminal, JUnit and Markdown reports share. All are plain text."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..commands.check import Report
from ..commands.planning import Examined
from ..engine.records import Result
from ..sources.trees import Tree
from ..subjects import Subject

_NOT_COMPARED = "not compared"
# GitHub obeys `::` after any indent. It, Azure and TeamCity obey `##[` or `##name[` anywhere in a line.
_CI_COMMAND = re.compile(r"^ *::|##(?=\w*\[)", re.MULTILINE)


def defused(text: str) -> str:
    """With a backslash in whatever a CI system would take for a command."""
    return _CI_COMMAND.sub(lambda match: f"{match[0][:-1]}\\{match[0][-1]}", text)


def printable(text: str) -> str:
    """Subjects' text may hold control characters, which would steer a terminal or spoil XML."""
    shown = (c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)
    return defused("".join(shown))


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number:,} {noun}s"


def status_of(result: Result) -> str:
    if result.status == "error":
        return "not run" if result.obstacle == "time" else "error"
    if result.inherited:
        return "broken (inherited)"
    if result.known:
        return "broken (known)"
    if result.unstable:
        return "broken (unstable)" if result.status == "broken" else "unstable"
    return result.status


def status_of_finding(result: Result) -> str:
    """An error that ends a search leaves its earlier findings as they were."""
    return status_of(replace(result, status="broken") if result.status == "error" else result)


def verdict_of(results: Sequence[Result]) -> str:
    """One law on one subject. Backends are named only where they disagree."""
    statuses = {status_of(result) for result in results}
    if len(statuses) == 1:
        return statuses.pop()
    return ", ".join(f"{result.backend}: {status_of(result)}" for result in results)


def by_law(results: Iterable[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.label, []).append(result)
    return groups


def caveats(results: Sequence[Result]) -> list[str]:
    """All that was skipped, rewritten or refused for one law on any backend, and its largest sizes."""
    lines = [result.note for result in results if result.note and result.status != "error"]
    if discarded := sum(result.discarded for result in results):
        lines.append(f"{count(discarded, 'case')} discarded")
    if rewritten := sum(result.rewritten for result in results):
        lines.append(f"{count(rewritten, 'case')} rewritten")
    if largest := _sizes(results):
        lines.append(
            f"up to {' and '.join(count(size, unit.removesuffix('s')) for unit, size in largest.items())}"
        )
    lines += [f"it takes at most {count(result.limit, 'token')}" for result in results if result.limit]
    for state, times in _reached(results).items():
        if state.startswith(_NOT_COMPARED):
            lines.append(f"{state}, in {count(times, 'case')}")
    for result in results:
        lines += [f"{steps} left out, since {law} is broken" for steps, law in result.left_out.items()]
        if result.base_note and result.fails:
            lines.append(f"counts as new, since the base cannot run it: {result.base_note}")
    return list(dict.fromkeys(lines))


def _sizes(results: Sequence[Result]) -> dict[str, int]:
    """The largest that every backend compared."""
    sizes = [result.largest for result in results if result.largest]
    return {unit: min(own[unit] for own in sizes) for unit in (sizes[0] if sizes else ())}


def _reached(results: Sequence[Result]) -> Counter[str]:
    return sum((Counter(result.reached) for result in results), Counter[str]())


def reached_line(results: Sequence[Result]) -> str | None:
    reached = sorted(_reached(results).items(), key=lambda item: (-item[1], item[0]))
    states = ", ".join(
        f"{state} ({times})" for state, times in reached if not state.startswith(_NOT_COMPARED)
    )
    examples = count(sum(result.examples + result.large_examples for result in results), "example")
    return f"hard states reached in {examples}: {states}" if states else None


def provenance(origin: Subject | Tree) -> str:
    facts = {"version": origin.version, "commit": origin.commit, "wheel SHA-256": origin.sha256}
    return ", ".join(f"{name} {value}" for name, value in facts.items() if value)


def subject_lines(examined: Examined) -> list[str]:
    subject, footprint = examined.subject, examined.footprint
    ran = [name for name, reason in examined.backends.items() if reason is None]
    lines = [", ".join(filter(None, [examined.contents.title, provenance(subject)]))]
    if footprint.files:
        lines.append(f"{count(len(footprint.files), 'file')} loaded from {subject.location}")
    else:
        lines += [
            f"no file loaded from {subject.location}: the code under test is in the gate, or installed",
            "to see the lines of an installed package, name its release as the subject: PROJECT==VERSION",
        ]
    if environment := subject.environment:
        lines.append(f"packages of its own: {', '.join(environment.packages) or 'none'}")
        lines += [f"it declares, and did not get: {requirement}" for requirement in environment.unmet]
    if footprint.stand_ins:
        lines.append(f"stood in for: {', '.join(sorted(footprint.stand_ins))}")
    if footprint.assumed:
        lines.append(f"assumed of stand-ins: {', '.join(sorted(footprint.assumed))}")
    if footprint.skipped_inits:
        lines.append(f"skipped __init__.py of: {', '.join(sorted(footprint.skipped_inits))}")
    if footprint.packages:
        lines.append(f"real packages that it used: {', '.join(sorted(footprint.packages))}")
    lines.append(f"backends that ran: {', '.join(ran) or 'none'}")
    if "interpreter" in ran:
        lines[-1] += " (interpreter: the Triton kernels, in Triton's interpreter on the CPU)"
    lines += [f"did not run: {name} ({reason})" for name, reason in examined.backends.items() if reason]
    lines += [*examined.contents.notes, examined.contents.reloading_notice or ""]
    return [line for line in lines if line]


def finding_title(result: Result) -> str:
    return f"{result.label} is {status_of_finding(result)} on {result.subject} ({result.backend})"


def findings(results: Sequence[Result]) -> list[Result]:
    """One for each subject and law, the gravest. The other backends' cases are in the JSON report."""
    first: dict[tuple[str, str], Result] = {}
    for result in sorted((r for r in results if r.failure), key=lambda result: not result.fails):
        first.setdefault((result.subject, result.label), result)
    return list(first.values())


def tally(words: Iterable[str]) -> str:
    return ", ".join(f"{times} {word}" for word, times in Counter(words).most_common())


def errors(results: Sequence[Result]) -> list[str]:
    """Each cause once, since one that stops a target from opening stops all its laws."""
    laws: dict[str, dict[str, None]] = {}
    for result in results:
        if result.status == "error":
            laws.setdefault(result.note or "", {})[result.label] = None
    return [
        f"{note} ({next(iter(ids)) if len(ids) == 1 else f'{len(ids)} laws'})" for note, ids in laws.items()
    ]


def problems(report: Report) -> list[str]:
    return [*report.stale, *errors(report.results), *report.not_run]


def summary(report: Report) -> str:
    verdict, settings = ("passed", "failed", "could not run")[report.exit_code], report.settings
    facts = [] if settings.examples == 0 else [f"seed {settings.seed}", f"profile {settings.profile}"]
    if settings.examples:
        facts.append(count(settings.examples, "example"))
    if report.base:
        facts.append(f"base {report.base.name}")
    counts = tally(map(status_of, report.results)) or "nothing ran"
    return f"{verdict}: {counts} ({', '.join(facts)})" if facts else f"{verdict}: {counts}"
