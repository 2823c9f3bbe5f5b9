"""JUnit XML: a suite for each subject, and a test case for each law and backend."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..commands.check import Report
from ..engine.records import Result
from . import wording
from .findings import finding_lines
from .wording import printable


def _add(parent: Element, tag: str, text: str = "", **attributes: object) -> Element:
    element = SubElement(parent, tag, {name: printable(str(value)) for name, value in attributes.items()})
    element.text = printable(text) or None
    return element


def _add_result(suite: Element, result: Result) -> None:
    name = f"{result.label}[{result.backend}]" if result.backend else result.label
    # Jenkins takes all before a class name's last dot for a package, and would show `1` for `name==0.9.1`.
    classname = f"bystander.{result.subject.replace('.', '_')}"
    case = _add(suite, "testcase", classname=classname, name=name, time=result.seconds)
    status = wording.status_of(result)
    if failure := result.failure:
        found = f"{failure.what}: expected {failure.expected}, got {failure.actual}"
        message = f"{wording.status_of_finding(result)}: {found}"
        body = "\n".join(finding_lines(result))
        _add(case, "failure" if result.fails else "skipped", body, message=message)
    if result.status == "error":
        _add(case, "error", result.note or "", message=f"{status}: {result.note}")
    elif result.status == "unsupported":
        _add(case, "skipped", message=f"{status}: {result.note}")
    if lines := [*wording.caveats([result]), *filter(None, [wording.reached_line([result])])]:
        _add(case, "system-out", "\n".join(lines))


def _add_problems(root: Element, name: str, tag: str, problems: list[str]) -> None:
    if problems:
        suite = _add(root, "testsuite", name=name)
        for problem in problems:
            _add(_add(suite, "testcase", classname=name, name=problem), tag, problem, message=problem)


def _count(element: Element, **tags: str) -> None:
    for attribute, tag in tags.items():
        element.set(attribute, str(len(element.findall(f".//{tag}"))))


def check_junit(report: Report) -> str:
    root = Element("testsuites", name="bystander")
    for examined in report.subjects:
        suite = _add(root, "testsuite", name=examined.subject.name)
        _add(_add(suite, "properties"), "property", name="seed", value=report.settings.seed)
        for result in report.results_of(examined):
            _add_result(suite, result)
        lines = [*wording.subject_lines(examined), *(f"warning: {warning}" for warning in report.warnings)]
        _add(suite, "system-out", "\n".join(lines))
    _add_problems(root, "known list", "failure", report.stale)
    _add_problems(root, "not run", "error", report.not_run)
    for element in (root, *root):
        _count(element, tests="testcase", failures="failure", errors="error")
    for suite in root:  # Jenkins' schema allows this count on a suite only.
        _count(suite, skipped="skipped")
    indent(root)
    return tostring(root, "unicode", xml_declaration=False) + "\n"
