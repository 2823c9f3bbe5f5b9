"""Offers a job its large cases, the cheapest first, for as long as their share of the time lasts."""

import time
from collections.abc import Iterator, Sequence

from ..errors import CannotRun
from .records import Outcome
from .target_process import TargetProcess

# A size whose case was discarded gets other cases, and so does each size below a limit that turns up.
_MAX_ATTEMPTS = 4
# The next case is taken to cost this many times the last: twice its size, at a cost that may be quadratic.
_GROWTH = 4


class LargeCases:
    """Iterate, and `note` the outcome of each case before taking the next."""

    def __init__(
        self, subject: TargetProcess, seed: str, small: Sequence[str], allowed_seconds: float
    ) -> None:
        self._subject, self._seed, self._small = subject, seed, tuple(small)
        self._allowed_seconds = allowed_seconds
        self._spent_seconds = self._started = 0.0
        self._was_discarded = False
        self.last_seconds = 0.0
        self.limit: int | None = None
        """The most tokens that the subject takes."""
        self.shortfall: str | None = None
        """Why the larger ones were not tried."""

    def __iter__(self) -> Iterator[str]:
        compared: set[str] = set()
        for attempt in range(_MAX_ATTEMPTS):
            limit = self.limit
            cases = self._subject.target().large_cases(f"{self._seed} {attempt}", self._small, limit)
            for name in [name for name in cases if name not in compared]:
                if self.shortfall or self._is_out_of_time():
                    return
                self._started, self._was_discarded = time.monotonic(), False
                yield cases[name]
                if self.limit != limit:
                    break
                if not self._was_discarded:
                    compared.add(name)
            if compared >= cases.keys():
                return

    def _is_out_of_time(self) -> bool:
        is_over = self._spent_seconds + _GROWTH * self.last_seconds > self._allowed_seconds
        if is_over and not self._subject.opened.requires_large_cases:
            self.shortfall = f"larger cases did not fit into {self._allowed_seconds:.0f} s"
        return self.shortfall is not None

    def note(self, outcome: Outcome) -> None:
        self.last_seconds = time.monotonic() - self._started
        self._spent_seconds += self.last_seconds
        self._was_discarded = outcome.discarded
        self.limit = min(filter(None, [self.limit, outcome.limit]), default=None)

    def is_out_of_memory(self, message: str) -> bool:
        """That is the machine's limit, and no fault of the subject."""
        if "of memory" not in message:
            return False
        if self._subject.opened.requires_large_cases:
            raise CannotRun(f"a size that the gate asks for does not fit into memory: {message}")
        self.shortfall = "larger cases did not fit into memory"
        return True
