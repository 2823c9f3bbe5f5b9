"""`replay`: one saved case."""

from glob import escape

from ..cases import SavedCase
from ..engine.records import Settings
from ..engine.workers import RunJobs
from ..errors import CannotRun
from ..subjects import Subject
from .check import Report, check
from .planning import Selection, examine


def replay(
    saved: SavedCase, subject: Subject, hang_seconds: float | None, run: RunJobs, base: Subject | None = None
) -> Report:
    if not any(saved.is_for(law.law, law.target) for law in examine(subject).contents.laws):
        target = f" for the target {saved.target!r}" if saved.target else ""
        raise CannotRun(
            f"{saved.path}: there is no law {saved.law!r}{target} on {subject.name}. "
            "If a gate declares it, pass --gate"
        )
    selection = Selection([escape(saved.law)], [escape(saved.target)] if saved.target else ())
    settings = Settings(seed=0, hang_seconds=hang_seconds, examples=0)
    report = check([subject], selection, settings, run, base=base, corpus=[saved], cases=None)
    # Asked to show a case, replay shows it, whether or not its law is known to be broken.
    for result in report.results:
        for each in result.counterexamples:
            each.known = None
    if saved.subject not in (None, subject.name):
        report.warnings.append(f"this case was found on {saved.subject}, and is replayed on {subject.name}")
    return report
