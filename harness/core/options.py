"""The options that several commands share."""

import random
from collections.abc import Sequence
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from .engine.hosts import host_of, start_early
from .engine.records import Job, Result, Settings
from .engine.workers import RunJobs, run_jobs, start_workers
from .reports.console import notify, progress
from .subjects import Wanted


class ProfileName(StrEnum):
    quick = "quick"
    ci = "ci"
    deep = "deep"


Gates = Annotated[
    list[str] | None,
    typer.Option("--gate", metavar="FILE", help="Check what this file declares. Repeatable."),
]
WithDeps = Annotated[
    bool,
    typer.Option("--with-deps", help="Give each subject the dependencies that it declares, and no others."),
]
With = Annotated[
    list[str] | None,
    typer.Option("--with", metavar="PACKAGE", help="Give each subject this too. Repeatable."),
]
Laws = Annotated[list[str] | None, typer.Option("--law", metavar="GLOB", help="Only these laws. Repeatable.")]
Targets = Annotated[
    list[str] | None, typer.Option("--target", metavar="GLOB", help="Only these targets. Repeatable.")
]
Backends = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only these backends. Repeatable.")]
Profile = Annotated[ProfileName, typer.Option(help="How many examples each law gets.")]
Seed = Annotated[int | None, typer.Option(help="Random unless given, and always printed.")]
Count = Annotated[str, typer.Option("-n", metavar="N|auto", help="How many laws run at once.")]
Tx = Annotated[list[str] | None, typer.Option(metavar="SPEC", help="A worker as xdist names it. Repeatable.")]
Vocab = Annotated[
    list[int] | None, typer.Option(min=1, help="Draw cases with this vocabulary size. Repeatable.")
]
Timeout = Annotated[
    float | None, typer.Option(min=0.01, metavar="SECONDS", help="When a step or test counts as hung.")
]
Known = Annotated[Path | None, typer.Option(metavar="FILE", help="Laws that are known to be broken.")]
Corpus = Annotated[
    Path | None, typer.Option(metavar="FOLDER", help="Cases to run first [default: bystander-corpus].")
]
Cases = Annotated[Path, typer.Option(metavar="FOLDER", help="Where shrunk cases are saved.")]
Json = Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Write a JSON report.")]


def settings_from(
    seed: int | None, profile: ProfileName, vocab: list[int] | None = None, timeout: float | None = None
) -> Settings:
    return Settings(
        random.randrange(10**6) if seed is None else seed, profile.value, tuple(vocab or ()), timeout
    )


def wanted_from(with_deps: bool, packages: list[str] | None) -> Wanted:
    return Wanted(with_deps, tuple(packages or ()))


def runner_from(count: str, tx: list[str] | None, cleanup: ExitStack) -> RunJobs:
    start_early()
    workers = start_workers(count, tx or (), cleanup)

    notices: set[str] = set()

    def run(jobs: Sequence[Job]) -> list[Result]:
        for subject in dict.fromkeys(job.side.subject for job in jobs):
            notice = host_of(subject).contents.reloading_notice
            if notice and notice not in notices:
                notices.add(notice)
                notify(notice)
        with progress(len(jobs)) as advance:
            return run_jobs(jobs, workers, advance)

    return run
