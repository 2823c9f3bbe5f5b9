"""One side of a job: a target that is open in a process, which is replaced when it hangs or crashes."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from ....properties.kit.finding import Finding, Way
from ....properties.trace import Brief, Peer
from ..errors import CannotRun, Lacking, Unavailable
from ..subjects import HARNESS_FOLDERS, is_library
from .hosts import host_of
from .process import LOAD_SECONDS, Lost, Process
from .records import Declared, Footprint, Opened, Outcome, Side

if TYPE_CHECKING:
    from .inside.open_target import OpenTarget

T = TypeVar("T")


class TargetProcess:
    """Raises `Unavailable` or `Unsupported` if the target cannot run here, and `CannotRun` for an error."""

    def __init__(self, side: Side, declared: Declared) -> None:
        self.side = side
        self._declared = declared
        self.host = host_of(side.subject, side.backend)
        self._process: Process | None = None
        self.opened = self._start()

    def _start(self) -> Opened:
        if reason := self.host.unavailable.get(self.side.backend):
            raise Unavailable(reason)
        process = self.host.process_to_run(self._declared.preloads)
        try:
            opened = process.server().open(self._declared, self.side)
        except BaseException as error:
            process.close()
            if isinstance(error, Unavailable):
                self.host.unavailable[self.side.backend] = str(error)
            if isinstance(error, CannotRun):
                kind = Lacking if isinstance(error, Lacking) else CannotRun
                raise kind(
                    f"cannot open {self._declared.target} on {self.side.subject.name}: {error}"
                ) from None
            raise
        self._process = process
        return opened

    def close(self) -> None:
        """The next call starts a fresh process."""
        if self._process:
            self._process.close()

    def target(self, limit_seconds: float = LOAD_SECONDS) -> "OpenTarget":
        if self._process is None or self._process.closed:
            self._start()
        assert self._process is not None
        return self._process.target(limit_seconds)

    def _run(self, case: str, call: Callable[[], T]) -> T | Outcome:
        """A hang or a crash is the outcome of the case."""
        try:
            answer = call()
        except Lost as lost:
            return Outcome(case, (self._blame(lost),))
        findings = (*answer.findings, *answer.refusals) if isinstance(answer, Outcome) else ()
        if self.side.backend == "cuda" and any("CUDA" in finding.actual for finding in findings):
            self.close()  # A CUDA error sticks to its process.
        return answer

    def snapshot(self, case: str, peer: Peer, limit_seconds: float) -> Outcome:
        return self._run(case, partial(self.target(limit_seconds).snapshot, case, peer))

    def check(self, case: str, brief: Brief, limit_seconds: float) -> Outcome:
        """A check may ask for parts of its case to be run first, each in a fresh process."""
        while isinstance(
            part := self._run(case, partial(self.target(limit_seconds).check, case, brief)), bytes
        ):
            with closing(TargetProcess(self.side, self._declared)) as fresh:
                result = fresh._run(case, partial(fresh.target(limit_seconds).run_part, case, part))
            if isinstance(result, Outcome):
                return result
            brief = replace(brief, fresh_runs={**brief.fresh_runs, part: result})
        return part

    def footprint(self) -> Footprint:
        if self._process is None or self._process.closed:
            return self.host.contents.footprint
        return self._process.server().footprint()

    def _blame(self, lost: Lost) -> Finding:
        """A process that was killed outright leaves no stack. If that repeats, the subject is blamed."""
        subject, gate_files = self.side.subject, self.host.contents.gate_files
        own = [frame for frame in lost.stack if subject.owns(frame[0]) and frame[0] not in gate_files]
        if not own and self.opened.may_be_its_own_subject and not self.host.contents.footprint.files:
            own = [frame for frame in lost.stack if frame[0] in gate_files]
        if lost.stack and not own:
            outside = (f for f in lost.stack if not is_library(f[0]) and not f[0].startswith(HARNESS_FOLDERS))
            file, line, _ = next(outside, lost.stack[0])
            raise CannotRun(
                f"a case gave no answer, outside the subject's code: {lost.how} (at {file}:{line})"
            )
        where = tuple(f"{file}:{line} in {function}" for file, line, function in reversed(own[:3]))
        return Finding(Way(lost.kind), "a valid call", "an answer", lost.how, step=lost.step, where=where)
