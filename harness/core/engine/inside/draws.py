"""Has Hypothesis draw cases and shrink them. It never runs one, so a hang or a crash cannot stop it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import Flaky

from ..codec import encode

# Repeated and discarded cases do not count, so a search may need more than one round of draws.
_MAX_ROUNDS = 10


class _Fails(Exception):
    pass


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

    def _run(self, round: int, fails: Callable[[Any], bool]) -> None:
        seed, phases = f"{self._seed} {round}", [hypothesis.Phase.generate, hypothesis.Phase.shrink]
        backend = "hypothesis"
        if self._aimed:
            # Loaded only here, so that a change in Hypothesis's backends cannot stop a user's own laws.
            from . import independent_draws

            independent_draws.generator.seed(seed)
            backend = independent_draws.NAME

        @hypothesis.seed(seed)
        @_settings(max_examples=self._examples, backend=backend, phases=phases)
        @hypothesis.given(self._strategy)
        def attempt(case: Any) -> None:
            if fails(case):
                raise _Fails

        with suppress(_Fails, Flaky):
            attempt()

    def each(self, take: Callable[[int, str], None]) -> None:
        """Call `take(round, case)` with each distinct case, until the strategy has no new ones."""
        seen: set[str] = set()
        for round in range(_MAX_ROUNDS):
            count = len(seen)

            def offer(case: Any, round: int = round) -> bool:
                if (text := encode(case)) not in seen:
                    seen.add(text)
                    take(round, text)
                return False

            self._run(round, offer)
            if len(seen) == count:
                return

    def shrink(self, round: int, failing: str, still_fails: Callable[[str], bool]) -> None:
        """Draw that round again as far as `failing`, then ask once about each smaller case."""
        verdicts: dict[str, bool] = {}

        def fails(case: Any) -> bool:
            text = encode(case)
            if not verdicts and text != failing:
                return False
            if text not in verdicts:
                verdicts[text] = text == failing or still_fails(text)
            return verdicts[text]

        self._run(round, fails)


def inside_a_test(action: Callable[[], None]) -> None:
    """`hypothesis.assume`, `note` and `event` work only while Hypothesis runs a test."""

    @_settings(max_examples=1, phases=[hypothesis.Phase.generate])
    @hypothesis.given(st.none())
    def test(_: None) -> None:
        action()

    test()
