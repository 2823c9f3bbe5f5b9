"""What the running check has reached: its step, and which hard states."""

from collections.abc import Callable


class Trace:
    def __init__(self) -> None:
        self.step = 0
        self.marks: set[str] = set()
        self.on_step: Callable[[int], None] = lambda step: None

    def restart(self) -> None:
        self.marks = set()
        self.at_step(0)

    def at_step(self, step: int) -> None:
        """Steps count from 1, and 0 is none. The time limit for a hang starts again here."""
        self.step = step
        self.on_step(step)

    def mark(self, state: str, reached: bool = True) -> None:
        if reached:
            self.marks.add(state)


trace = Trace()
