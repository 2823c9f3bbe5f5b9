"""Has Hypothesis draw cases and shrink them. It never runs one, so a hang or a crash cannot stop it."""

import sys
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from random import Random
from typing import Any

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import Flaky, FlakyStrategyDefinition, StopTest, Unsatisfiable, UnsatisfiedAssumption
from hypothesis.statistics import collector

from ...errors import CannotRun
from ..codec import encode
from .seeding import seed_generators

# Repeated and discarded cases do not count, so a search may need more than one round of draws.
_MAX_ROUNDS = 10
# A strategy with few draws may still have many cases, if it takes them from a global generator.
_MAX_REPEATS_IN_A_ROW = 20


class _Ending(Enum):
    """Why a round of draws ended."""

    FULL = "it has all its cases"
    EXHAUSTED = "every possible draw was made"
    STARVED = (
        "its strategy discards nearly all that it draws. In place of `filter` or `assume`, "
        "draw only valid cases, for example with `map` or `st.sampled_from`"
    )
    INCONSISTENT = (
        "what its strategy draws depends on outside state, such as `torch.randint` or a counter. "
        "Draw such values from a strategy"
    )


class _Fails(Exception):
    pass


class _CannotDraw(BaseException):
    """Carries a strategy's exception past Hypothesis, which would shrink it and so fill up the search."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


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

    def _draw(self, data: st.DataObject) -> str:
        # Past its own limit, which is about 900 floats, Hypothesis drops a case without a word.
        data.conjecture_data.max_length = sys.maxsize
        try:
            return encode(data.draw(self._strategy))
        except (StopTest, UnsatisfiedAssumption, FlakyStrategyDefinition):  # Hypothesis handles these.
            raise
        except BaseException as error:
            raise _CannotDraw(error) from None

    def _run(self, round: int, fails: Callable[[str], bool]) -> _Ending:
        seed, phases = f"{self._seed} {round}", [hypothesis.Phase.generate, hypothesis.Phase.shrink]
        backend, seeds = "hypothesis", Random(seed)
        if self._aimed:
            # Loaded only here, so that a change in Hypothesis's backends cannot stop a user's own laws.
            from . import independent_draws

            independent_draws.generator.seed(seed)
            backend = independent_draws.NAME

        @hypothesis.seed(seed)
        @_settings(max_examples=self._examples, backend=backend, phases=phases)
        @hypothesis.given(st.data())
        def attempt(data: st.DataObject) -> None:
            seed_generators(seeds.getrandbits(32))  # Hypothesis gives every case the same seed.
            if fails(self._draw(data)):
                raise _Fails

        statistics: dict[str, Any] = {}
        try:
            with collector.with_value(statistics.update), suppress(Unsatisfiable):  # pyright: ignore[reportArgumentType]
                attempt()
        except _CannotDraw as carried:
            raise carried.error from carried.error.__cause__
        except Flaky:
            return _Ending.INCONSISTENT
        if "satisfied assumptions" in statistics["stopped-because"]:
            return _Ending.STARVED
        return _Ending.EXHAUSTED if statistics["stopped-because"] == "nothing left to do" else _Ending.FULL

    def each(self, take: Callable[[int, str], None]) -> None:
        """Call `take(round, case)` with each distinct case, until the strategy has no new ones.

        Raises `CannotRun` if Hypothesis gives up before there are `examples` cases.
        """
        seen: set[str] = set()
        endings: list[_Ending] = []
        repeats = 0

        def offer(case: str) -> bool:
            nonlocal repeats
            repeats = repeats + 1 if case in seen else 0
            if case not in seen:
                seen.add(case)
                take(len(endings), case)
            return False

        while len(seen) < _MAX_ROUNDS * self._examples:
            count = len(seen)
            endings.append(self._run(len(endings), offer))
            if endings[-1] is _Ending.EXHAUSTED:
                repeats += 1  # A filter may have left the round with no case at all.
                if len(seen) == count and repeats >= _MAX_REPEATS_IN_A_ROW:
                    break
            elif len(seen) == count or len(endings) >= _MAX_ROUNDS:
                break
        for ending in (_Ending.INCONSISTENT, _Ending.STARVED):
            if ending in endings and len(seen) < self._examples:
                raise CannotRun(f"it got {len(seen)} of {self._examples} cases, since {ending.value}")

    def shrink(self, round: int, failing: str, still_fails: Callable[[str], bool]) -> None:
        """Draw that round again as far as `failing`, then ask once about each smaller case."""
        verdicts: dict[str, bool] = {}

        def fails(case: str) -> bool:
            if not verdicts and case != failing:
                return False
            if case not in verdicts:
                verdicts[case] = case == failing or still_fails(case)
            return verdicts[case]

        with suppress(_Fails):
            self._run(round, fails)


def inside_a_test(action: Callable[[], None]) -> None:
    """`hypothesis.assume`, `note` and `event` work only while Hypothesis runs a test."""

    @_settings(max_examples=1, phases=[hypothesis.Phase.generate])
    @hypothesis.given(st.none())
    def test(_: None) -> None:
        action()

    test()
