"""The `bystander` command. It reads arguments and hands over to `commands` and `reports`."""

import os
import random
import signal
import sys
import traceback
from contextlib import ExitStack, suppress
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import psutil
import typer

from .cases import DEFAULT_CASES, read_case, read_corpus
from .commands import bisect as bisecting
from .commands import check as checking
from .commands import control as controlling
from .commands.check import Runner, select_laws
from .commands.control_tests import DEFAULT_TEST_SECONDS, control_tests
from .commands.diff import diff as compare
from .commands.faults import hunt
from .engine.records import Settings
from .engine.session import Workers
from .errors import CannotRun
from .faults.catalogue import FAULTS
from .faults.planting import find_fault
from .files import prepare, write_text
from .known import read_known
from .reports import terminal
from .reports.json_report import check_json, control_json
from .reports.junit import check_junit
from .reports.markdown import check_markdown
from .reports.trials import show_trials
from .reports.wording import printable
from .sources.releases import cache_folder
from .sources.source import resolve
from .subjects.kinds import BACKEND_NAMES

app = typer.Typer(
    help="What takes no part must change nothing: laws for GPU bookkeeping code.\n\n"
    "A SUBJECT is builtin, PROJECT==VERSION, a folder, a wheel, FOLDER@REV, module:factory or fault:NAME.\n\n"
    "Exit 0: all is well. Exit 1: a law is broken, or a control or diff failed. Exit 2: could not run.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class Profile(StrEnum):
    quick = "quick"
    ci = "ci"
    deep = "deep"


Laws = Annotated[list[str] | None, typer.Option("--law", metavar="GLOB", help="Only these laws. Repeatable.")]
Effort = Annotated[Profile, typer.Option(help="How many examples each law gets.")]
Seed = Annotated[int | None, typer.Option(help="Random unless given, and always printed.")]
Count = Annotated[str, typer.Option("-n", metavar="N|auto", help="Worker processes; 0 runs in this one.")]
Tx = Annotated[list[str] | None, typer.Option(metavar="SPEC", help="A worker as xdist names it. Repeatable.")]
Vocab = Annotated[
    list[int] | None, typer.Option(min=1, help="Try the arena at this vocabulary size. Repeatable.")
]
Timeout = Annotated[
    float | None, typer.Option(min=0.01, metavar="SECONDS", help="When a step or test counts as hung.")
]
Corpus = Annotated[
    Path | None, typer.Option(metavar="FOLDER", help="Cases to run first [default: bystander-corpus].")
]
Backends = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only these backends. Repeatable.")]
Cases = Annotated[Path, typer.Option(metavar="FOLDER", help="Where shrunk cases are saved.")]
Json = Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Write a JSON report.")]


def _settings(
    seed: int | None,
    profile: Profile,
    vocab: list[int] | None = None,
    timeout: float | None = None,
    backend: list[str] | None = None,
) -> Settings:
    for name in set(backend or ()) - set(BACKEND_NAMES):
        raise CannotRun(f"there is no backend {name!r}, only {', '.join(BACKEND_NAMES)}")
    seed = random.randrange(10**6) if seed is None else seed
    return Settings(seed, profile.value, tuple(vocab or ()), timeout, tuple(backend or ()))


def _runner(count: str, tx: list[str] | None) -> Runner:
    if count != "auto" and not count.isdecimal():
        raise CannotRun(f"-n takes a number of workers or auto, not {count!r}")
    return partial(
        terminal.run_with_progress, workers=Workers(None if count == "auto" else int(count), tuple(tx or ()))
    )


@app.command()
def check(
    subjects: Annotated[
        list[str] | None, typer.Argument(metavar="[SUBJECT]...", show_default="builtin")
    ] = None,
    law: Laws = None,
    profile: Effort = Profile.ci,
    seed: Seed = None,
    n: Count = "auto",
    known: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Laws that are known to be broken.")
    ] = None,
    json: Json = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a JUnit report.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a Markdown summary.")] = None,
    corpus: Corpus = None,
    cases: Cases = DEFAULT_CASES,
    backend: Backends = None,
    vocab: Vocab = None,
    timeout: Timeout = None,
    tx: Tx = None,
) -> None:
    """Search for cases that break the laws."""
    laws, entries, saved, run = select_laws(law or ()), read_known(known), read_corpus(corpus), _runner(n, tx)
    prepare(json, junit, markdown)
    with ExitStack() as cleanup:
        sources = [resolve(name, cleanup) for name in dict.fromkeys(subjects or ["builtin"])]
        settings = _settings(seed, profile, vocab, timeout, backend)
        report = checking.check(sources, laws, settings, run, corpus=saved, known=entries, cases=cases)
    for path, render in ((json, check_json), (junit, check_junit), (markdown, check_markdown)):
        if path:
            write_text(path, render(report))
    terminal.show_check(report)
    raise typer.Exit(report.exit_code)


