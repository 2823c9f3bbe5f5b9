"""Subjects that fork, start threads, compile or print without end."""

import subprocess
import sys
import time

import psutil
import pytest

from bystander.harness.core.engine.watchdog import POLL_SECONDS, Watchdog
from bystander.harness.core.loading.output import MAX_BYTES

GATE = """
import mine

@gate.law("same", {"n": st.integers(0, 2)})
def same(n):
    assert mine.work(n) == n
"""
FORKS = """
import os, sys

def status_of(ending):
    if (child := os.fork()) == 0:
        ending()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

assert status_of(sys.exit) == 0

def work(n):
    return status_of(lambda: 1 / 0 if n == 1 else sys.exit(n))
"""


def test_a_forked_child_ends_as_in_a_program_of_its_own(write, check):
    write(gate=GATE, mine=FORKS)
    assert check(expect=0)[0]["examples"] == 3


def test_a_gate_that_is_loaded_for_each_job_names_the_thread_and_the_remedy(write, bystander):
    thread = "threading.Thread(target=threading.Event().wait, name='janitor', daemon=True).start()"
    write(gate=GATE, mine=f"import threading\n{thread}\nwork = abs")
    output = bystander("check", "--gate", "gate.py", expect=0)
    assert output.count("(janitor). Move the import") == 2  # As the run starts, and in its report.
    write(mine="work = abs")
    assert "anew" not in bystander("check", "--gate", "gate.py", expect=0)


def test_output_is_capped_and_its_end_still_gives_a_crashs_stack(write, check):
    mine = f"""
    import ctypes, os, time

    def work(n):
        for _ in range(3):
            os.write(1, bytes({MAX_BYTES + 1}))
            while os.fstat(1).st_size > {MAX_BYTES}:
                time.sleep(0.01)
        ctypes.string_at(0)
    """
    write(gate=GATE, mine=mine)
    failure = check("--timeout", 1, expect=1)[0]["failure"]
    assert failure["kind"] == "crash"
    assert "mine.py" in failure["where"][-1]


@pytest.mark.parametrize(("file", "code"), [("/torch/_inductor/compile_fx.py", 0), ("/torch/other.py", 1)])
def test_time_in_a_compiler_is_no_hang(write, check, file, code):
    spin = "end = time.process_time() + 0.5\nwhile time.process_time() < end: pass"
    mine = (
        f"import time\ndef work(n):\n    if n == 0: exec(compile({spin!r}, {file!r}, 'exec'))\n    return n"
    )
    write(gate=GATE, mine=mine)
    check("--timeout", 0.2, expect=code)


@pytest.mark.findings
@pytest.mark.download
def test_torch_compile_with_a_cold_cache_holds(write, check, tmp_path):
    mine = "import torch\nsame = torch.compile(lambda x: 2 * x - x)\nwork = lambda n: same(torch.tensor(n))"
    write(gate=GATE, mine=mine)
    (result,) = check("--timeout", 3, expect=0, TORCHINDUCTOR_CACHE_DIR=str(tmp_path / "cold"))
    assert not result["unstable"]


def test_a_deadlock_is_seen_where_every_process_is_called_running(monkeypatch, cleanup):
    sleeper = cleanup.enter_context(subprocess.Popen([sys.executable, "-Sc", "import time; time.sleep(99)"]))
    cleanup.callback(sleeper.kill)
    monkeypatch.setattr(psutil, "MACOS", True)
    monkeypatch.setattr(psutil.Process, "status", lambda self: psutil.STATUS_RUNNING)
    watchdog, deadline = Watchdog(psutil.Process(sleeper.pid), 0.1), time.monotonic() + 30
    while not (overrun := watchdog.overrun()):
        assert time.monotonic() < deadline
        time.sleep(POLL_SECONDS)
    assert "after waiting" in overrun
