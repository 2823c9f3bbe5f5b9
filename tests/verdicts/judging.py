"""Holds the JSON report of each command against what a specimen must get."""

from dataclasses import dataclass

from .specimens import touched_outputs

FALSE_ALARM, FALSE_PASS, ERROR = "false alarm", "false pass", "error"

# For each verdict, the commands that must give it and their exit codes. `control` passes only on a fix.
SINGLE_COMMANDS = {"held": {"check": 0}, "broken": {"check": 1}}
PAIR_COMMANDS = {
    "fixed": {"check --base": 0, "control": 0},
    "held": {"check --base": 0, "control": 1},
    "still broken": {"check --base": 0, "control": 1},
    "regressed": {"check --base": 1, "control": 1},
}


@dataclass(frozen=True)
class Mistake:
    kind: str
    name: str
    """That of a specimen, or of a folder of them if the mistake is the whole run's."""
    what: str
    parts: str = ""

    def __str__(self):
        return f"{self.kind}: {self.name}: {self.what}" + (f"\n    {self.parts}" if self.parts else "")


def exit_codes(specimen):
    return (PAIR_COMMANDS if specimen.old else SINGLE_COMMANDS)[specimen.verdict]


def judge(specimen, command, report):
    """The specimen's mistake in this report, or None. Of several, the first is enough."""
    laws = specimen.new.laws()
    entries = [entry for entry in report["results"] if entry["target"] == specimen.name]
    entries = [entry for entry in entries if entry["law"] in laws or _status(entry) != "unsupported"]
    results = [entry.get("new", entry) for entry in entries]
    found = [*_not_checked(laws, entries)] or [*_wrong_findings(specimen, results)]
    if command == "control":
        found += _wrong_comparisons(specimen, entries)
    if not found:
        return None
    kind, what = found[0]
    return Mistake(kind, specimen.name, f"{command}: {what}", str(specimen))


def _status(entry):
    return entry.get("verdict") or entry["status"]


def _not_checked(laws, entries):
    for law in sorted(set(laws) - {entry["law"] for entry in entries}):
        yield ERROR, f"{law} did not run"
    for entry in entries:
        for result in (entry["old"], entry["new"]) if "verdict" in entry else (entry,):
            if result["status"] not in ("held", "broken"):
                yield ERROR, f"{result['law']} is {result['status']} on {result['subject']}: {result['note']}"
            elif result["unstable"]:
                yield ERROR, f"{result['law']} is unstable on {result['subject']}"


def _wrong_findings(specimen, results):
    design = specimen.new
    broken = [result for result in results if result["status"] == "broken"]
    for result in broken:
        outputs = result.get("outputs", [])
        finding = f"{result['law']} is broken in {outputs}: {_failure(result)}"
        if specimen.verdict in ("held", "fixed"):
            yield FALSE_ALARM, finding
        elif clean := set(outputs) - touched_outputs(design):
            yield FALSE_ALARM, f"{sorted(clean)} should be clean, but {finding}"
        elif specimen.verdict == "still broken" and not result["inherited"]:
            yield FALSE_ALARM, f"nothing got worse, but this is not inherited: {finding}"
    if specimen.verdict in ("held", "fixed"):
        return

    counted = [result for result in broken if specimen.verdict == "still broken" or not result["inherited"]]
    if not counted:
        yield FALSE_PASS, "every finding is inherited" if broken else "every law held"
        return
    named = {name for result in counted for name in result.get("outputs", [])}
    if missed := specimen.broken_outputs - named:
        yield FALSE_PASS, f"{sorted(missed)} should be among the broken outputs, {sorted(named)}"
    for leak in design.leaks:
        for law in sorted(set(design.broken_laws(leak)) - {result["law"] for result in broken}):
            yield FALSE_PASS, f"{law} held"


def _failure(result):
    failure = result["failure"] or {}
    return f"{failure.get('what')}; expected {failure.get('expected')}, actual {failure.get('actual')}"[:300]


def _wrong_comparisons(specimen, entries):
    verdicts = {entry["law"]: entry["verdict"] for entry in entries}
    seen = set(verdicts.values())
    # A change that makes one law worse may still mend another, or leave it as it was.
    allowed = {"held", specimen.verdict}
    if specimen.verdict == "regressed" and specimen.old.leaks:
        allowed |= {"fixed", "still broken"}
    if specimen.verdict in seen and seen <= allowed:
        return
    is_too_kind = "fixed" in seen - allowed or specimen.verdict in {"regressed", "still broken"} - seen
    yield FALSE_PASS if is_too_kind else FALSE_ALARM, f"expected {specimen.verdict}, got {verdicts}"