@app.command()
def control(
    old: Annotated[str, typer.Option(metavar="SUBJECT", help="The source before the fix.")],
    new: Annotated[str, typer.Option(metavar="SUBJECT", help="The source after it.")],
    law: Laws = None,
    tests: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Your own tests, in place of the laws. Repeatable."),
    ] = None,
    json: Json = None,
    profile: Effort = Profile.ci,
    seed: Seed = None,
    n: Count = "auto",
    corpus: Corpus = None,
    cases: Cases = DEFAULT_CASES,
    backend: Backends = None,
    vocab: Vocab = None,
    timeout: Timeout = None,
    tx: Tx = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The Python that runs your tests [default: this one].")
    ] = None,
    build: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Run in a copy of each source, before your tests.")
    ] = None,
    pytest_arguments: Annotated[list[str] | None, typer.Argument(metavar="[-- PYTEST OPTIONS]")] = None,
) -> None:
    """Prove a fix: something is red on the old source and green on the new, and nothing regresses."""
    laws, run = select_laws(law or ()), _runner(n, tx)
    if not tests and (python or build or pytest_arguments):
        raise CannotRun("--python, --build and arguments for pytest need --tests")
    prepare(json)
    by_laws = by_tests = None
    with ExitStack() as cleanup:
        if law or not tests:
            sources, settings = (
                (resolve(old, cleanup), resolve(new, cleanup)),
                _settings(seed, profile, vocab, timeout, backend),
            )
            by_laws = controlling.control(*sources, laws, settings, run, read_corpus(corpus), cases)
        if tests:
            by_tests = control_tests(
                old,
                new,
                tests,
                timeout or DEFAULT_TEST_SECONDS,
                cleanup,
                python,
                build,
                pytest_arguments or (),
            )
    compared = [*(by_laws.comparisons if by_laws else ()), *(by_tests.trials if by_tests else ())]
    exit_code = controlling.exit_code(item.verdict for item in compared)
    if json:
        write_text(json, control_json(by_laws, by_tests, exit_code))
    if by_tests:
        show_trials(by_tests)
    terminal.show_control(by_laws, by_tests, exit_code)
    raise typer.Exit(exit_code)


@app.command()
def diff(
    first: Annotated[str, typer.Argument(metavar="SUBJECT")],
    second: Annotated[str, typer.Argument(metavar="SUBJECT")],
    profile: Effort = Profile.ci,
    seed: Seed = None,
    backend: Backends = None,
    vocab: Vocab = None,
    timeout: Timeout = None,
) -> None:
    """Compare two subjects byte for byte, on the same all-active mixes and arena histories."""
    with ExitStack() as cleanup:
        found = compare(
            resolve(first, cleanup),
            resolve(second, cleanup),
            _settings(seed, profile, vocab, timeout, backend),
        )
    terminal.show_diff(found)
    raise typer.Exit(found.exit_code)


@app.command()
def replay(
    case: Annotated[Path, typer.Argument(metavar="CASE.json")],
    subject: Annotated[str, typer.Argument(metavar="[SUBJECT]")] = "builtin",
    timeout: Timeout = None,
) -> None:
    """Run one saved case."""
    saved, settings = read_case(case), Settings(seed=0, hang_seconds=timeout, search=False)
    with ExitStack() as cleanup:
        source = resolve(subject, cleanup)
        report = checking.check(
            [source], [saved.law], settings, _runner("0", None), corpus=[saved], cases=None
        )
    # Asked to show a case, replay shows it, whether or not its law is known to be broken.
    report.results = [replace(result, known=False) for result in report.results]
    if saved.subject not in (None, subject):
        terminal.say(f"This case was found on {saved.subject}, and is replayed on {subject}.")
    terminal.show_check(report)
    raise typer.Exit(report.exit_code)


@app.command()
def bisect(
    subjects: Annotated[list[str], typer.Argument(metavar="FOLDER@GOOD..BAD | SUBJECT SUBJECT...")],
    law: Annotated[str, typer.Option(metavar="ID", help="The law to follow.")],
    profile: Effort = Profile.ci,
    seed: Seed = None,
    cases: Cases = DEFAULT_CASES,
    timeout: Timeout = None,
) -> None:
    """Find the first commit or subject at which a law breaks, or at which it is fixed."""
    if len(laws := select_laws([law])) > 1:
        raise CannotRun(f"--law must name one law, and {law!r} matches {len(laws)}")
    settings = _settings(seed, profile, timeout=timeout)
    terminal.say(f"following {laws[0].id} (seed {settings.seed}, profile {settings.profile})")
    found = bisecting.bisect(
        laws[0], subjects, settings, cases, lambda name, news: terminal.say(f"  {name}: {news}")
    )
    terminal.show_bisection(found)


@app.command()
def faults(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", show_default="all")] = None,
    law: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Try these laws, not just the one each fault aims at."),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many seeds, counting up from --seed.")] = 3,
    seed: Seed = None,
    profile: Effort = Profile.ci,
    n: Count = "auto",
    tx: Tx = None,
    list_only: Annotated[bool, typer.Option("--list", help="Describe the faults and run nothing.")] = False,
) -> None:
    """Plant faults in a copy of our own code, and show that the laws catch them."""
    chosen = [find_fault(name.removeprefix("fault:")) for name in names or FAULTS]
    if list_only:
        terminal.table(
            ("fault", "law", "backend", "mistake"), ((f.name, f.law, f.backend, f.mistake) for f in chosen)
        )
        return
    settings = _settings(seed, profile)
    with ExitStack() as cleanup:
        catches = hunt(chosen, select_laws(law) if law else None, settings, seeds, _runner(n, tx), cleanup)
    terminal.show_faults(catches, settings.seed)
    raise typer.Exit(int(any(catch.missed for catch in catches)))


@app.command()
def laws(law: Laws = None) -> None:
    """List the laws."""
    terminal.show_laws(select_laws(law or ()))


def _stop_children() -> None:
    children = psutil.Process().children(recursive=True)
    for child in children:
        with suppress(psutil.Error):
            child.kill()
    psutil.wait_procs(children, timeout=1)


def main() -> None:
    # A cancelled CI job sends SIGTERM, and should clean up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(cache_folder() / "hypothesis"))
    try:
        app(prog_name="bystander")
    except (CannotRun, OSError) as error:
        print(f"bystander: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except Exception:
        # Python's own exit code would be 1, which says that a law is broken.
        traceback.print_exc()
        sys.exit(2)
    finally:
        _stop_children()
