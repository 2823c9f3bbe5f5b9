"""Has Hypothesis draw cases and shrink them. It never runs one, so a hang or a crash cannot stop it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import Flaky, FlakyStrategyDefinition, StopTest, UnsatisfiedAssumption

from ...errors import CannotRun
from ..codec import encode

# Repeated and discarded cases do not count, so a search may need more than one round of draws.
_MAX_ROUNDS = 10


class _Fails(Exception):
    pass


class _CannotDraw(BaseException):
    """Carries a strategy's exception past Hypothesis, which would shrink it and so fill up the search."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


@st.composite
def _as_text(draw: st.DrawFn, strategy: st.SearchStrategy[Any]) -> str:
    try:
        return encode(draw(strategy))
    except (StopTest, UnsatisfiedAssumption, FlakyStrategyDefinition):  # These are Hypothesis's to handle.
        raise
    except BaseException as error:
        raise _CannotDraw(error) from None


def _settings(**changes: Any) -> hypothesis.settings:
    # With `CI` set, Hypothesis's current settings are derandomized, so the parent is named. No database:
    # saved cases take its place, and survive a change of strategy.
    return hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        database=None,
        derandomize=False,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),  # pyright: ignore[reportArgumentType]
        verbosity=hypothesis.Verbosity.quiet,
        **changes,
    )


class Draws:
    """The cases that one seed gives, in rounds of `examples`, as JSON text."""

    def __init__(self, strategy: st.SearchStrategy[Any], seed: str, examples: int, aimed: bool) -> None:
        self._strategy = strategy
        self._seed = seed
        self._examples = examples
        self._aimed = aimed

    def _run(self, round: int, fails: Callable[[str], bool]) -> None:
        seed, phases = f"{self._seed} {round}", [hypothesis.Phase.generate, hypothesis.Phase.shrink]
        backend = "hypothesis"
        if self._aimed:
            # Loaded only here, so that a change in Hypothesis's backends cannot stop a user's own laws.
            from . import independent_draws

            independent_draws.generator.seed(seed)
            backend = independent_draws.NAME

        @hypothesis.seed(seed)
        @_settings(max_examples=self._examples, backend=backend, phases=phases)
        @hypothesis.given(_as_text(self._strategy))
        def attempt(case: str) -> None:
            if fails(case):
                raise _Fails

        try:
            attempt()
        except _CannotDraw as carried:
            raise carried.error from carried.error.__cause__

    def each(self, take: Callable[[int, str], None]) -> None:
        """Call `take(round, case)` with each distinct case, until the strategy has no new ones.

        The search ends this process once it has enough cases, so whoever gets to the end has too few.
        """
        seen: set[str] = set()
        cut_short = False
        for round in range(_MAX_ROUNDS):
            count = len(seen)

            def offer(case: str, round: int = round) -> bool:
                if case not in seen:
                    seen.add(case)
                    take(round, case)
                return False

            try:
                self._run(round, offer)
            except Flaky:
                cut_short = True
            if len(seen) == count:
                break
        if cut_short:
            raise CannotRun(
                "its strategy depends on something other than its draws, such as torch's random numbers or "
                f"a counter, so Hypothesis gave up after case {len(seen)}. Draw such values from a strategy"
            )

    def shrink(self, round: int, failing: str, still_fails: Callable[[str], bool]) -> None:
        """Draw that round again as far as `failing`, then ask once about each smaller case."""
        verdicts: dict[str, bool] = {}

        def fails(case: str) -> bool:
            if not verdicts and case != failing:
                return False
            if case not in verdicts:
                verdicts[case] = case == failing or still_fails(case)
            return verdicts[case]

        with suppress(_Fails, Flaky):
            self._run(round, fails)


def inside_a_test(action: Callable[[], None]) -> None:
    """`hypothesis.assume`, `note` and `event` work only while Hypothesis runs a test."""

    @_settings(max_examples=1, phases=[hypothesis.Phase.generate])
    @hypothesis.given(st.none())
    def test(_: None) -> None:
        action()

    test()
