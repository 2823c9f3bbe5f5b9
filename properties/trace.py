"""What the running check has reached: its step, and which hard states."""

from collections.abc import Callable


class Trace:
    def __init__(self) -> None:
        self.step = 0
        self.marks: set[str] = set()
        self.rewritten = False
        """Whether the subject was given another case than the one that was drawn."""
        self.hollow: str | None = None
        """Why the case checked nothing, if it did not. A law with only such cases has not held."""
        self.on_step: Callable[[int], None] = lambda step: None

    def restart(self) -> None:
        self.marks, self.rewritten, self.hollow = set(), False, None
        self.at_step(0)

    def at_step(self, step: int) -> None:
        """Steps count from 1, and 0 is none. The time limit for a hang starts again here."""
        self.step = step
        self.on_step(step)

    def mark(self, state: str, reached: bool = True) -> None:
        if reached:
            self.marks.add(state)


trace = Trace()
