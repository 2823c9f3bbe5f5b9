"""Bounds on generated cases."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scope:
    """Bounds on generated cases. `frugal` is for Triton's interpreter, where every row costs."""

    frugal: bool = False
    vocab_sizes: tuple[int, ...] = ()

    @property
    def cost(self) -> int:
        """How many times the usual time a step may take. At a real vocabulary size, that is seconds."""
        return max(1, max(self.vocab_sizes, default=0) // 10_000)
