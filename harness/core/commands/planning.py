"""Which jobs a command runs: what the gates declare, cut down to what was asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..cases import SavedCase
from ..engine.hosts import host_of
from ..engine.records import Contents, Declared, Footprint, Job, Result, Settings, Side
from ..errors import CannotRun, did_you_mean
from ..known import matches
from ..subjects import Subject


@dataclass
class Examined:
    """A subject, with what a run has learned about it."""

    subject: Subject
    contents: Contents
    footprint: Footprint = field(default_factory=Footprint)
    backends: dict[str, str | None] = field(default_factory=dict)
    """For each backend, None if it ran, or why it did not."""

    def learn(self, results: Sequence[Result]) -> None:
        for result in results:
            self.footprint.update(result.footprint)
            if result.obstacle == "machine":
                self.backends.setdefault(result.backend, result.note)
            elif result.ran:
                self.backends[result.backend] = None

    def not_imported(self, *, compared: bool = False) -> list[str]:
        """A gate that holds all of its code may run on a plain folder, but it cannot compare two."""
        if self.footprint.files or (self.subject.plain_folder and not compared):
            return []
        return [f"the gate imported no file of {self.subject.name}, so that was not checked"]

    def doubts(self) -> list[str]:
        doubt = self.footprint.doubt(self.subject)
        return [doubt] if doubt else []

    def side_for(self, declared: Declared, backend: str) -> Side | None:
        """Where this subject runs another's law: on the backend of that name, or else on its first."""
        for own in (*self.contents.laws, *self.contents.snapshots):
            if own.key == declared.key:
                if backend in own.backends:
                    return Side(self.subject, backend)
                if backend == declared.backends[0] and not set(own.backends) & set(declared.backends):
                    return Side(self.subject, own.backends[0])
        return None


def examine(subject: Subject) -> Examined:
    """Load the subject's gates."""
    contents = host_of(subject).contents
    examined = Examined(subject, contents)
    examined.footprint.update(contents.footprint)
    return examined


def unloaded(subject: Subject) -> Examined:
    """For a subject whose gates do not load, and so declare nothing."""
    return Examined(subject, Contents("", [], [], [], [], [], frozenset(), Footprint()))


@dataclass(frozen=True)
class Selection:
    """The globs of `--law` and `--target`, and the names of `--backend`. An empty one selects all."""

    laws: Sequence[str] = ()
    targets: Sequence[str] = ()
    backends: Sequence[str] = ()

    def includes(self, declared: Declared) -> bool:
        pairs = ((declared.law, self.laws), (declared.target, self.targets))
        return all(not globs or any(matches(name, glob) for glob in globs) for name, globs in pairs)

    def backends_of(self, declared: Declared) -> list[str]:
        return [name for name in declared.backends if not self.backends or name in self.backends]

    def validate(self, declared: Sequence[Declared]) -> None:
        for what, globs, names in (
            ("law", self.laws, {each.law for each in declared}),
            ("target", self.targets, {each.target for each in declared}),
        ):
            for glob in globs:
                if not any(matches(name, glob) for name in names):
                    advice = did_you_mean(glob, names, "`bystander laws` lists those that the gate declares.")
                    raise CannotRun(f"no {what} matches {glob!r}. {advice}")
        backends = sorted({name for each in declared for name in each.backends})
        for name in self.backends:
            if name not in backends:
                raise CannotRun(f"there is no backend {name!r}, only {', '.join(backends)}")

    def not_run(self, results: Sequence[Result]) -> list[str]:
        """What was asked for by name and did not run, and each search that was stopped after a finding."""
        stopped = (result for result in results if result.obstacle == "time" and result.ran)
        problems = [f"{result.label} was not searched to its end: {result.note}" for result in stopped]
        for flag, values, field_name in (
            ("--law", self.laws, "law"),
            ("--target", self.targets, "target"),
            ("--backend", self.backends, "backend"),
        ):
            for value in values:
                named = [result for result in results if matches(getattr(result, field_name), value)]
                if not any(result.status != "unsupported" for result in named):
                    reason = named[0].note if named else "the other options leave nothing of it"
                    problems.append(f"nothing ran for {flag} {value}: {reason}")
        return problems


def plan_jobs(
    examined: Examined,
    selection: Selection,
    settings: Settings,
    corpus: Sequence[SavedCase] = (),
    base: Examined | None = None,
) -> list[Job]:
    jobs, name = [], examined.subject.name
    for declared in filter(selection.includes, examined.contents.laws):
        for backend in selection.backends_of(declared):
            saved = [case for case in corpus if case.is_for(declared.law, declared.target)]
            if settings.examples != 0:
                for entry in examined.contents.known:
                    if entry.case and entry.covers(name, declared.target, declared.law, backend):
                        saved.append(SavedCase(entry.law, entry.case))
            other = base.side_for(declared, backend) if base else None
            jobs.append(Job(Side(examined.subject, backend), declared, settings, tuple(saved), other))
    return jobs
