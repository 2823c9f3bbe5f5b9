"""Ranks that wait for ever, raise or crash, and what is left of them afterwards."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.conftest import replay_command

GATE = """import trainer
@gate.masked({"x": PerToken()}, output="scalar", ranks="same")
def step(x, mask): return trainer.step(x, mask)"""
TRAINER = """import os, time, torch.distributed as dist
def step(x, mask):
    total, is_second = x[mask].sum(), dist.get_rank() == 1
    with open("pids", "a") as file: print(os.getpid(), file=file)
    {}
    dist.all_reduce(total)
    return total
"""
ONE_LAW = ("--law", "masked.ranks-agree")


@pytest.fixture
def trainer(write_gate, here):
    def write(line, folder="."):
        (here / folder).mkdir(exist_ok=True)
        (here / folder / "trainer.py").write_text(TRAINER.format(line))
        return *write_gate(GATE), *ONE_LAW

    return write


def pids(here):
    return set(map(int, (here / "pids").read_text().split()))


def assert_none_is_left(here):
    def is_alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 30
    while any(map(is_alive, pids(here))) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_alive, pids(here)))


def test_ranks_start_once_for_a_job(trainer, bystander, here):
    bystander("check", *trainer("pass"), expect=0)
    assert len(pids(here)) == 1 + 2 + 3
    assert_none_is_left(here)


def test_ranks_that_wait_for_ever_are_shown_with_their_lines(trainer, bystander, here):
    output = bystander("check", *trainer("if is_second: return total"), expect=1)
    assert "rank 1 has returned" in output
    assert "rank 0 waits at" in output and "trainer.py:6 in step" in output
    bystander(*replay_command(output)[1:], expect=1)
    assert_none_is_left(here)


def test_a_slow_rank_is_waited_for(trainer, bystander):
    once = "if is_second and not os.path.exists('slept'): open('slept', 'w').close(); time.sleep(3)"
    assert "unstable" not in bystander("check", *trainer(once), "--examples", "2", expect=0)


@pytest.mark.parametrize(
    ("line", "way"),
    [
        ("if is_second: raise KeyError('no')", "exception"),
        ("if is_second: __import__('ctypes').string_at(0)", "crash"),
        ("while is_second: pass", "hang"),
    ],
)
def test_a_rank_that_gives_no_answer_is_a_finding(trainer, report, here, line, way):
    (result,) = report("check", *trainer(line), "--timeout", "2", expect=1)["results"]
    assert result["failure"]["way"] == way
    assert any(line.endswith("trainer.py:5 in step") for line in result["failure"]["where"])
    assert_none_is_left(here)


def test_the_gates_own_mistake_on_a_rank_is_an_error(trainer, write_gate, bystander):
    trainer("pass")
    for mistake in ("mask.nothing", "torch.distributed.barrier()"):
        gate = GATE.replace("return trainer.step(x, mask)", f"return x.sum() + ({mistake} if RANK() else 0)")
        options = write_gate(f"RANK = torch.distributed.get_rank\n{gate}")
        assert "gate.py:" in bystander("check", *options, *ONE_LAW, expect=2)


def test_control_diff_and_bisect(trainer, bystander):
    trainer("return total", "old")
    options = trainer("pass", "new")
    assert "1 fixed" in bystander("control", "--old", "old", "--new", "new", *options, expect=0)
    assert "on_ranks = True" in bystander("diff", "old", "new", *options[:-2], expect=1)
    assert "was fixed in new" in bystander("bisect", "old", "new", *options, expect=0)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_stopped_leaves_no_rank(trainer, here, number):
    options = trainer("if is_second: open('waiting', 'w').close(); time.sleep(600)")
    with subprocess.Popen([sys.executable, "-m", "bystander.harness", "check", *options], cwd=here) as run:
        while not (here / "waiting").exists():
            assert run.poll() is None
            time.sleep(0.05)
        os.kill(run.pid, number)
    assert_none_is_left(here)
