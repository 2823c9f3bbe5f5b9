"""JSON reports. Fields may be added within a format; none is removed or changes its meaning."""

import json
from collections.abc import Sequence
from typing import Any

from ....properties.kit.finding import Finding
from ..commands.check import Report
from ..commands.control import Control
from ..commands.control_tests import Trials
from ..commands.planning import Examined
from ..engine.records import Counterexample, Result
from ..subjects import Environment, Subject
from .causes import cause_json
from .trials import trials_json

FORMAT = 1
_SUBJECT_FIELDS = ("name", "kind", "location", "version", "commit", "sha256", "gates")
_RESULT_FIELDS = (
    *("subject", "target", "law", "backend", "status", "examples", "seconds", "known", "inherited"),
    *("unstable", "note", "base_note", "discarded", "rewritten", "left_out", "reached", "worker"),
    *("outputs", "large_examples", "largest", "limit"),
)
_FAILURE_FIELDS = ("what", "expected", "actual", "step", "where", "detail", "output", "way", "exception")


def dump(**fields: Any) -> str:
    return json.dumps({"format": FORMAT, **fields}, indent=1) + "\n"


def _identity(subject: Subject) -> dict[str, Any]:
    return {name: getattr(subject, name) for name in _SUBJECT_FIELDS}


def _environment(environment: Environment | None) -> dict[str, Any] | None:
    if environment is None:
        return None
    return {"packages": environment.packages, "unmet": environment.unmet}


def subject_json(examined: Examined) -> dict[str, Any]:
    return {
        **_identity(examined.subject),
        "backends": {name: reason or "ran" for name, reason in examined.backends.items()},
        "files": dict(sorted(examined.footprint.files.items())),
        "stand_ins": sorted(examined.footprint.stand_ins),
        "packages": sorted(examined.footprint.packages),
        "environment": _environment(examined.subject.environment),
        "assumed": sorted(examined.footprint.assumed),
        "skipped_inits": sorted(examined.footprint.skipped_inits),
        "borrowed": sorted(examined.footprint.borrowed),
        "notes": examined.contents.notes,
        "reloading_notice": examined.contents.reloading_notice,
    }


def _failure(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.way if finding.way.gives_no_answer else "violation",
        **{name: getattr(finding, name) for name in _FAILURE_FIELDS},
    }


def _counterexample(found: Counterexample | None) -> dict[str, Any]:
    if found is None:
        return {"case": None, "failure": None, "counterexample": None, "before": []}
    return {
        "case": found.path,
        "failure": _failure(found.finding),
        "counterexample": json.loads(found.case.case),
        "before": [json.loads(case) for case in found.case.before],
    }


def _result(result: Result) -> dict[str, Any]:
    subject = result.job.side.subject
    return {
        **{name: getattr(result, name) for name in _RESULT_FIELDS},
        "cause": cause_json(result.failure.cause if result.failure else None, subject),
        **_counterexample(result.gravest),
        "findings": [
            {
                **_failure(each.finding),
                "cause": cause_json(each.finding.cause, subject),
                "known": bool(each.known),
                "inherited": each.inherited,
                "unstable": each.unstable,
                "case": each.path,
            }
            for each in result.counterexamples
        ],
    }


def check_json(report: Report) -> str:
    return dump(
        seed=report.settings.seed,
        profile=report.settings.profile,
        examples=report.settings.examples,
        exit_code=report.exit_code,
        subjects=[subject_json(examined) for examined in report.subjects],
        base=_identity(report.base) if report.base else None,
        results=[_result(result) for result in report.results],
        stale_known=report.stale,
        not_run=report.not_run,
        warnings=report.warnings,
    )


def control_json(laws: Control | None, tests: Trials | None, exit_code: int, warnings: Sequence[str]) -> str:
    fields: dict[str, Any] = {
        "exit_code": exit_code,
        "results": [],
        "tests": [],
        "not_run": [],
        "warnings": [],
    }
    if tests:
        fields |= trials_json(tests)
    if laws:
        fields |= {"seed": laws.settings.seed, "profile": laws.settings.profile, "not_run": laws.not_run}
        fields |= {"old": subject_json(laws.old), "new": subject_json(laws.new)}
        fields["results"] = [
            {
                "target": pair.new.target,
                "law": pair.new.law,
                "backend": pair.new.backend,
                "verdict": pair.verdict,
                "old": _result(pair.old),
                "new": _result(pair.new),
            }
            for pair in laws.comparisons
        ]
    fields["warnings"] += warnings
    return dump(**fields)
