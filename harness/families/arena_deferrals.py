"""Leaves a fault of saving, loading or refusing to the arena law that owns it, so that the others go on."""

from collections.abc import Callable
from typing import Any

from ...properties import LAWS, Law
from ...properties.arena.cases import History
from ...properties.arena.run import Deferral
from ...properties.kit.finding import Raised
from ...properties.trace import trace
from .calling import Calls


def _failure(check: Callable[[Any, History], None], subject: Any, case: History) -> BaseException | None:
    """A mistake in the adapter is an error, and ends the job."""
    trace.restart(trace.brief)
    try:
        with Calls().to_the_target():
            check(subject, case)
    except Raised as raised:
        raised.findings()
        return raised.error
    return None


def deferring(law: Law[History]) -> Callable[[Any, History], None]:
    """Once some steps are found to break their owner, this process leaves them out of every case."""
    left_out: list[Deferral] = []

    def check(subject: Any, given: History) -> None:
        case = given
        for deferral in left_out:
            case = deferral.without(case)
        failure = _failure(law.check, subject, case)
        for deferral in law.deferrals:
            owner = LAWS[deferral.owner]
            if failure and deferral.without(case) != case and owner.needs <= set(subject.features):
                if _failure(owner.check, subject, deferral.alone(case)):
                    left_out.append(deferral)
                    case = deferral.without(case)
                failure = _failure(law.check, subject, case)
        trace.left_out = {deferral.steps: deferral.owner for deferral in left_out}
        trace.ran_instead = None if case == given else case
        if failure:
            raise failure

    return check if law.deferrals else law.check
