"""JUnit XML: a suite for each subject, and a test case for each law and backend."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..commands.check import Report
from ..engine.records import Result
from . import wording
from .wording import printable


def _add(parent: Element, tag: str, text: str = "", **attributes: object) -> Element:
    element = SubElement(parent, tag, {name: printable(str(value)) for name, value in attributes.items()})
    element.text = printable(text) or None
    return element


def _add_result(suite: Element, result: Result) -> None:
    name = f"{result.law}[{result.backend}]" if result.backend else result.law
    case = _add(suite, "testcase", classname=result.subject, name=name, time=result.seconds)
    if failure := result.failure:
        message = (
            f"{wording.status_of(result)}: {failure.what}: expected {failure.expected}, got {failure.actual}"
        )
        _add(
            case,
            "skipped" if result.known else "failure",
            "\n".join(wording.finding_lines(result)),
            message=message,
        )
    elif result.status != "held":
        _add(
            case,
            "error" if result.status == "error" else "skipped",
            message=f"{result.status}: {result.note}",
        )
    if reached := wording.reached_line([result]):
        _add(case, "system-out", reached)


def check_junit(report: Report) -> str:
    root = Element("testsuites", name="bystander")
    for subject in report.subjects:
        suite = _add(root, "testsuite", name=subject.source.name)
        _add(_add(suite, "properties"), "property", name="seed", value=report.settings.seed)
        for result in report.results:
            if result.subject == subject.source.name:
                _add_result(suite, result)
        _add(suite, "system-out", "\n".join(wording.subject_lines(subject)))
    if report.stale:
        suite = _add(root, "testsuite", name="known list")
        for entry in report.stale:
            _add(_add(suite, "testcase", classname="known list", name=entry), "failure", message=entry)
    for element in (root, *root):
        for attribute, tag in {
            "tests": "testcase",
            "failures": "failure",
            "errors": "error",
            "skipped": "skipped",
        }.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return tostring(root, "unicode", xml_declaration=False) + "\n"
