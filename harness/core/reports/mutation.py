"""What `mutate` prints, and its JSON report."""

from typing import Any

from ..commands.mutate import Fate, Mutation, Planted
from ..mutants import Mutant
from ..subjects import Subject
from . import wording
from .console import say
from .json_report import dump, subject_json


def _place(mutant: Mutant, subject: Subject) -> str:
    return f"{subject.short_path(mutant.file)}:{mutant.line}"


def _show_missed(mutation: Mutation) -> None:
    subject, missed = mutation.examined.subject, [each.mutant for each in mutation.with_fate(Fate.MISSED)]
    if missed:
        say("", "No law caught these mistakes. Some may be harmless:", style="bold")
    for mutant in missed:
        say(_place(mutant, subject), indent=2)
        say(f"- {mutant.before}", style="red", indent=4)
        say(f"+ {mutant.after}", style="green", indent=4)
    if mutation.not_reached:
        say("", "The gate calls these lines' functions, but never runs the lines:", style="bold")
        say(*dict.fromkeys(f"{_place(m, subject)}  {m.before}" for m in mutation.not_reached), indent=2)


def _summary(mutation: Mutation) -> str:
    caught, total = len(mutation.with_fate(Fate.CAUGHT)), wording.count(len(mutation.counted), "mistake")
    share = f"{int(mutation.caught_percent)}%"
    if undecided := mutation.with_fate(Fate.UNDECIDED):
        share = f"at least {share}: {len(undecided)} not tried to the end"
    line = (
        f"{caught} of {total} caught ({share})" if caught or undecided else f"nothing was caught, of {total}"
    )
    if mutation.exit_code == 1:
        line += f", which is below --min-caught {mutation.min_caught_percent:g}"
    return f"{line} (seed {mutation.settings.seed}, profile {mutation.settings.profile})"


def show_mutation(mutation: Mutation) -> None:
    _show_missed(mutation)
    say("", mutation.examined.subject.name, style="bold")
    say(*wording.subject_lines(mutation.examined), indent=2)
    statuses = [wording.status_of(result) for result in mutation.unchanged if result.obstacle != "machine"]
    say(f"with no mistake: {wording.tally(statuses)}. Only the laws that held were used", indent=2)
    say(*(f"warning: {error}" for error in wording.errors(mutation.unchanged)), style="yellow")
    if failing := mutation.with_fate(Fate.RAISES):
        say(f"not counted: {wording.count(len(failing), 'mistake')} that {Fate.RAISES}")
    if reason := mutation.why_nothing_was_planted:
        say(f"could not run: {reason}", style="bold red")
    else:
        is_complete = mutation.caught_percent == 100
        say(
            _summary(mutation),
            style="bold red" if mutation.exit_code else "bold green" if is_complete else "bold",
        )


def mutation_json(mutation: Mutation) -> str:
    def entry(mutant: Mutant) -> dict[str, Any]:
        fields = {name: getattr(mutant, name) for name in ("line", "kind", "before", "after")}
        return {"file": mutation.examined.subject.short_path(mutant.file), **fields}

    def tried(planted: Planted) -> dict[str, Any]:
        result = planted.caught_by
        return {
            **entry(planted.mutant),
            "caught_by": [result.law] if result else [],
            "target": result.target if result else None,
        }

    return dump(
        seed=mutation.settings.seed,
        profile=mutation.settings.profile,
        exit_code=mutation.exit_code,
        subject=subject_json(mutation.examined),
        mutants=[tried(each) for each in mutation.with_fate(Fate.CAUGHT, Fate.MISSED)],
        failing=[{**entry(each.mutant), "note": each.note} for each in mutation.with_fate(Fate.RAISES)],
        undecided=[entry(each.mutant) for each in mutation.with_fate(Fate.UNDECIDED)],
        not_reached=[entry(each) for each in mutation.not_reached],
        unused_laws=[result.label for result in mutation.unchanged if result.status in ("broken", "error")],
    )
