"""The `bystander` command. It reads arguments and hands over to `core.commands` and `core.reports`."""

import math
import signal
import sys
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import psutil
import typer

from ..properties.scope import Scope
from . import table
from .core import options
from .core.cases import DEFAULT_CASES, read_case, read_corpus
from .core.checking import INTERRUPTED, Check
from .core.commands import bisect as bisecting
from .core.commands import control as controlling
from .core.commands import diff as diffing
from .core.commands import mutate as mutating
from .core.commands import replay as replaying
from .core.commands.control_tests import DEFAULT_TEST_SECONDS, control_tests
from .core.commands.faults import hunt
from .core.commands.laws import list_laws
from .core.commands.planning import Selection
from .core.errors import CannotRun, did_you_mean
from .core.files import prepare, write_reports
from .core.job_runner import JobRunner
from .core.known import read_known
from .core.options import ProfileName, settings_from, wanted_from
from .core.reports import console, terminal
from .core.reports.json_report import control_json
from .core.reports.mutation import mutation_json, show_mutation
from .core.reports.wording import printable
from .core.resolving import default_subject, our_version, resolve_all
from .core.sources.trees import warn_if_behind
from .model_command import model

app = typer.Typer(
    help="What takes no part must change nothing: laws for ML systems code.\n\n"
    "A SUBJECT is builtin, PROJECT==VERSION, a folder, a wheel, FOLDER@REV, module:factory or fault:NAME.\n\n"
    "Exit 0: all is well. Exit 1: a law is broken, or a control or diff failed. Exit 2: could not run.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


_DEFAULT_SUBJECT = ". with a gate, or else builtin"

Vocab = Annotated[
    list[int] | None, typer.Option(min=1, help="Draw cases with this vocabulary size. Repeatable.")
]


def _scope(vocab: list[int] | None) -> Scope:
    return Scope(vocab_sizes=tuple(vocab or ()))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"bystander {our_version()}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def check(
    subjects: Annotated[
        list[str] | None, typer.Argument(metavar="[SUBJECT]...", show_default=_DEFAULT_SUBJECT)
    ] = None,
    gate: options.Gates = None,
    with_deps: options.WithDeps = False,
    packages: options.With = None,
    base: options.Base = None,
    law: options.Laws = None,
    target: options.Targets = None,
    profile: options.Profile = ProfileName.ci,
    seed: options.Seed = None,
    n: options.Count = "auto",
    known: options.Known = None,
    json: options.Json = None,
    junit: options.Junit = None,
    markdown: options.Markdown = None,
    corpus: options.Corpus = None,
    cases: options.Cases = DEFAULT_CASES,
    backend: options.Backends = None,
    vocab: Vocab = None,
    timeout: options.Timeout = None,
    tx: options.Tx = None,
    examples: options.Examples = None,
    budget: options.Budget = None,
) -> None:
    """Search for cases that break the laws."""
    asked = Check(
        subjects=list(dict.fromkeys(subjects or [default_subject(gate or ())])),
        gates=gate or (),
        selection=Selection(law or (), target or (), backend or ()),
        settings=settings_from(seed, profile, _scope(vocab), timeout, examples),
        workers=n,
        budget_seconds=budget,
        known=known,
        corpus=corpus,
        cases=cases,
        json=json,
        junit=junit,
        markdown=markdown,
        wanted=wanted_from(with_deps, packages),
        base=base,
        tx=tx,
    )
    raise typer.Exit(asked.run())


app.command()(model)


