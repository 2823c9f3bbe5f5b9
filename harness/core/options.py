"""The options that several commands share."""

import random
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ...properties.scope import Scope
from .engine.records import Settings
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
Base = Annotated[
    str | None, typer.Option(metavar="SUBJECT", help="Fail only on what this subject does not break too.")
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
Examples = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="How many examples each law gets, in place of its profile's."),
]
Budget = Annotated[
    float | None,
    typer.Option(min=0.01, metavar="SECONDS", help="Share this much time among all laws, and then stop."),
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
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a JUnit report.")]
Markdown = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a Markdown summary.")]


def settings_from(
    seed: int | None,
    profile: ProfileName,
    scope: Scope = Scope(),  # noqa: B008 (it is frozen)
    timeout: float | None = None,
    examples: int | None = None,
) -> Settings:
    return Settings(
        random.randrange(10**6) if seed is None else seed, profile.value, scope, timeout, examples
    )


def wanted_from(with_deps: bool, packages: list[str] | None) -> Wanted:
    return Wanted(with_deps, tuple(packages or ()))
