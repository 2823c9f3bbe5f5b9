"""An old fault hides no new one, and refusing is no fix."""

import pytest

from tests.conftest import replay_command

GATE = """
import losses
@gate.masked({"x": PerToken(1, 2)}, output="scalar")
def loss(x, mask):
    return losses.loss(x, mask)
"""
LAW = ("--law", "masked.padding-inert")
CORRECT, LEAKY = "x[mask].mean()", "x.mean()"
STACKED = "torch.stack([r[m] for r, m in zip(x, mask) if m.any()]).mean()"
NAN = "x[mask].mean() * (1 if len(set(mask.sum(1).tolist()) - {0}) == 1 else torch.nan)"
REFUSING = "x[mask].mean() + [0, 0, 0, 0, 0][len(x)]"


def leaking(share):
    return f"(x[mask].mean() + {share} * (x * ~mask).amax())"


@pytest.fixture
def pair(here, write_gate):
    """Writes the folders `old` and `new`, and returns the options that check them."""

    def write(old, new):
        for name, result in {"old": old, "new": new}.items():
            (here / name).mkdir()
            (here / name / "losses.py").write_text(f"import torch\ndef loss(x, mask):\n    return {result}\n")
        return write_gate(GATE)

    return write


@pytest.mark.parametrize("fix", [STACKED, NAN, REFUSING], ids=["raises", "NaN", "refuses"])
def test_a_fix_that_gives_no_answer_is_no_fix(report, pair, fix):
    results = report("control", "--old", "old", "--new", "new", *pair(LEAKY, fix), expect=1)["results"]
    assert {each["verdict"] for each in results} == {"regressed"}


@pytest.mark.parametrize("change", [STACKED, NAN, REFUSING], ids=["raises", "NaN", "refuses"])
def test_correct_code_may_not_stop_answering(bystander, pair, change):
    output = bystander("check", "new", "--base", "old", *pair(CORRECT, change), *LAW, expect=1)
    assert "is broken" in bystander(*replay_command(output)[1:], expect=1)


def test_a_leak_in_a_metric_hides_no_leak_in_the_loss(report, pair):
    options = pair(*(f"{{'metric': {LEAKY}, 'loss': {loss}}}" for loss in (CORRECT, leaking(0.01))))
    (result,) = report("check", "new", "--base", "old", *options, *LAW, expect=1)["results"]
    inherited = {each["output"]: each["inherited"] for each in result["findings"]}
    assert inherited == {"result['metric']": True, "result['loss']": False}
    assert sorted(result["outputs"]) == sorted(inherited)


@pytest.mark.parametrize(
    ("new", "exit_code"),
    [
        (leaking(0.5), 1),
        (leaking(0.02), 1),
        ("x.masked_fill(~mask, -torch.inf).mean()", 1),
        (leaking(0.002), 0),
        (f"1000 * {leaking(0.001)}", 0),
        (f"{leaking(0.001)} / 1000", 0),
    ],
)
def test_a_leak_that_has_grown_tenfold_is_new_and_a_rescaled_one_is_not(bystander, pair, new, exit_code):
    bystander("check", "new", "--base", "old", *pair(leaking(0.001), new), *LAW, expect=exit_code)


@pytest.mark.parametrize(
    ("entry", "exit_code"),
    [
        ("", 0),
        ("output=result['metric']", 1),
        ("output=*metric*\nmasked.padding-inert output=result[loss]", 0),
        ("output=result[*]\nmasked.padding-inert output=result['count']", 1),
    ],
    ids=["the whole law", "one of two", "both", "one is stale"],
)
def test_a_known_entry_may_name_an_output(bystander, pair, here, entry, exit_code):
    options = pair(CORRECT, f"{{'metric': {LEAKY}, 'loss': {leaking(0.01)}, 'count': mask.sum()}}")
    (here / "known.txt").write_text(f"masked.padding-inert {entry}\n")
    bystander("check", "new", *options, *LAW, "--known", "known.txt", expect=exit_code)


def test_a_gates_own_entry_may_name_an_output(report, write_gate):
    options = write_gate("""
gate.masked({"x": PerToken()}, output="scalar", name="both")(lambda x, mask: (x.sum(), x.mean()))
gate.known("masked.padding-inert", "it is meant", output="result[0]")
""")
    (result,) = report("check", *options, *LAW, expect=1)["results"]
    assert [(each["output"], each["known"]) for each in result["findings"]] == [
        ("result[0]", True),
        ("result[1]", False),
    ]


def test_a_random_output_hides_no_finding_and_passes_beside_none(bystander, report, pair, here):
    result = f"(torch.dropout(x, 0.5, True)[mask].sum(), {LEAKY})"
    options = (*pair(result, result), *LAW, "--seed", "1")
    (found,) = report("check", "new", *options, expect=1)["results"]
    assert [each["output"] for each in found["findings"]] == ["result[1]"]
    assert found["note"].startswith("not judged: result[0]. loss draws random numbers by position")
    (here / "known.txt").write_text("masked.padding-inert output=result[1]\n")
    assert "Call .eval()" in bystander("check", "new", *options, "--known", "known.txt", expect=2)
    assert "Call .eval()" in bystander("check", "new", *options, "--base", "old", expect=2)


def test_a_typo_in_one_branch_of_the_gate_is_an_error(bystander, pair, write_gate):
    pair(CORRECT, CORRECT)
    options = write_gate(GATE.replace("return ", "return x.summ() if not mask.any(1).all() else "), "typo.py")
    output = bystander("check", "new", *options, "--law", "*idle*", expect=2)
    assert "summ" in output
    assert "is broken" not in output