@app.command()
def control(
    old: Annotated[str, typer.Option(metavar="SUBJECT", help="The source before the fix.")],
    new: Annotated[str, typer.Option(metavar="SUBJECT", help="The source after it.")],
    gate: options.Gates = None,
    with_deps: options.WithDeps = False,
    packages: options.With = None,
    law: options.Laws = None,
    target: options.Targets = None,
    tests: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Your own tests, in place of the laws. Repeatable."),
    ] = None,
    json: options.Json = None,
    profile: options.Profile = ProfileName.ci,
    seed: options.Seed = None,
    n: options.Count = "auto",
    known: options.Known = None,
    corpus: options.Corpus = None,
    cases: options.Cases = DEFAULT_CASES,
    backend: options.Backends = None,
    vocab: Vocab = None,
    timeout: options.Timeout = None,
    tx: options.Tx = None,
    examples: options.Examples = None,
    budget: options.Budget = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The Python that runs your tests [default: this one].")
    ] = None,
    build: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Run in a copy of each source, before your tests.")
    ] = None,
    pytest_arguments: Annotated[list[str] | None, typer.Argument(metavar="[-- PYTEST OPTIONS]")] = None,
) -> None:
    """Prove a fix: something is red on the old source and green on the new, and nothing regresses."""
    if not tests and (python or build or pytest_arguments):
        raise CannotRun("--python, --build and arguments for pytest need --tests")
    if tests and (examples or budget) and not (law or target or gate):
        raise CannotRun("--examples and --budget are for laws, and --tests alone runs none")
    if tests and (with_deps or packages):
        raise CannotRun("--with-deps and --with are for laws. For --tests, name an environment with --python")
    prepare(json)
    by_laws = by_tests = None
    was_stopped = False
    with ExitStack() as cleanup:
        if law or target or gate or not tests:
            entries, saved = read_known(known), read_corpus(corpus)
            run = JobRunner(n, tx, cleanup, budget_seconds=budget, searches=2, reports_when_stopped=True)
            before, after = resolve_all([old, new], cleanup, gate or (), wanted_from(with_deps, packages))
            selection = Selection(law or (), target or (), backend or ())
            settings = settings_from(seed, profile, _scope(vocab), timeout, examples)
            by_laws = controlling.control(
                before, after, selection, settings, run, corpus=saved, known=entries, cases=cases
            )
            was_stopped = run.was_stopped
        if tests and not was_stopped:
            seconds = timeout or DEFAULT_TEST_SECONDS
            by_tests = control_tests(old, new, tests, seconds, cleanup, python, build, pytest_arguments or ())
    compared = [*(by_laws.comparisons if by_laws else ()), *(by_tests.trials if by_tests else ())]
    exit_code = 2 if by_laws and by_laws.not_run else controlling.exit_code(item.verdict for item in compared)
    warnings = [*(by_laws.warnings if by_laws else ()), *warn_if_behind(old, new)]
    terminal.show_control(by_laws, by_tests, exit_code, warnings)
    write_reports([(json, control_json(by_laws, by_tests, exit_code, warnings))])
    raise typer.Exit(INTERRUPTED if was_stopped else exit_code)


@app.command()
def diff(
    first: Annotated[str, typer.Argument(metavar="SUBJECT")],
    second: Annotated[str, typer.Argument(metavar="SUBJECT")],
    gate: options.Gates = None,
    with_deps: options.WithDeps = False,
    packages: options.With = None,
    target: options.Targets = None,
    profile: options.Profile = ProfileName.ci,
    seed: options.Seed = None,
    n: options.Count = "auto",
    backend: options.Backends = None,
    vocab: Vocab = None,
    timeout: options.Timeout = None,
    tx: options.Tx = None,
    examples: options.Examples = None,
    budget: options.Budget = None,
) -> None:
    """Run the same cases on two subjects, and compare the results byte for byte."""
    with ExitStack() as cleanup:
        run = JobRunner(n, tx, cleanup, budget_seconds=budget, reports_when_stopped=True)
        one, other = resolve_all([first, second], cleanup, gate or (), wanted_from(with_deps, packages))
        selection = Selection((), target or (), backend or ())
        found = diffing.diff(
            one, other, selection, settings_from(seed, profile, _scope(vocab), timeout, examples), run
        )
    found.warnings += warn_if_behind(first, second)
    terminal.show_diff(found)
    raise typer.Exit(INTERRUPTED if run.was_stopped else found.exit_code)


@app.command()
def replay(
    case: Annotated[Path, typer.Argument(metavar="CASE.json")],
    subject: Annotated[str | None, typer.Argument(metavar="[SUBJECT]", show_default=_DEFAULT_SUBJECT)] = None,
    gate: options.Gates = None,
    with_deps: options.WithDeps = False,
    packages: options.With = None,
    timeout: options.Timeout = None,
    base: options.Base = None,
) -> None:
    """Run one saved case."""
    saved = read_case(case)
    with ExitStack() as cleanup:
        run = JobRunner("auto", None, cleanup)
        name = default_subject(gate or ()) if subject is None else subject
        names = [name] if base is None else [name, base]
        found, *old = resolve_all(names, cleanup, gate or (), wanted_from(with_deps, packages))
        report = replaying.replay(saved, found, timeout, run, *old)
    terminal.show_check(report, terminal.Findings())
    raise typer.Exit(report.exit_code)


@app.command()
def bisect(
    subjects: Annotated[list[str], typer.Argument(metavar="FOLDER@GOOD..BAD | SUBJECT SUBJECT...")],
    law: Annotated[str, typer.Option(metavar="ID", help="The law to follow.")],
    gate: options.Gates = None,
    with_deps: options.WithDeps = False,
    packages: options.With = None,
    target: options.Targets = None,
    profile: options.Profile = ProfileName.ci,
    seed: options.Seed = None,
    n: options.Count = "auto",
    cases: options.Cases = DEFAULT_CASES,
    backend: options.Backends = None,
    timeout: options.Timeout = None,
    examples: options.Examples = None,
) -> None:
    """Find the first commit or subject at which a law breaks, or at which it is fixed."""
    settings = settings_from(seed, profile, timeout=timeout, examples=examples)
    console.say(f"following {law} (seed {settings.seed}, profile {settings.profile})")
    with ExitStack() as cleanup:
        probe = bisecting.Prober(
            Selection([law], target or (), backend or ()),
            gate or (),
            settings,
            JobRunner(n, None, cleanup),
            lambda name, news: console.say(f"{name}: {news}", indent=2),
            wanted=wanted_from(with_deps, packages),
        )
        terminal.show_bisection(bisecting.bisect(probe, subjects, cases))


