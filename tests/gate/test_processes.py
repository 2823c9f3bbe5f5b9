"""Subjects that hang, crash or raise; Ctrl-C; and workers on other machines."""

import os
import signal
import socket
import subprocess
import sys
import time

import execnet.script.socketserver
import psutil
import pytest

from bystander.harness.core.commands.check import check
from bystander.harness.core.commands.planning import Selection
from bystander.harness.core.engine.records import Settings
from bystander.harness.core.resolving import resolve

IN_ROW = "        offset, length = self._slot(model_id) or (0, 0)\n"


def on_dead_ids(statement):
    return IN_ROW, f"        if model_id < -1:\n            {statement}\n{IN_ROW}"


@pytest.fixture
def results(here, serially, cleanup, monkeypatch):
    monkeypatch.chdir(here)

    def run(subject, *laws):
        settings = Settings(seed=1, profile="quick", hang_seconds=0.4)
        return check([resolve(subject, cleanup)], Selection(laws), settings, serially).results

    return run


@pytest.mark.parametrize(
    ("statement", "kind", "actual"),
    [
        ("while True: pass", "hang", "it hangs"),
        ("__import__('time').sleep(1000)", "hang", "it hangs"),
        ("__import__('ctypes').string_at(0)", "crash", "Segmentation fault"),
        ("__import__('os')._exit(3)", "crash", "exit code 3"),
        ("raise SystemExit(0)", "exception", "SystemExit"),
        ("raise KeyError('lost')", "exception", "KeyError: 'lost'"),
    ],
)
def test_a_subject_that_fails_to_answer_is_broken_and_the_run_goes_on(
    results, own_store, statement, kind, actual
):
    dead, after = results(own_store(*on_dead_ids(statement)), "*dead-ids*", "tree.order-free")
    assert (dead.status, dead.failure.way, after.status) == ("broken", kind, "held")
    assert actual in dead.failure.actual
    assert "_exit" in statement or any("dense_store.py" in frame for frame in dead.failure.where)


def test_a_fault_of_the_adapter_is_an_error_and_not_a_finding(results, own_store, here):
    subject, adapter = own_store(), here / "store_adapter.py"
    adapter.write_text(adapter.read_text().replace("def layout", "def lay_out"))
    (result,) = results(subject, "*offsets*")
    assert result.status == "error"
    assert "no attribute 'layout'" in result.note


def test_a_fault_in_refusals_is_charged_to_that_law_alone(results, own_store):
    refusal = '            raise ValueError(f"model'
    subject = own_store(refusal, f"            self.slots = [None] * len(self.slots)\n{refusal}")
    extents, refusals = results(subject, "*extents*", "*refusal*")
    assert (extents.status, refusals.status) == ("held", "broken")
    assert extents.left_out == {"refused calls": "arena.refusal-changes-nothing"}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 2), (signal.SIGTERM, 0), (signal.SIGHUP, 1)])
def test_an_interrupt_leaves_no_process_and_no_checkout(write, repository, here, tmp_path, number, workers):
    hang = f"open({str(here / 'hung')!r}, 'w'); time.sleep(1000)"
    repository.commit({"slow.py": f"import time\ndef answer(): {hang}"})
    write(
        gate="""
        import slow

        @gate.law("slow.answers", {"number": st.integers()})
        def answers(number):
            slow.answer()
        """
    )
    (scratch := tmp_path / "scratch").mkdir()
    arguments = ["check", "--gate", "gate.py", f"{repository.folder}@HEAD", "-n", str(workers)]
    process = subprocess.Popen(
        [sys.executable, "-m", "bystander.harness", *arguments],
        cwd=here,
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    wait_until((here / "hung").exists)
    family = psutil.Process(process.pid).children(recursive=True)
    assert family
    assert list(scratch.glob("bystander-*"))
    os.killpg(process.pid, number)
    assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130

    def gone(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(gone, family)), 10)
    assert not list(scratch.iterdir())


def test_two_socket_workers_share_a_run(report, tmp_path, cleanup):
    servers = []
    for number in range(2):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        (folder := tmp_path / f"machine {number}").mkdir()
        command = [sys.executable, "-u", execnet.script.socketserver.__file__, address]
        server = cleanup.enter_context(
            subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        cleanup.callback(server.kill)
        while "Entering Accept loop" not in server.stdout.readline():
            assert server.poll() is None
        servers += ["--tx", f"socket={address}"]
    laws = ("--law", "*has-models", "--law", "*offsets*", "--law", "tree.*", "--profile", "quick")
    # Each worker starts with a job. With one backend, that job has a result of its own in the report.
    laws += ("--backend", "torch")
    results = report("check", "fault:has-models-sticks", *laws, *servers, expect=1)["results"]
    assert [r["law"] for r in results if r["status"] != "held"] == ["arena.has-models"]
    assert len(results) == 5
    assert {r["worker"] for r in results} == set(servers[1::2])
    assert all(os.path.isfile(r["case"]) for r in results if r["case"])
