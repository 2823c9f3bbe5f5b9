"""Streams under each command, and declarations that cannot work."""

import pytest

from bystander.harness import CannotRun, Gate
from bystander.properties import PerRow, PerToken
from tests.conftest import replay_command

GATE = """import sums
gate.stream({"x": PerToken()})(sums.running)"""
SUMS = """def running(x, state):
    sums = x.cumsum(1) + (0 if state is None {} else state)
    return sums, sums[:, -1:]
"""
ONE_LAW = ("--law", "stream.chunks-agree")


def test_check_replay_control_diff_and_bisect(write_gate, bystander, here):
    for name, fault in (("old", "or x.shape[1] > 1"), ("new", "")):
        (here / name).mkdir()
        (here / name / "sums.py").write_text(SUMS.format(fault))
    options = write_gate(GATE)
    output = bystander("check", "old", *options, *ONE_LAW, expect=1)
    assert "row 0, active token 1" in output and "(chunks of 1, 2)" in output
    bystander(*replay_command(output)[1:], expect=1)
    assert "1 fixed" in bystander("control", "--old", "old", "--new", "new", *options, *ONE_LAW, expect=0)
    assert "tail = [2]" in bystander("diff", "old", "new", *options, expect=1)
    assert "was fixed in new" in bystander("bisect", "old", "new", *options, *ONE_LAW, expect=0)


def test_a_draft_or_an_earlier_stream_past_the_functions_own_limit_is_no_finding(write_gate, bystander):
    gate = """
@gate.stream({"x": PerToken()}, rewind=lambda state, count: state)
def positions(x, state, position_ids): return x + torch.arange(12)[position_ids], 0"""
    laws = ("--law", "*.rewind-forgets", "--law", "*.fresh-start")
    assert "it takes at most 12 tokens" in bystander("check", *write_gate(gate), *laws, expect=0)


@pytest.mark.parametrize(
    ("result", "remedy"),
    [
        ("x", "Return the chunk's outputs and the next state"),
        ("x, None", "returned no state"),
        ("x[:, -1:], 0", "Return outputs for each token of the chunk"),
        ("x.sum(1), 0", "Return outputs for each token of the chunk"),
    ],
)
def test_a_result_that_cannot_be_read(write_gate, bystander, result, remedy):
    options = write_gate(f'gate.stream({{"x": PerToken()}})(lambda x, state: ({result}))')
    assert remedy in bystander("check", *options, *ONE_LAW, expect=2)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"function": lambda x: x}, "Give it a parameter named state"),
        ({"function": lambda x, state, lengths: x}, "the parameter 'lengths'"),
        ({"inputs": {"x": PerRow()}}, "Declare a PerToken input"),
        ({"inputs": {"x": PerToken(axis="time")}}, "Take axis= and scored= out"),
        ({"also": "reorder-follows"}, "needs reorder="),
        ({"also": "left-padding-inert"}, "a parameter named mask"),
        ({"skip": "padding-inert"}, "know no law"),
        ({"rewind": 3}, "take a function"),
    ],
)
def test_refused_when_declared(options, remedy):
    options = {"inputs": {"x": PerToken()}, "function": lambda x, state: (x, 0)} | options
    function = options.pop("function")
    with pytest.raises(CannotRun, match=remedy):
        Gate().stream(**options)(function)