@app.command()
def mutate(
    subject: Annotated[str | None, typer.Argument(metavar="[SUBJECT]", show_default=_DEFAULT_SUBJECT)] = None,
    gate: options.Gates = None,
    with_deps: options.WithDeps = False,
    packages: options.With = None,
    law: options.Laws = None,
    target: options.Targets = None,
    min_caught: Annotated[
        float, typer.Option(min=0, max=100, metavar="PERCENT", help="Fail if fewer mistakes are caught.")
    ] = 0,
    json: options.Json = None,
    profile: options.Profile = ProfileName.quick,
    seed: options.Seed = None,
    n: options.Count = "auto",
    backend: options.Backends = None,
    timeout: options.Timeout = None,
    examples: options.Examples = None,
    budget: options.Budget = None,
) -> None:
    """Plant mistakes in the lines that a gate runs, in memory, and show those that no law catches."""
    prepare(json)
    with ExitStack() as cleanup:
        # The laws get half of the budget to show that they hold without a mistake.
        run = JobRunner(n, None, cleanup, budget_seconds=budget, searches=2)
        name = default_subject(gate or ()) if subject is None else subject
        (found,) = resolve_all([name], cleanup, gate or (), wanted_from(with_deps, packages))
        mutation = mutating.mutate(
            found,
            Selection(law or (), target or (), backend or ()),
            settings_from(seed, profile, timeout=timeout, examples=examples),
            run,
            min_caught_percent=min_caught,
            budget_seconds=budget or math.inf,
        )
    show_mutation(mutation)
    write_reports([(json, mutation_json(mutation))])
    raise typer.Exit(INTERRUPTED if mutation.was_stopped else mutation.exit_code)


@app.command()
def faults(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", show_default="all")] = None,
    law: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Try these laws, not just the one each fault aims at."),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many seeds, counting up from --seed.")] = 3,
    seed: options.Seed = None,
    profile: options.Profile = ProfileName.ci,
    n: options.Count = "auto",
    tx: options.Tx = None,
    list_only: Annotated[bool, typer.Option("--list", help="Describe the faults and run nothing.")] = False,
) -> None:
    """Plant faults in a copy of our own code, and show that the laws catch them."""
    chosen = [table.find_fault(name.removeprefix("fault:")) for name in names or table.FAULTS]
    if list_only:
        rows = ((fault.name, fault.law, fault.backend, fault.mistake) for fault in chosen)
        console.table(("fault", "law", "backend", "mistake"), rows)
        return
    settings = settings_from(seed, profile)
    with ExitStack() as cleanup:
        catches = hunt(chosen, law or (), settings, seeds, JobRunner(n, tx, cleanup), cleanup)
    terminal.show_faults(catches, settings.seed)
    raise typer.Exit(int(any(catch.missed for catch in catches)))


@app.command()
def laws(
    subject: Annotated[str | None, typer.Argument(metavar="[SUBJECT]")] = None,
    gate: options.Gates = None,
    with_deps: options.WithDeps = False,
    packages: options.With = None,
    law: options.Laws = None,
    target: options.Targets = None,
) -> None:
    """List the laws that a gate declares. With no gate and no subject, those of every family."""
    selection = Selection(law or (), target or ())
    terminal.show_laws(list_laws(subject, gate or (), selection, wanted_from(with_deps, packages)))


@app.command()
def gates(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the built-in gates, or print one, to copy and edit."""
    known = {gate.name: gate for gate in table.built_in_gates()}
    if name is None:
        console.table(("gate", "for a subject that has"), ((g.name, g.marker) for g in known.values()))
    elif name in known:
        print(known[name].path.read_text("utf-8"), end="")
    else:
        advice = did_you_mean(name, known, f"There are {', '.join(known)}.")
        raise CannotRun(f"there is no built-in gate {name!r}. {advice}")


def _stop_children() -> None:
    children = psutil.Process().children(recursive=True)
    for child in children:
        with suppress(psutil.Error):
            child.kill()
    psutil.wait_procs(children, timeout=1)


def run(arguments: list[str]) -> int:
    """The exit code."""
    try:
        app(arguments, prog_name="bystander")
    except SystemExit as ending:
        return int(ending.code or 0)
    except (CannotRun, OSError) as error:
        print(f"bystander: {printable(str(error))}", file=sys.stderr)
    except Exception:
        traceback.print_exc()  # Python's own exit code would be 1, which says that a law is broken.
    return 2


def main() -> None:
    # A cancelled CI job sends SIGTERM and a closed terminal SIGHUP. Both should clean up as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, signal.default_int_handler)
    try:
        sys.exit(run(sys.argv[1:]))
    finally:
        _stop_children()
