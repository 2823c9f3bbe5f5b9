"""Has Hypothesis look for a failing case and shrink it, within a budget."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import hypothesis
from hypothesis.errors import Flaky
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, HypothesisProvider
from hypothesis.strategies import SearchStrategy

from .records import Failure


class IndependentDraws(HypothesisProvider):
    """Under any backend but its own, Hypothesis draws each example afresh and shrinks as usual.

    Its own spends five examples in six on mutations that keep the set-up of the last one. With a hundred
    examples a law, that missed planted faults on some seeds.
    """

    def draw_integer(
        self, min_value: int | None = None, max_value: int | None = None, **constraints: Any
    ) -> int:
        # The default mixes in constants from whatever modules are loaded, so a seed's inputs would vary.
        if (
            self._random
            and min_value is not None
            and max_value is not None
            and not constraints.get("weights")
        ):
            return self._random.randint(min_value, max_value)
        return super().draw_integer(min_value, max_value, **constraints)


AVAILABLE_PROVIDERS["bystander"] = f"{__name__}.{IndependentDraws.__name__}"


class Finding(NamedTuple):
    case: Any
    failure: Failure


class _Fails(Exception):
    pass


class _Stop(BaseException):
    """Hypothesis would take an `Exception` for one more failure to shrink."""


def search(
    strategy: SearchStrategy[Any],
    judge: Callable[[Any, bool], Finding | None],
    *,
    seed: str,
    examples: int,
    shrink_seconds: float,
) -> Finding | None:
    """`judge(case, shrinking)` is asked once for each distinct case. The smallest finding is returned."""
    verdicts: dict[Any, Finding | None] = {}
    findings: list[Finding] = []
    errors: list[Exception] = []
    deadline = float("inf")

    # With `CI` set, Hypothesis's current settings are derandomized, so the parent is named. No database:
    # saved cases take its place, and survive a change of strategy.
    @hypothesis.seed(seed)
    @hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=examples,
        backend="bystander",
        database=None,
        derandomize=False,
        deadline=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),  # pyright: ignore[reportArgumentType]
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def attempt(case: Any) -> None:
        nonlocal deadline
        if time.monotonic() >= deadline:
            raise _Stop
        if case not in verdicts:
            try:
                verdicts[case] = judge(case, bool(findings))
            except Exception as error:
                errors.append(error)
                raise _Stop from None
        if finding := verdicts[case]:
            findings.append(finding)
            deadline = min(deadline, time.monotonic() + shrink_seconds)
            raise _Fails

    with suppress(_Fails, _Stop, Flaky):
        attempt()
    if errors and not findings:
        raise errors[0]
    return min(reversed(findings), key=lambda finding: len("".join(finding.case.lines())), default=None)
