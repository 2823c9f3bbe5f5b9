"""The witnesses and the judge can each tell right from wrong. No test here runs the engine."""

import json
from dataclasses import replace

import pytest

from bystander.properties import LAWS

from .arrangements import Arranged, Head
from .designs import Leak
from .judging import ERROR, FALSE_ALARM, FALSE_PASS, judge
from .running import mistakes
from .specimens import Specimen, Unconfirmed, confirm, specimen

TOKEN, AGE = "view['token']", "view['age']"


@pytest.fixture(scope="module")
def correct():
    view = ("token", "logits", "age")
    return replace(specimen("pool", 0).new, container="dict", view=view, methods=(), dtype="float32")


@pytest.fixture(scope="module")
def leaky(correct):
    return replace(correct, leaks=(Leak("batch size", "token"),))


def result(status, *outputs, inherited=False, unstable=False):
    return {
        "subject": "new",
        "target": "pool_0",
        "law": "pool.member-alone",
        "status": status,
        "outputs": list(outputs),
        "inherited": inherited,
        "unstable": unstable,
        "note": None,
        "failure": None,
    }


def kind_of_mistake(specimen, command, *results):
    mistake = judge(specimen, command, {"results": results})
    return mistake and mistake.kind


def test_a_specimen_does_not_depend_on_what_was_generated_before():
    first = specimen("function", 1)
    specimen("pool", 1)
    assert specimen("function", 1) == first


def test_a_leak_that_rounding_could_explain_is_not_confirmed(correct):
    confirm(replace(correct, leaks=(Leak("batch size", "logits", strength=0.5),)))
    with pytest.raises(Unconfirmed):
        confirm(replace(correct, leaks=(Leak("batch size", "logits", strength=1e-6),)))


def test_a_leak_in_an_output_that_should_be_clean_is_noticed(correct):
    with pytest.raises(RuntimeError, match="should be clean"):
        confirm(replace(correct, leaks=(Leak("option missing from key", "token"),)))


def test_a_leak_between_ranks_is_confirmed_only_where_its_law_compares_the_output():
    heads = (Head("loss", "pointwise", "row"), Head("kl", "pointwise", "metric"))
    design = Arranged(container="dict", layout="packed", told_by="lengths", heads=heads, ranks="mean")
    confirm(replace(design, leaks=(Leak("centred on each rank", "loss"),)))
    with pytest.raises(Unconfirmed):
        confirm(replace(design, leaks=(Leak("centred on each rank", "kl"),)))


def test_every_law_of_streams_has_a_confirmed_leak():
    designs = [specimen("stream", number).new for number in range(1, 16, 2)]
    broken = {law for design in designs for law in design.broken_laws(*design.leaks)}
    assert broken == {law for law in LAWS if law.startswith("stream.")}


@pytest.mark.parametrize(
    ("verdict", "results", "expected"),
    [
        ("held", [result("held")], None),
        ("held", [result("broken", TOKEN)], FALSE_ALARM),
        ("held", [result("held", unstable=True)], ERROR),
        ("held", [result("unsupported")], ERROR),
        ("held", [], ERROR),
        ("broken", [result("broken", TOKEN)], None),
        ("broken", [result("held")], FALSE_PASS),
        ("broken", [result("broken")], FALSE_PASS),
        ("broken", [result("broken", TOKEN, AGE)], FALSE_ALARM),
        ("broken", [result("error")], ERROR),
        ("still broken", [result("broken", TOKEN, inherited=True)], None),
        ("still broken", [result("broken", TOKEN)], FALSE_ALARM),
        ("regressed", [result("broken", TOKEN)], None),
        ("regressed", [result("broken", TOKEN, inherited=True)], FALSE_PASS),
    ],
)
def test_judging_a_check(verdict, results, expected, correct, leaky):
    judged = Specimen("pool", 0, verdict, correct if verdict == "held" else leaky)
    assert kind_of_mistake(judged, "check", *results) == expected


@pytest.mark.parametrize(
    ("verdict", "given", "expected"),
    [("fixed", "fixed", None), ("fixed", "no proof", FALSE_ALARM), ("held", "fixed", FALSE_PASS)],
)
def test_judging_a_control(verdict, given, expected, correct, leaky):
    judged = Specimen("pool", 0, verdict, correct, old=leaky)
    entry = {"target": "pool_0", "law": "pool.member-alone", "verdict": given}
    entry |= {"old": result("broken", TOKEN), "new": result("held")}
    assert kind_of_mistake(judged, "control", entry) == expected


@pytest.mark.parametrize(("code", "expected"), [(1, []), (0, [FALSE_PASS]), (2, [ERROR])])
def test_the_right_verdict_needs_the_right_exit_code(code, expected, leaky, here):
    def run(arguments, folder):
        report = {"exit_code": code, "results": [result("broken", TOKEN)]}
        (folder / "check.json").write_text(json.dumps(report))
        return code, ""

    assert [each.kind for each in mistakes([Specimen("pool", 0, "broken", leaky)], here, run=run)] == expected
