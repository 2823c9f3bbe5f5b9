"""Runs the cases of one law on one backend, in the subject's process."""

import linecache
import pickle
import random
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from hypothesis.errors import UnsatisfiedAssumption

from .....properties.kit.finding import Broken, Cause, Finding, Way
from .....properties.trace import Brief, NeedsFreshRun, Peer, trace
from ...declarations import Fields
from ...errors import CannotRun, Unsupported
from ...loading import asserts, forks, objections
from ...loading.dummies import usage
from ...subjects import installed_package
from ..codec import decode, encode
from ..records import Declared, Opened, Outcome
from .elsewhere import Elsewhere
from .loaded_gates import LoadedGates
from .seeding import seed_at_import, seed_generators


def _raise_objections(gates: LoadedGates, error: BaseException | None = None) -> None:
    """Raise an error if a stand-in was used, or if the subject lacked a file that another copy of it has."""
    if problem := objections.take():
        raise gates.blame.error(problem.with_traceback(error.__traceback__ if error else None))


class OpenTarget:
    def __init__(self, gates: LoadedGates, declared: Declared, backend: str) -> None:
        self._gates, self._elsewhere = gates, Elsewhere(gates.blame.is_a_failed_check)
        self._target, self._law = gates.find(declared)
        self._case_type = (self._law or self._target.snapshot).case_type
        self._guard: Callable[[], AbstractContextManager[None]] = nullcontext
        if self._target.kernels:
            from ... import kernels

            kernels.prepare(backend)
            self._guard = kernels.catching_cuda_faults if backend == "cuda" else nullcontext
        seed_at_import()
        usage.law_is_running = True
        try:
            self._opened = self._target.open(backend)
        finally:
            _raise_objections(gates, sys.exception())

    def describe(self) -> Opened:
        target, features = self._target, frozenset(getattr(self._opened, "features", ()))
        missing = self._law.needs - features if self._law else frozenset[str]()
        requires_large_cases = bool(target.large and target.large.required)
        return Opened(
            features,
            missing,
            target.aimed,
            requires_large_cases,
            target.may_be_its_own_subject,
            bool(target.causes),
        )

    def lines(self, case: str) -> tuple[str, ...]:
        return tuple(decode(self._case_type, case).lines())

    def check(self, case: str, brief: Brief) -> Outcome | bytes:
        """The case's outcome, or else the pickled part of it that must first be run in a fresh process."""
        law, decoded = self._law, decode(self._case_type, case)
        assert law is not None
        try:
            return self._run(case, lambda: law.check(self._opened, decoded) or (), brief)
        except NeedsFreshRun as need:
            return need.part

    def causes(self, case: str, outputs: list[str]) -> dict[str, Cause]:
        assert self._target.causes is not None and self._law is not None
        trace.on_step = lambda step: None  # All of it has the time of one step.
        trace.restart(Brief(hasty=True))
        causes = self._target.causes(self._opened, self._law.id, decode(self._case_type, case), outputs)
        return {output: self._in_the_subject(cause) for output, cause in causes.items()}

    def _in_the_subject(self, cause: Cause) -> Cause:
        """If the subject is on the stack, the gate above it and the libraries below it are left out."""
        stack = tuple(line for line in cause.stack if self._gates.finder.owns(line.file))
        packages = ("", installed_package(cause.stack[-1].file))  # Those between only wrap its functions.
        stack = stack or tuple(line for line in cause.stack if installed_package(line.file) in packages)
        return replace(cause, stack=stack, source=linecache.getline(stack[-1].file, stack[-1].number).strip())

    def run_part(self, case: str, part: bytes) -> Outcome | bytes:
        """The part's pickled result. If it gave none, its outcome, which then stands for the whole case."""
        run_part, decoded, results = self._target.run_part, decode(self._case_type, case), []
        assert run_part is not None

        def keep_its_result() -> Fields:
            results.append(run_part(self._opened, decoded, pickle.loads(part)))
            return ()

        outcome = self._run(case, keep_its_result)
        return pickle.dumps(results[0]) if results else outcome

    def large_cases(self, seed: str, small: tuple[str, ...], limit: int | None) -> dict[str, str]:
        if self._target.large is None:
            return {}
        law, drawn = self._law.id if self._law else "", [decode(self._case_type, case) for case in small]
        cases = self._target.large.make(law, random.Random(seed), drawn, limit)
        return {name: encode(case) for name, case in cases.items()}

    def snapshot(self, case: str, peer: Peer) -> Outcome:
        decoded = decode(self._case_type, case)
        return self._run(case, lambda: self._target.snapshot.take(self._opened, decoded, peer))

    def _findings(self, error: BaseException) -> list[Finding]:
        findings = self._gates.blame.findings(error)
        if isinstance(error, Broken):
            return findings
        return [replace(each, step=trace.step, asserts_held=asserts.log.held.total()) for each in findings]

    def _run(self, case: str, action: Callable[[], Fields | Any], brief: Brief | None = None) -> Outcome:
        trace.restart(brief)
        asserts.log.held.clear()
        seed_generators()
        fields: list[tuple[str, str]] = []
        findings: list[Finding] = []
        try:
            try:
                with self._guard(), self._elsewhere.raising(), forks.ending_forked_children():
                    fields.extend(action())
            finally:
                _raise_objections(self._gates, sys.exception())
        except UnsatisfiedAssumption:
            return Outcome(case, discarded=True, declined=trace.declined)
        except (Unsupported, CannotRun, NeedsFreshRun):
            raise
        except BaseException as error:
            findings = self._findings(error)
        nans = {f"not compared: NaN in {each.what}" for each in trace.refusals if each.way is Way.NAN}
        return Outcome(
            case if trace.ran_instead is None else encode(trace.ran_instead),
            tuple(findings),
            refusals=tuple(trace.refusals),
            outputs=frozenset(trace.outputs),
            discarded=not findings and any(each.way is Way.EXCEPTION for each in trace.refusals),
            rewritten=trace.rewritten,
            left_out=trace.left_out,
            checked_nothing=trace.checked_nothing,
            marks=frozenset(trace.marks | nans),
            sizes=trace.sizes,
            limit=trace.limit,
            fields=tuple(fields),
        )
