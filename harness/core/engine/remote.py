"""Workers on other machines, named as pytest-xdist names them and reached through execnet."""

import os
import pickle
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import execnet

from ..errors import CannotRun
from ..files import sha256_of
from ..resolving import our_version, resolve
from ..subjects import Subject
from .hosts import close_hosts
from .jobs import run_job
from .records import Job, Result, Side
from .search import OnFinding

_START = f"from {__name__} import serve; serve(channel)"


class RemoteWorker:
    def __init__(self, spec: str, group: execnet.Group) -> None:
        self._spec = spec
        try:
            self._channel = group.makegateway(spec).remote_exec(_START)
            self._channel.send(os.getcwd())
            version = self._channel.receive()
        except Exception as error:
            raise CannotRun(f"the worker {spec} did not start: {_last_line(error)}") from None
        if version != our_version():
            raise CannotRun(f"the worker {spec} has bystander {version}, and this is {our_version()}")

    def _run(self, job: Job, on_finding: OnFinding) -> Result:
        self._channel.send(pickle.dumps(job))
        while True:
            is_final, result = pickle.loads(self._channel.receive())  # pyright: ignore[reportArgumentType]
            if is_final:
                return result
            on_finding(replace(result, job=job, worker=self._spec))

    def __call__(self, job: Job, on_finding: OnFinding) -> Result:
        try:
            result = self._run(job, on_finding)
        except (EOFError, OSError, execnet.RemoteError) as error:
            result = Result(job, "error", note=f"the worker {self._spec} was lost: {_last_line(error)}")
        if file := _differing_file(job, result):
            result = Result(job, "error", note=f"the worker {self._spec} has another {file}")
        return replace(result, job=job, worker=self._spec)


def _differing_file(job: Job, result: Result) -> str | None:
    """A folder or a gate has the same path on every machine, and must have the same content too."""
    subject = job.side.subject
    files = {path: sha256 for path, sha256 in result.footprint.files.items() if subject.owns(path)}
    for path, sha256 in (files | result.gate_digests).items():
        if not Path(path).is_file() or sha256_of(Path(path)) != sha256:
            return path
    return None


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2] or type(error).__name__


def connect(specs: Sequence[str], cleanup: ExitStack) -> Iterator[RemoteWorker]:
    group = execnet.Group()
    cleanup.callback(group.terminate, timeout=5)
    for spec in specs:
        times, star, rest = spec.partition("*")
        for each in [rest] * int(times) if star and times.isdecimal() else [spec]:
            yield RemoteWorker(each, group)


def _find_here(theirs: Subject, cleanup: ExitStack) -> Subject:
    """This machine has a cache and temporary folders of its own."""
    ours = resolve(theirs.name, cleanup, theirs.gates if theirs.kind == "gate" else (), theirs.asked)
    if (ours.sha256, ours.commit) != (theirs.sha256, theirs.commit) and theirs.name != "builtin":
        raise CannotRun(f"{theirs.name} is other code here: {ours.sha256 or ours.commit}")
    ours = replace(ours, foreign_roots=(*ours.foreign_roots, *theirs.foreign_roots))
    cleanup.callback(close_hosts, ours)
    return ours


def serve(channel: Any) -> None:
    """Runs on the worker."""
    with suppress(OSError):
        os.chdir(channel.receive())
    channel.send(our_version())
    found: dict[Subject, Subject] = {}
    with ExitStack() as cleanup:

        def here(side: Side) -> Side:
            if side.subject not in found:
                found[side.subject] = _find_here(side.subject, cleanup)
            return side._replace(subject=found[side.subject])

        for message in channel:
            job = pickle.loads(message)
            try:
                result = run_job(
                    replace(job, side=here(job.side), base=here(job.base) if job.base else None),
                    lambda so_far: channel.send(pickle.dumps((False, so_far))),
                )
                if job.side.subject.kind == "gate":
                    result.gate_digests = {gate: sha256_of(Path(gate)) for gate in job.side.subject.gates}
            except CannotRun as error:
                result = Result(job, "error", note=f"on {socket.gethostname()}: {error}")
            channel.send(pickle.dumps((True, result)))
